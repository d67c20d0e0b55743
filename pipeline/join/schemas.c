#include "pipeline/join/schemas.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

static bool check(const Decoding *whole, Error *error)
{
    const Config *config = whole->config;
    const Schema *schema = whole->schema;
    if (whole->codec)
        return error_usage(error, "data.clicks is for click models");
    if (!(schema->roles & ROLE_ID))
        return error_usage(error, "data.clicks needs a field with the role id, to join by");
    if (schema_is_target(schema, 0))
        return error_usage(error, "data.clicks gives the first label, so that cannot be a target");
    const char *key = NULL;
    if (config->train.epochs > 1)
        key = "train.epochs";
    else if (config->train.shuffle)
        key = "train.shuffle";
    else if (config->data.dev_share > 0)
        key = "data.dev_share";
    else if (config->data.interleave > 1)
        key = "data.interleave";
    if (key) {
        error_usage(error, "a join reads its events once and in order, so it cannot take %s", key);
        return error_hint(
            error,
            "Write the joined examples to a file with `pipeline convert`, and train on that.");
    }
    return true;
}

bool join_schemas_derive(JoinSchemas *sides, const Decoding *whole, Error *error)
{
    const Schema *schema = whole->schema;
    for (JoinSide side = 0; side < JOIN_SIDES; side++) {
        Schema *own = &sides->schemas[side];
        *own = *schema;
        own->fields = memory_allocate(schema->named_count, sizeof(Field));
        own->slots = NULL;
        own->count = own->roles = 0;
        for (size_t i = 0; i < schema->count; i++) {
            Field field = schema->fields[i];
            field.roles &= side == SIDE_CLICKS ? ROLE_ID | ROLE_TIME : ~0U;
            if (side == SIDE_CLICKS)
                field.conditions = field.is_exploded = 0;
            if (side == SIDE_CLICKS ? field.roles : !(field.roles & ROLE_LABEL) || field.label) {
                own->fields[own->count++] = field;
                own->roles |= field.roles;
            }
        }
        own->named_count = own->count;
        for (size_t i = schema->count; side != SIDE_CLICKS && i < schema->named_count; i++)
            own->fields[own->named_count++] = schema->fields[i];
        if (side == SIDE_CLICKS)
            own->condition_count = own->exploded.count = 0;
        schema_index(own);
        sides->decodings[side] = *whole;
        sides->decodings[side].schema = own;
    }
    return check(whole, error);
}

void join_schemas_free(JoinSchemas *sides)
{
    for (JoinSide side = 0; side < JOIN_SIDES; side++) {
        free(sides->schemas[side].fields);
        free(sides->schemas[side].slots);
    }
}
