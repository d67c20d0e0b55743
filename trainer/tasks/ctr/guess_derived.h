/* Proposes [features] for a log that has ids and a time. */
#pragma once

#include "trainer/tasks/training_task.h"

/* The sample's columns have their roles. It appends nothing if no feature is likely to help.
 * Returns whether the config will have rates. */
bool guess_derived_append(Bytes *out, const InitRequest *request);
