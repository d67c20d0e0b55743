/* This run's CPU time in each stage of the pipeline, for summary.json and the report. */
#pragma once

#include "pipeline/base/json.h"

/* An object of {"cpu_seconds", "ordered"} under each stage's name. Each lane of the resolve stage
 * is a stage by itself. The seconds add up to those of the process. For the trainer's thread. */
json_t *stages_describe(void);

/* The name of the ordered stage that took the longest, and its share of all the CPU time. */
const char *stages_busiest_ordered(const json_t *stages, double *share);
