/* One field of a record: its name, and the roles that a line of [fields] gives it. */
#pragma once

#include "pipeline/config/derived.h"

enum { MAX_FIELDS = 16384, MAX_NUMBERS = 65536 };

/* A field may have several roles. One with none is ignored. */
typedef enum Role {
    ROLE_LABEL = 1 << 0,    /* label; label POSITIVE_VALUE; label >= NUMBER; target; tags */
    ROLE_NUMBER = 1 << 1,   /* number, or: numbers WIDTH [SEPARATOR] */
    ROLE_CATEGORY = 1 << 2, /* category; categories [SEPARATOR]; sequence FIELD [SEPARATOR] */
    ROLE_WEIGHT = 1 << 3,
    ROLE_GROUP = 1 << 4,
    ROLE_ID = 1 << 5,
    ROLE_TIME = 1 << 6, /* time [STRPTIME_PATTERN] */
    ROLE_TEXT = 1 << 7, /* text; words */
    ROLE_ANSWER = 1 << 8,
    ROLE_OFFSET = 1 << 9, /* where an answer or a span starts in its text, in characters */
    ROLE_END = 1 << 10,   /* where a span ends */
} Role;

typedef struct Field {
    char *name;
    char *declaration; /* the roles in one canonical spelling, for saving and comparing */
    unsigned roles;
    Derived *derived; /* for a field of [features], which come after all others; else NULL */
    bool is_key_only; /* it is a category only for [features] and [lookups]; see features/plan.h */
    uint32_t conditions; /* a bit for each of Schema.conditions that tests it */
    bool is_exploded;    /* it is a list of data.explode, or a key within one */

    /* Its roles, if a format may store its values directly. 0 if they are tested or exploded, and
     * so must go through row_put or row_put_cell. */
    unsigned direct_roles;

    uint16_t index;    /* in the schema that the config gives */
    uint64_t seed;     /* a hash of the name in lower case */
    uint64_t key_seed; /* of its categories' keys: its own seed, or that of `shared` */

    uint32_t label; /* its column of Examples.labels */
    bool is_target; /* the label is any number, and is learned by regression */
    char *positive; /* NULL: 0/1, -1/1, true/false or yes/no */
    unsigned
        comparison; /* the OUTCOME_ bits that are positive; 0 unless `positive` is a comparison */
    double threshold;
    uint32_t number;   /* its first column of Examples.numbers */
    uint32_t width;    /* its number of columns there */
    uint16_t category; /* its value in Examples.fields */
    bool many;         /* one cell may hold several values */
    bool is_per_word;  /* it is `words` or `tags`: a list with a value for each word */
    char *shared;    /* for a sequence, the name of the field whose rows its ids share; else NULL */
    char *separator; /* between a cell's categories or numbers; NULL for spaces */
    char *pattern;   /* NULL: ISO 8601, or seconds or milliseconds since 1970 */
} Field;

/* Reads the roles into a field that has only its name and seed. Free it even after a failure. */
bool field_read_roles(Field *field, const char *text, Error *error);
void field_free(Field *field);

/* Makes a label that is a comparison the literal value that it is in a model of version 1. */
void field_drop_comparison(Field *field);

/* Whether anything needs the field's values. */
static inline bool field_is_read(const Field *field)
{
    return field->roles || field->conditions;
}

/* Whether its value may be an object, whose keys are then fields of their own. */
static inline bool field_may_be_object(const Field *field)
{
    return field->roles == ROLE_ANSWER || field->is_per_word;
}

/* Field.seed, for a field of this name. */
uint64_t field_name_seed(const char *name, size_t size);
