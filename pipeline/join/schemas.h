/* How the two sides of a join are decoded. An impression has all of [fields] but the first label,
 * and a click only the id and the time. */
#pragma once

#include "pipeline/join/join.h"
#include "pipeline/loader/format.h"

/* Start from a zeroed one. Their examples are as wide as the whole schema's. */
typedef struct JoinSchemas {
    Schema schemas[JOIN_SIDES];
    Decoding decodings[JOIN_SIDES];
} JoinSchemas;

/* Also checks that the config allows a join. */
bool join_schemas_derive(JoinSchemas *sides, const Decoding *whole, Error *error);
void join_schemas_free(JoinSchemas *sides);
