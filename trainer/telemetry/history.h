/* A job's curves, for its report. This run's are sampled a few times a second, and those of earlier
 * runs are read back from metrics.jsonl. */
#pragma once

#include "trainer/tasks/training_task.h"
#include "trainer/telemetry/curve.h"
#include "trainer/telemetry/milestone.h"

typedef struct History {
    const TrainingTask *task;
    Curve loss, dev_loss, speed;
    Curve score, dev_score; /* of the task's running_metric */
    Curve dev_metric;
    json_t *dev, *test; /* the latest evaluations, or NULL */
    uint64_t best_step; /* as the run starts */
    json_t *best_dev;   /* the evaluation at that step, if the log has it; or NULL */
    Milestone sampled;
    uint64_t examples; /* of the last line that was read back */
} History;

History *history_open(const TrainingTask *task, const char *folder, const TrainState *state);
void history_close(History *history);

/* Adds a point to each training curve. The state's metrics must be up to date. */
void history_sample(History *history, const TrainState *state);

/* The latest results on test, or else on dev, or NULL; and "test" or "dev". */
const json_t *history_held_out(const History *history);
const char *history_held_out_name(const History *history);

/* Adds one event of metrics.jsonl to the curves. */
void history_add(History *history, json_t *event);
