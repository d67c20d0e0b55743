/* Splits a record of delimited text into cells. */
#pragma once

#include "pipeline/loader/input_layout.h"
#include "readers/formats/scan.h"

/* A quote that does not close within this many bytes is taken as unclosed. */
enum { LONGEST_QUOTED_CELL = 1 << 20 };

typedef enum Quoting {
    QUOTING_NONE,
    QUOTING_LENIENT, /* a quote that does not enclose a whole cell is plain text */
    QUOTING_STRICT,  /* such a quote is an error if it starts the cell */
} Quoting;

typedef struct Dialect {
    Separator separator; /* a space stands for any run of them */
    Quoting quoting;

    /* ESCAPE_AUTO doubles its quotes, but reads a record with ESCAPE_BACKSLASH if only that makes
     * it well formed. */
    Escape escape;
} Dialect;

/* The cells last until the next split with the same buffers. Their text is padded like Bytes. */
typedef struct Cells {
    Bytes *list, *unescaped; /* the caller's */
    const struct Bulk *bulk; /* or NULL */
    size_t width;            /* how many cells a record should have, or 0 */
    Slice *items;
    size_t count;
    uint32_t lines;
    bool complete;     /* no later byte could change this record */
    bool is_malformed; /* a quote opens a cell and does not enclose it */
    bool has_quoted_cell, has_inner_quote;
} Cells;

/* Splits the record that starts at `text`, and returns where the next one starts. */
const char *cells_split(Cells *cells, Dialect dialect, const char *text, const char *end);

/* How many cells there are, up to the last that is not blank. */
size_t cells_used(const Cells *cells);
