/* Statistics of one column of a sample, and the role that `init` guesses from them. */
#pragma once

#include "trainer/tasks/browse.h"

typedef struct Value {
    uint64_t key;
    const char *text;
    size_t count;
    float number; /* NaN if it is none */
} Value;

typedef struct Column {
    const char *name;
    uint64_t *firsts; /* by row: its first value's key, or 0 */
    Value *values;    /* the different ones, in order of key */
    size_t rows, present, distinct, total;
    size_t fewest, most; /* values in a row that has any */

    /* How many of the `total` values are of each kind. */
    size_t numbers, integers, long_or_padded, dates, with_bars;
    bool is_boolean; /* it holds nothing but 0/1, -1/1, true/false or yes/no */

    char *role, *reason; /* the guess */
    double auc;          /* of predicting the label from this column alone, or 0 */
} Column;

/* Fills in the statistics from examples in which `category` holds all the column's values. */
void column_measure(Column *column, const Examples *examples, uint16_t category,
                    KeyNames *key_names);
void column_free(Column *column);

/* How much its name sounds like a click label's: 0 for not at all. */
int column_label_rank(const Column *column);
bool column_sounds_like_outcome(const Column *column);
bool column_could_be_label(const Column *column);

/* Makes the column the label, and writes each row's label to `labels`: 0, 1, or NaN. */
bool column_make_label(Column *column, float *labels, Error *error);

/* Guesses a feature's role. `ids_only` says that the format keeps its integers for ids. */
void column_guess(Column *column, const float *labels, bool ids_only);

void column_decide(Column *column, const char *role, const char *reason, ...) PRINTF_LIKE(3, 4);
