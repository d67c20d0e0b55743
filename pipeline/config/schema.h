/* The [fields] section: what a record's columns are called and what each is for. */
#pragma once

#include "pipeline/config/condition.h"
#include "pipeline/config/config.h"
#include "pipeline/config/field.h"

typedef struct Schema {
    Field *fields; /* in the order listed */
    size_t count;
    size_t named_count; /* also counts the fields after those, which only data.where names */
    Condition *conditions;
    size_t condition_count;
    uint32_t element_conditions;                 /* a bit for each that tests an exploded field */
    Strings exploded;                            /* data.explode */
    uint32_t labels, numbers, categories, texts; /* totals */
    uint32_t targets;       /* a bit for each of the first 32 labels that is a target */
    unsigned roles;         /* of all fields together */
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

static inline bool schema_is_target(const Schema *schema, size_t label)
{
    return label < 32 && (schema->targets >> label & 1);
}

/* Requires that `label` is less than the number of labels. */
static inline const Field *schema_label_field(const Schema *schema, size_t label)
{
    const Field *field = schema->fields;
    while (!(field->roles & ROLE_LABEL) || field->label != label)
        field++;
    return field;
}

/* Adds data.where and data.explode to a schema that has its fields. schema_build calls it. */
bool schema_add_selection(Schema *schema, const Config *config, Error *error);

/* Adds the names that "C1..C26" stands for, or else the name itself. */
bool schema_expand_range(const char *name, Strings *names, Error *error);
