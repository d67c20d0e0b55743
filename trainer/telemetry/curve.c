#include "trainer/telemetry/curve.h"

#include <math.h>

static double bucket_of(const Curve *curve, Point point)
{
    return floor(ldexp(point.x, -(int)curve->doublings));
}

static void merge_point(Curve *curve, Point point)
{
    Point *last = curve->count ? &curve->points[curve->count - 1] : NULL;
    if (!last || bucket_of(curve, *last) != bucket_of(curve, point)) {
        curve->points[curve->count++] = point;
        return;
    }
    last->weight += point.weight;
    last->y += (point.y - last->y) * point.weight / last->weight;
    last->x = point.x;
}

void curve_add(Curve *curve, Point point)
{
    if (!isfinite(point.y) || !(point.weight > 0) || !(point.x >= 0))
        return;
    while (curve->count == CURVE_POINTS) {
        curve->doublings++;
        curve->count = 0;
        for (size_t i = 0; i < CURVE_POINTS; i++)
            merge_point(curve, curve->points[i]);
    }
    merge_point(curve, point);
}
