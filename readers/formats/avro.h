/* Avro's binary encoding. The format's sample is not a record, but the writer's schema, as
 * avro_schema_parse takes it. Each call of `decode` takes one record. */
#pragma once

#include "readers/formats/avro_schema.h"

/* Moves past one value, and checks that it is whole. The bytes are padded like Bytes. */
bool avro_skip(Walk *walk, const AvroType *type, Slice *rest);
