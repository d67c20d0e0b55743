/* The [fields] section: what a record's columns are called and what each is for. */
#pragma once

#include "pipeline/config/condition.h"
#include "pipeline/config/config.h"
#include "pipeline/config/derived.h"

enum { MAX_FIELDS = 16384, MAX_NUMBERS = 65536 };

/* A field may have several roles. One with none is ignored. */
typedef enum Role {
    ROLE_LABEL = 1 << 0,    /* label, or: label POSITIVE_VALUE, or: label >= NUMBER */
    ROLE_NUMBER = 1 << 1,   /* number, or: numbers WIDTH [SEPARATOR] */
    ROLE_CATEGORY = 1 << 2, /* category; categories [SEPARATOR]; sequence FIELD [SEPARATOR] */
    ROLE_WEIGHT = 1 << 3,
    ROLE_GROUP = 1 << 4,
    ROLE_ID = 1 << 5,
    ROLE_TIME = 1 << 6, /* time [STRPTIME_PATTERN] */
    ROLE_TEXT = 1 << 7,
    ROLE_ANSWER = 1 << 8,
    ROLE_OFFSET = 1 << 9, /* of the answer in the context, in characters */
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
    char *positive; /* NULL: 0/1, -1/1, true/false or yes/no */
    unsigned
        comparison; /* the OUTCOME_ bits that are positive; 0 unless `positive` is a comparison */
    double threshold;
    uint32_t number;   /* its first column of Examples.numbers */
    uint32_t width;    /* its number of columns there */
    uint16_t category; /* its value in Examples.fields */
    bool many;         /* one cell may hold several categories */
    char *shared;    /* for a sequence, the name of the field whose rows its ids share; else NULL */
    char *separator; /* between a cell's categories or numbers; NULL for spaces */
    char *pattern;   /* NULL: ISO 8601, or seconds or milliseconds since 1970 */
} Field;

typedef struct Schema {
    Field *fields; /* in the order listed */
    size_t count;
    size_t named_count; /* also counts the fields after those, which only data.where names */
    Condition *conditions;
    size_t condition_count;
    uint32_t element_conditions;                 /* a bit for each that tests an exploded field */
    Strings exploded;                            /* data.explode */
    uint32_t labels, numbers, categories, texts; /* totals */
    unsigned roles;                              /* of all fields together */
    bool has_default_names; /* the fields are a task's default names, of which a record needs only
                               some */

    /* The model is of version 1, and cells give the values that they gave when it was trained. See
     * docs/formats.md. */
    bool has_version_1_values;

    bool is_partial;     /* it lacks the fields that are computed or looked up */
    bool has_key_fields; /* some field is_key_only, so the categories are not in order */

    json_t *parents; /* has a member `user` if a field is named user.id, in lower case; or NULL */

    /* For schema_find: one more than each field's index, placed by its seed. */
    uint16_t *slots;
    size_t slot_count;
} Schema;

bool schema_build(Schema *schema, const Config *config, Error *error);

/* Only the fields, for a task that may have to replace them before schema_add_selection. */
bool schema_build_fields(Schema *schema, const Config *config, Error *error);
void schema_free(Schema *schema);

/* For a schema whose fields were filled in by hand. Free its slots. */
void schema_index(Schema *schema);

/* By name, whatever the letter case; NULL if there is none. Too slow to call for each record. */
const Field *schema_find(const Schema *schema, const char *name, size_t size);

/* Whether some field's name is this one, a dot, and more. */
bool schema_has_parent(const Schema *schema, const char *name, size_t size);

/* Whether this name is that of an exploded list, or of a key within one. */
bool schema_is_exploded(const Schema *schema, const char *name, size_t size);

/* Whether anything needs the field's values. */
static inline bool field_is_read(const Field *field)
{
    return field->roles || field->conditions;
}

/* Field.seed, for a field of this name. */
uint64_t schema_name_seed(const char *name, size_t size);

/* Adds data.where and data.explode to a schema that has its fields. schema_build calls it. */
bool schema_add_selection(Schema *schema, const Config *config, Error *error);

/* Makes a label that is a comparison the literal value that it is in a model of version 1. */
void field_drop_comparison(Field *field);

/* Adds the names that "C1..C26" stands for, or else the name itself. */
bool schema_expand_range(const char *name, Strings *names, Error *error);
