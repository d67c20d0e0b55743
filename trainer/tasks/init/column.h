/* The statistics of one column of a sample, and the role that `init` has guessed for it. */
#pragma once

#include "pipeline/base/bytes.h"

#include <stdint.h>

/* Fewer rows than this say nothing about uniqueness or prediction. */
enum { ENOUGH_ROWS = 50 };

typedef struct Value {
    uint64_t key;
    const char *text;
    size_t count;
    float number; /* NaN if it is none */
} Value;

typedef struct Column {
    char *name;       /* as [fields] lists it */
    char *bare_name;  /* without an envelope's prefix or a declared type */
    const char *type; /* the one that the header declares, such as token_seq; or NULL */
    bool is_metadata; /* it belongs to an envelope, and its values were not read */

    Value *values;        /* the different ones, in order of key */
    const Value **firsts; /* by row: its first value, or NULL */
    size_t rows, present, distinct, total;
    size_t fewest, most; /* values in a row that has any */

    /* How many of the `total` values are of each kind. */
    size_t numbers, integers, long_or_padded, dates, sentences;
    size_t words;         /* in all the values */
    float least, largest; /* of its numbers */
    bool is_boolean;      /* it holds nothing but 0/1, -1/1, true/false, yes/no and ? */

    char *list_role; /* if its cells are lists, the role that splits them */

    char *role, *reason; /* the guess */
    char *warning;       /* about the guess, or NULL */
} Column;

/* Fills in the counts of kinds, once the column has its values. */
void column_measure(Column *column);
void column_free(Column *column);

/* These set the role, and the second also its reason. */
void column_give_role(Column *column, const char *role);
void column_decide(Column *column, const char *role, const char *reason, ...) PRINTF_LIKE(3, 4);

/* Logs the warning, and keeps it for a comment above the column's line of [fields]. */
void column_warn(Column *column, const char *format, ...) PRINTF_LIKE(2, 3);

/* Whether most of its cells are sentences, or at least a few words. */
bool column_is_prose(const Column *column);

/* Whether nearly every row has a value of its own. */
bool column_is_unique(const Column *column);

/* How much its name sounds like a label's. */
typedef enum LabelRank { RANK_NONE, RANK_EVENT, RANK_OUTCOME, RANK_LABEL, RANK_CLICK } LabelRank;
LabelRank column_label_rank(const Column *column);

bool column_is_named_rating(const Column *column);

/* Whether its name is that of something known beforehand, such as gender or channel. */
bool column_is_named_attribute(const Column *column);

/* Whether its name is that of a thing with an id, such as user, movieId or brand. */
bool column_is_named_entity(const Column *column);
