/* The models that a job trains beside its champion, on the same batches.
 *
 * Each challenger has a Learner and a TrainState of its own, and borrows the champion's devices and
 * the store of its [features]. The data loader collates and resolves each batch once for each
 * model. A step trains the champion and then each challenger, and copies their summed losses to a
 * log on the device. When the loop reads the metrics, that log goes into the comparisons. So a step
 * never waits for a GPU, and no result depends on when the metrics are read.
 *
 * All of it belongs to the trainer's thread, except that the loader's threads read `is_stopped` and
 * work on each model as they do on the champion's. */
#pragma once

#include "pipeline/config/challenger_config.h"
#include "trainer/distributed/process_group.h"
#include "trainer/loop/comparison.h"
#include "trainer/loop/resolve_stage.h"
#include "trainer/loop/strategy.h"

#include <stdatomic.h>

typedef struct Challenger {
    const char *name;
    Config config;
    JobSettings settings;
    TrainState state; /* its step and its counts of the data are copies of the job's */
    Learner learner;  /* without a model if it was stopped in an earlier run */
    ResolveStage resolving;
    Strategy *strategy; /* NULL in a job of one process, and on a parameter server */
    size_t
        requested; /* batches whose rows Strategy.request has asked for, and that are not trained */
    bool is_restored; /* from a checkpoint, when this run began */

    json_t *held_out; /* its results on dev and test, once the job has finished; or NULL */
    Comparison comparisons[MOST_LABELS];
    json_t *compared; /* the settings of both models, for as long as the comparisons have run */

    /* One that has diverged is no longer collated, trained or saved. */
    uint64_t diverged_at;
    atomic_bool is_stopped;
} Challenger;

/* The start of a MetricAccumulator. */
typedef struct LossSums {
    double weight, loss;
} LossSums;

/* An entry is for one step, and has sums for each output of each model. The champion's come first.
 * On the device they are running totals, and once downloaded they are the step's own. */
typedef struct LossLog {
    size_t width; /* sums in an entry */
    LossSums *on_device;
    size_t device_count;
    LossSums *entries;  /* those that have been downloaded, and not yet compared */
    LossBlock *batches; /* the examples and the step of each entry, here or on the device */
    size_t count, capacity, batch_capacity;
    LossSums
        last[(MOST_CHALLENGERS + 1) * MOST_LABELS]; /* the latest totals that were downloaded */
} LossLog;

typedef struct Challengers {
    Strings names;             /* of all the models that the config has, enabled or not */
    const char *champion_name; /* one of those */
    Config champion_config;
    double table_share; /* of its usual size, for a table whose table.max_memory is auto */

    Challenger *items[MOST_CHALLENGERS];
    size_t count;

    Learner *champion;
    ProcessGroup *processes;          /* NULL in a job of one process */
    bool is_endless, is_unrepeatable; /* an input may never end; or cannot be read a second time */
    Preparer champion_preparer;
    OrderedStage stages[MOST_CHALLENGERS + 1];
    LossLog log;
} Challengers;

/* For loops over the challengers of a job that may have none. */
static inline size_t challengers_count(const Challengers *challengers)
{
    return challengers ? challengers->count : 0;
}

/* NULL if that challenger has been stopped. */
static inline Challenger *challengers_running(const Challengers *challengers, size_t index)
{
    Challenger *challenger = challengers->items[index];
    return challenger->is_stopped ? NULL : challenger;
}

/* The functions below do nothing if `challengers` is NULL. */

/* Changes options that are complete for the champion, so that the loader serves every model. */
void challengers_share_loader(Challengers *challengers, LoaderOptions *loading);

/* For a batch that is not the loader's: collates the examples for each challenger, into the
 * champion's features. The second function frees those. */
void challengers_collate(const Challengers *challengers, const Examples *examples,
                         Features *of_champion);
void challengers_free_features(const Challengers *challengers, Features *of_champion);

/* Strategy.request and Strategy.settle, for each running challenger. */
void challengers_request(Challengers *challengers, Features *of_champion);
bool challengers_settle(Challengers *challengers, Error *error);

/* The least resolve_stage_depth of the running challengers, or UINT64_MAX. */
uint64_t challengers_resolve_depth(const Challengers *challengers);

/* Call once every model has its metrics: at the start, and whenever those have been replaced. */
bool challengers_restart_log(Challengers *challengers, Error *error);

/* Call after each step that has trained all the models. */
void challengers_log_step(Challengers *challengers, uint64_t step, uint64_t examples);

/* As step_count_updates, for one challenger. */
void challengers_count_updates(Challengers *challengers, size_t index, uint64_t updates);

/* Call after each step that the guard has passed over. */
void challengers_pass_over(Challengers *challengers);

/* Takes in this process's metrics of each challenger, as step_read_metrics does for the champion.
 */
void challengers_read_metrics(Challengers *challengers);

/* Another process puts its metrics in its report, and the leader adds them to those it has read. */
void challengers_put_metrics(Challengers *challengers, Bytes *report);
void challengers_add_metrics(Challengers *challengers, Message *report);

/* Once the metrics of all processes are in: gives each challenger the job's counts, moves the log
 * into the comparisons, and stops each challenger whose loss is no longer finite. */
void challengers_compare(Challengers *challengers);

/* Stops a challenger that has diverged by this step. The leader logs it, and tells the others. */
void challengers_stop(Challengers *challengers, size_t index, uint64_t step);
