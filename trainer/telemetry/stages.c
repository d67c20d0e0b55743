#include "trainer/telemetry/stages.h"

#include "pipeline/base/stage_time.h"

#include <math.h>
#include <stdio.h>

/* Returns the seconds. */
static double add_stage(json_t *stages, const char *name, double seconds, bool is_ordered)
{
    json_object_set_new(
        stages, name,
        json_pack("{so sb}", "cpu_seconds", json_measure(seconds), "ordered", is_ordered));
    return seconds;
}

/* `step` is all that the loop does on the trainer's thread alone, its part of saves and evaluations
 * included. Kernels that the pool shares go to `other`, with the writer threads and the job's start
 * and end. */
json_t *stages_describe(void)
{
    stage_flush();
    json_t *stages = json_object();
    double counted = add_stage(stages, "source", stage_seconds(STAGE_SOURCE), true);
    counted += add_stage(stages, "decode", stage_seconds(STAGE_DECODE), false);
    counted += add_stage(stages, "batcher", stage_seconds(STAGE_BATCHER), true);
    counted += add_stage(stages, "collate", stage_seconds(STAGE_COLLATE), false);
    for (PipelineStage lane = STAGE_RESOLVE; lane < PIPELINE_STAGES && stage_seconds(lane) > 0;
         lane++) {
        char name[32];
        snprintf(name, sizeof name, "resolve %d", (int)(lane - STAGE_RESOLVE) + 1);
        counted += add_stage(stages, name, stage_seconds(lane), true);
    }
    counted += add_stage(stages, "step", stage_seconds(STAGE_STEP), true);
    add_stage(stages, "other", fmax(stage_total_seconds() - counted, 0), false);
    return stages;
}

const char *stages_busiest_ordered(const json_t *stages, double *share)
{
    const char *name, *busiest = NULL;
    double most = 0, total = 0;
    json_t *stage;
    json_object_foreach ((json_t *)stages, name, stage) {
        double seconds = json_number_value(json_object_get(stage, "cpu_seconds"));
        total += seconds;
        if (json_is_true(json_object_get(stage, "ordered")) && (!busiest || seconds > most)) {
            busiest = name;
            most = seconds;
        }
    }
    *share = most / total;
    return busiest;
}
