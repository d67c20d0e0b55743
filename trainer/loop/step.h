/* One training step: get a batch, learn from it, and move the position past it. The steps of every
 * trainer go through here, and so do all changes to the counts in its TrainState. */
#pragma once

#include "trainer/loop/strategy.h"
#include "trainer/telemetry/jsonl_log.h"

typedef enum StopReason {
    STOP_REASON_NONE,
    STOP_REASON_DONE,
    STOP_REASON_STOPPED,   /* by a signal */
    STOP_REASON_BAD_INPUT, /* what was learned until then can still be saved */
    STOP_REASON_BROKEN
} StopReason;

typedef struct Stepper Stepper;

/* All outlive it. A parameter server has no loader and no strategy, and a job of one process has no
 * strategy. `holds_rows` says that the learner's tables count as part of the job's. */
Stepper *stepper_create(Learner *learner, TrainState *state, DataLoader *loader, Strategy *strategy,
                        bool holds_rows);
void stepper_destroy(Stepper *stepper);

/* While the caller has rows to write between steps, a step waits less long for its batch. */
void stepper_set_busy(Stepper *stepper, bool is_busy);

/* Sees each batch once it has been trained or passed over. */
typedef struct BatchObserver {
    void (*observe)(void *context, const Batch *batch); /* may be NULL */
    void *context;
} BatchObserver;

void stepper_observe(Stepper *stepper, BatchObserver observer);

/* A whole step of a job of one process. If no batch comes, it soon returns. */
StopReason step_take(Stepper *stepper, JsonlLog *rejects, Error *error);

/* The three parts of a step. `fetch` waits only briefly, and hardly at all unless it is `patient`.
 */
Next step_fetch(Stepper *stepper, bool patient, Batch **batch, Error *error);
bool step_learn(Stepper *stepper, Features *features, Error *error);
void step_advance(Stepper *stepper, const Batch *batch);

/* During step_learn: the batch that step_fetch will return next. It waits as step_fetch does. */
Next step_peek(Stepper *stepper, bool patient, const Batch **batch);

/* In place of step_learn while the guard is tripped. It counts a step, and so many examples. */
void step_pass_over(Stepper *stepper, uint64_t examples);

/* For a parameter server: counts updates that it has applied. */
void step_count_updates(Stepper *stepper, uint64_t updates);

/* This process's own counters. */
Counters step_counters(const Stepper *stepper);

/* What another process adds to the job's metrics. */
typedef struct PeerMetrics {
    const MetricAccumulator *accumulators; /* or NULL */
    Counters counters;
    uint64_t steps, examples,
        tokens;            /* since its last report, if this process has not counted them */
    uint64_t skipped;      /* examples that it has passed over since then */
    bool has_news;         /* it has trained or read something since then */
    const uint64_t *clock; /* if its tables' clock is the job's */
} PeerMetrics;

/* Brings the state's totals up to date. `read` waits for the device, and takes this process's own
 * metrics. `add` takes in those of another. `check` then fails if the loss is not finite, and
 * otherwise compares the challengers with the champion. */
void step_read_metrics(Stepper *stepper);
void step_add_metrics(Stepper *stepper, const PeerMetrics *peer);
bool step_check_metrics(const Stepper *stepper, Error *error);
