/* How the two sides of a join are decoded. An impression has all of [fields] but the first label,
 * and a click only the id and the time. */
#pragma once

#include "pipeline/loader/format.h"
#include "pipeline/join/join.h"

/* Start from a zeroed one. Their examples are as wide as the whole schema's. */
typedef struct Sides {
    Schema schemas[JOIN_SIDES];
    Decoding decodings[JOIN_SIDES];
} Sides;

/* Also checks that the config allows a join. */
bool sides_derive(Sides *sides, const Decoding *whole, Error *error);
void sides_free(Sides *sides);
