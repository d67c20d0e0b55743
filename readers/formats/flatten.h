/* Turns other layouts of JSON into JSON Lines: arrays of records, indented records, and a task's
 * nested documents. It holds one record or group at a time, so a file may be of any size. It writes
 * blank lines so that a record stays on the line where it began, and errors point at it. */
#pragma once

#include "pipeline/base/bytes.h"
#include "pipeline/config/config.h"
#include "readers/formats/scan.h"

/* Documents in which a list, at any depth, holds groups of several records each. Such a task also
 * reads groups that are in no list, and records in a list under a top-level "data". */
enum { LONGEST_NESTED_KEY = 11 };
typedef struct NestedRecords {
    const char *key;         /* of that list */
    const char *records_key; /* the key that only a group has */
    const char *noun;        /* for one of its groups, in messages */

    /* Appends a JSON line for each record of a group, and adds their number to `count`. */
    bool (*expand)(Slice group, Bytes *lines, size_t *count, Error *error);
} NestedRecords;

typedef struct Flattener {
    uint64_t longest;
    const NestedRecords *nested; /* or NULL */
    bool in_document;            /* within a top-level object that holds the records */
    bool in_group, in_comment, in_string, is_escaped;
    size_t depth, held_depth;
    size_t list_depth;                 /* the depth of the list of groups, or 0 outside it */
    size_t rows_depth;                 /* the same, for the list under "data" */
    char name[LONGEST_NESTED_KEY + 1]; /* the start of the last string */
    size_t name_size, count;
    size_t lines_read, lines_written, held_line;
    Bytes held;
} Flattener;

/* The text after a BOM, and after any lines at its start that begin with # or //. */
Slice json_skip_comments(Slice text);

/* Whether text with this start is in one of those layouts. */
bool flatten_is_needed(const Config *config, Slice start);

/* Whether more of the text is needed to tell. */
bool flatten_is_undecided(const Config *config, Slice start);

/* `longest` bounds the bytes of a record or a group. */
Flattener flatten_begin(const Config *config, uint64_t longest);

/* Takes the next bytes, and appends the lines that they complete. An empty slice ends the input. */
bool flatten_feed(Flattener *self, Slice bytes, Bytes *lines, Error *error);
void flatten_free(Flattener *self);
