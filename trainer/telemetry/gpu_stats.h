/* What a GPU's plugin does in each step. The first steps of a run allocate memory and capture
 * graphs, so the figures are of the later steps: between a half and three quarters of the run's. */
#pragma once

#include "kernels/device.h"
#include "pipeline/base/json.h"

typedef struct StepCounts {
    uint64_t steps, launches, waits;
} StepCounts;

/* Start from a zeroed one. */
typedef struct GpuStats {
    StepCounts all;
    StepCounts marks[2]; /* `all` at the last two steps whose number was a power of two */
    StepCounts at_start; /* the device's counts when the current step began */
} GpuStats;

void gpu_stats_begin_step(GpuStats *stats, const Device *device);
void gpu_stats_end_step(GpuStats *stats, const Device *device);

/* For summary.json. */
json_t *gpu_stats_describe(const GpuStats *stats, const Device *device);
