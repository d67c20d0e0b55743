/* The records of the task classify: a text or a pair of texts, and a class. TextExample.label is
 * the class, or -1 in a record that is scored without one. */
#pragma once

#include "readers/text/codec.h"

extern const TextRecords CLASSIFY_RECORDS;

bool classify_build_schema(Schema *schema, const Config *config, Error *error);
