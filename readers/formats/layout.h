/* Works out from a sample how delimited text is laid out: its separator, its title rows, its
 * header and its decimal mark. A setting in the config overrides the guess, and the layout of the
 * training data settles what the sample leaves open. */
#pragma once

#include "pipeline/loader/format.h"
#include "readers/formats/cells.h"
#include "readers/formats/number.h"

typedef struct Layout {
    Dialect dialect;
    Dialect rival; /* another that fits the sample just as well; or it has no separator */
    Decimal decimal;
    size_t width;         /* the usual count of cells */
    double evenness;      /* the share of records with that count */
    size_t titles;        /* how many title or comment lines precede the header or first record */
    size_t preamble;      /* bytes before the first record */
    Strings header;       /* the name of each column; empty if there is no header */
    Strings written;      /* the header's cells, as they were written */
    size_t listed;        /* how many of its names are fields */
    Strings guessed;      /* a text task's fields, guessed for columns that no header names */
    bool lacks_header;    /* data.header is true, and the first row is a labelled record */
    bool may_lack_header; /* data.header is true, and the row looks like a record */
    bool splits_brackets; /* the separator falls inside a list such as [1;2] */
    bool joins_cells;     /* a label or a number has another separator in it, as in 1;2.5;a */
} Layout;

/* The separator of plain lines, each of which is one cell. A blank line is then a record too. */
#define WHOLE_LINES ((Separator){"\n"})

/* `stated` is empty if the separator is to be detected. While data.format is auto, an input that
 * data.separator does not split into the fields, and another separator does, is of another format.
 * The settings of the dialect then do not apply to it. */
Layout layout_detect(const Decoding *decoding, const Sample *sample, Separator stated);
void layout_free(Layout *layout);

/* A copy that borrows from the config, and leaves the separator, the header, the quotes, the
 * escapes and the decimal mark open. */
Config layout_without_dialect(const Config *config);

/* Makes these cells the header. */
void layout_set_header(Layout *layout, const Schema *schema, const Slice *cells, size_t count);

/* R writes no name for the column of row names. Adds that column to the header, if the rows have
 * it. */
void layout_add_row_names(Layout *layout, const Sample *sample);

/* Whether rows of this many cells can be matched to the fields by order. */
bool layout_fits_by_order(const Decoding *decoding, size_t width);

static inline bool layout_needs_first_text_only(const Decoding *decoding)
{
    return decoding->labels_optional && decoding->formats && decoding->formats->scores_first_text;
}
