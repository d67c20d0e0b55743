/* A line of [features]: a field that is computed, and not read. docs/features.md has their
 * meanings.
 */
#pragma once

#include "pipeline/base/bytes.h"

enum { MOST_DERIVED = 256, MOST_KEY_FIELDS = 4, LONGEST_HISTORY = 1024 };

typedef enum DerivedKind {
    DERIVED_HOUR,
    DERIVED_WEEKDAY,
    DERIVED_COUNT,
    DERIVED_RATE,
    DERIVED_HISTORY
} DerivedKind;

typedef struct Derived {
    DerivedKind kind;
    char *subject;     /* the time of hour and weekday, or the item of a history; else NULL */
    Strings keys;      /* the fields whose values, crossed, select the state */
    int64_t half_life; /* in milliseconds, or 0 */
    uint32_t length;   /* of a history */
    char *definition;  /* in one canonical spelling */
} Derived;

/* Returns NULL if the text is not a definition. */
Derived *derived_parse(const char *text, Error *error);
void derived_free(Derived *derived);

/* The roles of the field that it gives, as [fields] would declare them. The caller frees it. */
char *derived_declare(const Derived *derived);

/* Whether it depends on earlier records. */
static inline bool derived_has_state(const Derived *derived)
{
    return derived->kind >= DERIVED_COUNT;
}
