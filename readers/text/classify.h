/* The records of the task classify: a text or a pair of texts, and labels as classify_targets.h
 * describes them. Unless the objective is one class, a window's note has a WindowTarget for each
 * output. */
#pragma once

#include "readers/text/codec.h"

typedef struct WindowTarget {
    float value;  /* NaN if it is unknown */
    float weight; /* multiplies the window's */
} WindowTarget;

extern const TextRecords CLASSIFY_RECORDS;

bool classify_build_schema(Schema *schema, const Config *config, Error *error);

/* Output number `output` of a window. */
WindowTarget classify_window_target(const Examples *windows, size_t window, size_t output);
