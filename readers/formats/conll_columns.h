/* The lines and columns of CoNLL, and which columns hold the word and its tag. */
#pragma once

#include "pipeline/loader/format.h"
#include "readers/formats/cells.h"

enum { NO_COLUMN = MAX_FIELDS };

typedef struct ConllColumns {
    Dialect dialect;
    bool has_ids;     /* each line starts with its sentence's id, which is not among the columns */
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

/* Whether the first line is a header whose first name is such as sentence_id. */
bool conll_has_sentence_ids(Slice lines);

/* Takes the next line's first cell and the separator after it. The cell is empty if the line has no
 * separator. */
Slice conll_take_id(Slice *rest, char separator);

/* Whether a line with this id starts a sentence. A sentence's later lines repeat its id, or have
 * none. */
bool conll_is_new_id(Slice id, Slice of_line_before);

/* Takes the next line, trimmed and without a BOM. */
Slice conll_take_line(Slice *rest);

/* Whether the line has only white space and separators, and so ends a sentence. */
bool conll_is_blank(Slice line, char separator);
bool conll_starts_document(Slice line);

/* Splits a line into its cells that are not empty. One without the separator is split at spaces. */
void conll_split(Cells *cells, Dialect dialect, Slice line);

/* Whether the cell is O, or one tag such as B-PER. */
bool conll_is_iob(Slice cell);
