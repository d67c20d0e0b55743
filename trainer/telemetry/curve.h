/* A metric plotted against steps, in bounded memory however long the job runs. Points that fall in
 * the same bucket of steps are averaged, and the buckets double in width when there are too
 * many. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { CURVE_POINTS = 160 };

typedef struct Point {
    double x, y, weight;
} Point;

/* Start from a zeroed one. */
typedef struct Curve {
    Point points[CURVE_POINTS];
    size_t count;
    unsigned doublings;
} Curve;

/* x must not decrease. A point that is not finite, or has no weight, is left out. */
void curve_add(Curve *curve, Point point);
