/* Carries a checkpoint's waiting impressions over to other fields. */
#pragma once

#include "pipeline/base/json.h"
#include "pipeline/config/schema.h"

/* Names each column of Examples.numbers and each value of Examples.fields, for saving. */
json_t *join_columns_describe(const Schema *schema);

/* Rewrites the events that join_save wrote with those columns, for this schema. A dropped field's
 * values are left out, and a new field is missing. False if the events are damaged. */
bool join_columns_convert(const Bytes *saved, const json_t *columns, const Schema *schema,
                          Bytes *out);
