/* Avro's schema resolution: how a record that was written with one schema is read with another. */
#pragma once

#include "readers/formats/avro_schema.h"

/* Marks up the writer's schema with the reader's names, promotions and defaults. The reader's
 * schema must then live as long as the writer's.
 *
 * It fails if the writer lacks a field that has no default. Types that do not match are only
 * marked, since a union's other branches may be fine. */
bool avro_resolve(AvroSchema *writer, const AvroSchema *reader, Error *error);
