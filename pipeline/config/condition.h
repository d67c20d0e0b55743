/* A condition of data.where, such as `country == US`, `age >= 18` or `site in news, sport`. */
#pragma once

#include "pipeline/base/bytes.h"

enum { MOST_CONDITIONS = 32 };

/* The outcomes of comparing a value with a constant. */
enum { OUTCOME_BELOW = 1, OUTCOME_EQUAL = 2, OUTCOME_ABOVE = 4 };

/* What the constants are compared as. */
typedef enum ConstantKind {
    CONSTANT_TEXT,
    CONSTANT_NUMBER,
    CONSTANT_TIME,
    CONSTANT_NULL
} ConstantKind;

/* A condition holds if some value of its field has one of the outcomes with some constant. A
 * negated one holds otherwise, so `tags != spam` needs no tag to be spam. */
typedef struct Condition {
    char *text; /* as it was written */
    char *name;
    unsigned outcomes;
    bool is_negated;
    ConstantKind kind;
    Strings constants;
    long double *values; /* of numbers, or of times in milliseconds. They hold any 64-bit id */
} Condition;

/* Free the condition even after a failure. */
bool condition_parse(Condition *condition, const char *text, Error *error);
void condition_free(Condition *condition);

/* Reads a decimal number that fills the text. */
bool condition_read_number(const char *text, size_t size, long double *number);
