/* The lines and columns of CoNLL, and which columns hold the word and its tag. */
#pragma once

#include "pipeline/loader/format.h"
#include "readers/formats/cells.h"

enum { NO_COLUMN = MAX_FIELDS };

typedef struct ConllColumns {
    Dialect dialect;
    size_t width;     /* of most lines */
    size_t word, tag; /* counted from 0; `tag` may be NO_COLUMN */
    size_t preamble;  /* the bytes up to the end of a header, if there is one */
    bool is_numbered; /* the first column numbers the words, as in CoNLL-U */
    bool has_iob;     /* the tags are such as B-PER and O */
    bool is_likely;   /* the sample looks like CoNLL */
} ConllColumns;

ConllColumns conll_columns_detect(const Decoding *decoding, const Sample *sample);

/* What separates the columns in these lines: a tab, a space, a comma or a semicolon. */
char conll_separator(Slice lines);

/* Takes the next line, trimmed and without a BOM. */
Slice conll_take_line(Slice *rest);

/* Whether the line has only white space and separators, and so ends a sentence. */
bool conll_is_blank(Slice line, char separator);
bool conll_starts_document(Slice line);

/* Splits a line into its cells that are not empty. One without the separator is split at spaces. */
void conll_split(Cells *cells, Dialect dialect, Slice line);

/* Whether the cell is O, or one tag such as B-PER. */
bool conll_is_iob(Slice cell);
