/* Turns other layouts of JSON into JSON Lines: arrays of records, indented records, and SQuAD's
 * paragraphs, which give a line for each question. It holds one record or paragraph at a time, so a
 * file may be of any size. Blank lines put a record on the line where it began, if no other has
 * taken that, so that errors point at it. */
#pragma once

#include "pipeline/base/bytes.h"
#include "pipeline/config/config.h"
#include "readers/formats/scan.h"

typedef struct Flattener {
    uint64_t longest;
    bool has_questions, is_squad, in_string, is_escaped;
    size_t depth, held_depth;
    size_t list_depth; /* that of the paragraphs, while in them */
    char name[12];     /* the start of the last string */
    size_t name_size, count;
    size_t lines_read, lines_written, held_line;
    Bytes held;
} Flattener;

/* Whether text that starts so is in such a layout; and whether only more of it can tell. */
bool flatten_is_needed(const Config *config, Slice start);
bool flatten_is_undecided(const Config *config, Slice start);

/* `longest` bounds the bytes of a record or a paragraph. */
Flattener flatten_begin(const Config *config, uint64_t longest);

/* Takes the next bytes, and appends the lines that they complete. No bytes are the end. */
bool flatten_feed(Flattener *self, Slice bytes, Bytes *lines, Error *error);
void flatten_free(Flattener *self);
