/* Works out from a sample how delimited text is laid out: its separator, its title rows, its
 * header and its decimal mark. What the config states is taken as stated. */
#pragma once

#include "pipeline/loader/format.h"
#include "readers/formats/cells.h"
#include "readers/formats/number.h"

typedef struct Layout {
    Dialect dialect;
    Decimal decimal;
    size_t width;    /* the usual count of cells */
    double evenness; /* the share of records that have it */
    size_t titles;   /* lines before the header or first record that are neither, nor blank */
    size_t preamble; /* bytes before the first record */
    Strings header;  /* empty if there is none */
    size_t listed;   /* how many of its names are fields */
    Strings guessed; /* where no header says, the fields that a text task's columns seem to be */
    bool is_lines;   /* of plain text, so that a blank one too is a record */
} Layout;

/* `tabs` says that the separator is known to be a tab. Free the result's header. */
Layout layout_detect(const Decoding *decoding, const Sample *sample, bool tabs);

/* Whether rows of this many cells can be matched to the fields by order. */
bool layout_fits_by_order(const Decoding *decoding, size_t width);

/* data.separator as a character, or 0. */
char layout_stated_separator(const Config *config);
