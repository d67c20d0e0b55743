/* Proposes [features] for a log that has ids and a time. */
#pragma once

#include "trainer/tasks/training_task.h"

/* The sample's columns have their roles. It appends nothing if no feature is likely to help. */
void guess_derived_append(Bytes *out, const InitRequest *request);
