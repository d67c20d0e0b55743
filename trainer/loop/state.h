/* How far a job has got. A checkpoint fills it when the job opens. After that only the files of
 * this folder write it, on the trainer's thread, and the services that they call get a const
 * pointer. */
#pragma once

#include "pipeline/join/join.h"
#include "pipeline/loader/value_counts.h"
#include "trainer/loop/best_checkpoint.h"
#include "trainer/model/embedding/feature_spec.h"

/* Counts that add up over the processes of a job. */
typedef struct Counters {
    uint64_t ids, bytes, evicted_by_age, evicted_at_limit; /* of the embedding tables */
    uint64_t changed, removed;              /* rows, since the model was last published */
    uint64_t bad, outliers, dropped[DROPS]; /* records */
    uint64_t cut_crosses;
    uint64_t joined[JOIN_COUNTS];
} Counters;

/* What the guard has done. See guard.h. */
typedef struct GuardState {
    uint64_t skipped; /* examples that were discarded by a rollback, or passed over */
    uint64_t trip_count;
    json_t *trips; /* the latest, as guard_events.h describes them; or NULL */
    bool passes_over, is_suspicious;
} GuardState;

typedef struct TrainState {
    /* What a checkpoint keeps, beside the model, the optimiser and the position. */
    uint64_t step, examples, tokens;     /* with those that the guard has skipped */
    double seconds;                      /* spent training, over all runs */
    bool synthetic;                      /* some of the training data were generated */
    uint64_t joined_before[JOIN_COUNTS]; /* what the join had counted before this run */
    uint64_t cut_crosses; /* by this trainer, and for the leader by all in earlier runs */
    BestCheckpoint best;
    GuardState guard;

    /* Of the whole job, as of the last time that the loop read the metrics. */
    MetricAccumulator totals[MOST_LABELS];
    Counters counters;
    uint64_t clock; /* of the tables, which may be a server's */

    /* Of the last trained batch. */
    uint64_t epoch;
    double progress;    /* from 0 to 1, or NaN */
    bool is_unfinished; /* the position cannot be saved until after the next batch */

    bool unsaved;   /* something has changed since the last checkpoint */
    bool must_save; /* and it must be saved now, whatever train.save_every says */
} TrainState;

/* The examples that the model has learned from. */
static inline uint64_t state_trained(const TrainState *state)
{
    return state->examples - state->guard.skipped;
}

/* Adds another process's metrics to the totals. `accumulators` may be NULL. */
void state_add_metrics(TrainState *state, const MetricAccumulator *accumulators, size_t outputs,
                       const Counters *counters);

/* The join's counts, as an object. */
static inline json_t *counters_describe_join(const Counters *counters)
{
    json_t *counts = json_object();
    for (JoinCount what = 0; what < JOIN_COUNTS; what++)
        json_object_set_new(counts, JOIN_COUNT_NAMES[what], json_count(counters->joined[what]));
    return counts;
}
