#include "trainer/telemetry/html.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 360, HEIGHT = 216, LEFT = 46, RIGHT = 344, TOP = 10, BOTTOM = 180 };
enum { TICKS = 4, MOST_DOTS = 24 };

typedef struct Scale {
    double low, high, tick;
} Scale;

void html_text(Bytes *page, const char *text)
{
    for (; *text; text++)
        if (strchr("<>&\"'", *text))
            bytes_print(page, "&#%d;", *text);
        else
            bytes_append(page, text, 1);
}

void html_number(Bytes *page, double value)
{
    static const char *const UNITS[] = {"", "k", "M", "G"};
    size_t unit = 0;
    while (fabs(value) >= (unit ? 1e3 : 1e4) && unit < 3) {
        value /= 1000;
        unit++;
    }
    if (isfinite(value))
        bytes_print(page, "%.4g%s", value, UNITS[unit]);
    else
        bytes_print(page, "&ndash;");
}

/* Widens the range to whole ticks, which are 1, 2 or 5 times a power of ten. */
static void round_out(Scale *scale)
{
    double span = fmax(scale->high - scale->low, fmax(fabs(scale->high) / 500, 1e-9));
    double power = pow(10, floor(log10(span / TICKS))), times = span / TICKS / power;
    if (times > 5)
        scale->tick = power * 10;
    else if (times > 2)
        scale->tick = power * 5;
    else
        scale->tick = power * (times > 1 ? 2 : 1);
    scale->low = floor(scale->low / scale->tick) * scale->tick;
    scale->high = fmax(ceil(scale->high / scale->tick) * scale->tick, scale->low + scale->tick);
}

static double to_pixel(Scale scale, double value, int from, int to)
{
    return from + (to - from) * (value - scale.low) / (scale.high - scale.low);
}

static void draw_axes(Bytes *page, Scale x, Scale y, const char *x_label)
{
    for (long i = lround(y.low / y.tick); i <= lround(y.high / y.tick); i++) {
        double at = to_pixel(y, (double)i * y.tick, BOTTOM, TOP);
        bytes_print(page, "<path class=grid d='M%d %.1fH%d'/><text x=%d y=%.1f text-anchor=end>",
                    LEFT, at, RIGHT, LEFT - 6, at + 4);
        html_number(page, (double)i * y.tick);
        bytes_print(page, "</text>");
    }
    for (long i = lround(x.low / x.tick); i <= lround(x.high / x.tick); i++) {
        bytes_print(page, "<text x=%.1f y=%d>", to_pixel(x, (double)i * x.tick, LEFT, RIGHT),
                    BOTTOM + 16);
        html_number(page, (double)i * x.tick);
        bytes_print(page, "</text>");
    }
    bytes_print(page, "<text x=%d y=%d>%s</text>", (LEFT + RIGHT) / 2, HEIGHT - 4, x_label);
}

static void draw_line(Bytes *page, Scale x, Scale y, const Curve *curve, size_t colour)
{
    bytes_print(page, "<g class=c%zu><polyline points='", colour);
    for (const Point *point = curve->points; point < curve->points + curve->count; point++)
        bytes_print(page, "%.1f,%.1f ", to_pixel(x, point->x, LEFT, RIGHT),
                    to_pixel(y, point->y, BOTTOM, TOP));
    bytes_print(page, "'/>");
    for (size_t i = 0; curve->count <= MOST_DOTS && i < curve->count; i++)
        bytes_print(page, "<circle cx=%.1f cy=%.1f r=2.5><title>%.6g, %.4g</title></circle>",
                    to_pixel(x, curve->points[i].x, LEFT, RIGHT),
                    to_pixel(y, curve->points[i].y, BOTTOM, TOP), curve->points[i].x,
                    curve->points[i].y);
    bytes_print(page, "</g>");
}

static size_t count_points(const Chart *chart, size_t line)
{
    return chart->lines[line].curve ? chart->lines[line].curve->count : 0;
}

void html_chart(Bytes *page, Chart chart)
{
    Scale x = {0}, y = {chart.from_zero ? 0 : INFINITY, -INFINITY, 0};
    for (size_t line = 0; line < MOST_LINES; line++)
        for (size_t i = 0; i < count_points(&chart, line); i++) {
            Point point = chart.lines[line].curve->points[i];
            x.high = fmax(x.high, point.x);
            y = (Scale){fmin(y.low, point.y), fmax(y.high, point.y), 0};
        }
    if (y.high < y.low)
        return;
    round_out(&x);
    round_out(&y);
    bytes_print(page, "<figure><figcaption>%s", chart.title);
    for (size_t line = 0; line < MOST_LINES; line++)
        if (count_points(&chart, line) && chart.lines[line].name)
            bytes_print(page, " <small class=c%zu>%s</small>", line, chart.lines[line].name);
    bytes_print(page, "</figcaption><svg role=img aria-label='%s' viewBox='0 0 %d %d'>",
                chart.title, WIDTH, HEIGHT);
    draw_axes(page, x, y, chart.x_label);
    for (size_t line = 0; line < MOST_LINES; line++)
        if (count_points(&chart, line))
            draw_line(page, x, y, chart.lines[line].curve, line);
    bytes_print(page, "</svg></figure>\n");
}
