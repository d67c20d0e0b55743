/* Works out from a sample how delimited text is laid out: its separator, its title rows, its
 * header and its decimal mark. A setting in the config overrides the guess. */
#pragma once

#include "pipeline/loader/format.h"
#include "readers/formats/cells.h"
#include "readers/formats/number.h"

typedef struct Layout {
    Dialect dialect;
    Decimal decimal;
    size_t width;    /* the usual count of cells */
    double evenness; /* the share of records with that count */
    size_t titles;   /* how many title or comment lines precede the header or first record */
    size_t preamble; /* bytes before the first record */
    Strings header;  /* empty if there is none */
    size_t listed;   /* how many of its names are fields */
    Strings guessed; /* a text task's fields, guessed for columns that no header names */
    bool is_lines;   /* each line is one plain text, so a blank line is a record too */
} Layout;

/* `tabs` says that the separator is known to be a tab. Free the result's header. */
Layout layout_detect(const Decoding *decoding, const Sample *sample, bool tabs);

/* Whether rows of this many cells can be matched to the fields by order. */
bool layout_fits_by_order(const Decoding *decoding, size_t width);

/* data.separator as a character, or 0. */
char layout_stated_separator(const Config *config);
