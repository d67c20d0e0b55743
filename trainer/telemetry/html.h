/* Text, numbers and SVG charts for an HTML page that needs no script and no other file. */
#pragma once

#include "pipeline/base/bytes.h"
#include "trainer/telemetry/curve.h"

/* Appends escaped text. All text from a user must go through this function. */
void html_text(Bytes *page, const char *text);

/* To four digits, with k, M or G where that is shorter; a dash if it is not finite. */
void html_number(Bytes *page, double value);

enum { MOST_LINES = 2 };

typedef struct Chart {
    const char *title, *x_label;
    bool from_zero;
    struct {
        const char *name;
        const Curve *curve; /* may be NULL, or empty */
    } lines[MOST_LINES];
} Chart;

/* An SVG figure; nothing if it has no points. */
void html_chart(Bytes *page, Chart chart);
