/* The records of the task translate: a source in segment 0, and its target in segment 1. The note
 * of a scored record holds its target, if it has one. */
#pragma once

#include "readers/text/codec.h"

extern const TextRecords TRANSLATE_RECORDS;

/* The formats of all text tasks, parallel text, and Paddle's tensors. */
extern const FormatList TRANSLATE_FORMATS;

bool translate_build_schema(Schema *schema, const Config *config, Error *error);
