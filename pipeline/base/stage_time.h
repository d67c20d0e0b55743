/* Counts the process's CPU time by the stage of the pipeline that it was spent in. An ordered stage
 * runs on one thread at a time, so its time bounds the job's speed however many cores there are. */
#pragma once

typedef enum PipelineStage {
    STAGE_OTHER,
    STAGE_SOURCE,
    STAGE_DECODE,
    STAGE_BATCHER,
    STAGE_COLLATE,
    STAGE_STEP,
    STAGE_RESOLVE, /* of its first lane. The other lanes follow */
    PIPELINE_STAGES = STAGE_RESOLVE + 16
} PipelineStage;

/* Adds the calling thread's time since its last call to the stage that it was in, and returns that
 * stage. A thread starts in STAGE_OTHER. */
PipelineStage stage_enter(PipelineStage stage);

/* The same, for a thread that stays in its stage. */
void stage_flush(void);

/* Counts from zero again, for a process that runs one job after another. */
void stage_restart(void);

double stage_seconds(PipelineStage stage);

/* All the CPU time of the process. */
double stage_total_seconds(void);
