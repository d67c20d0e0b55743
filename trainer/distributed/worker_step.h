/* How one trainer among several fetches and trains its batches. The leader and the other trainers
 * step with the same code. */
#pragma once

#include "trainer/distributed/global_shuffle.h"
#include "trainer/distributed/process_group.h"
#include "trainer/loop/step.h"
#include "trainer/telemetry/process_stats.h"

/* What a process has done in this run, as it reports that to the leader. */
typedef struct Report {
    uint64_t steps, examples, tokens, batches, clock;
    uint64_t skipped; /* examples that it alone has counted as passed over */
    uint64_t has_ended, is_mid_window, signal;
    Counters counters;
} Report;

/* Examples to train, and the batch whose position is then advanced. Either may be NULL. */
typedef struct Work {
    Features *features;
    Batch *batch;
} Work;

/* What a trainer has told the others that it brings to a step. */
typedef struct Peeked {
    uint64_t turn; /* as in Lookahead */
    Next next;
    const Batch *batch;
} Peeked;

/* Start from a zeroed one. */
typedef struct Worker {
    ProcessGroup *processes;
    Learner *learner;
    Strategy *strategy;     /* NULL on a parameter server, like the loader */
    GlobalShuffle *shuffle; /* or NULL */
    DataLoader *loader;
    Stepper *stepper;

    Report own;
    bool is_halted; /* in an asynchronous mode, it takes no batch until the leader's next order */
    bool waits_for_batch; /* it waits briefly for its next batch */
    Error input_error;    /* for the leader, the first input error of any trainer */
    Bytes rejects;        /* lines about bad records, which the leader has yet to write */
    Peeked peeked;
    Work waiting; /* in async mode, the work whose rows have been requested */
} Worker;

/* The strategy for one of a trainer's models, by the job's mode. */
Strategy *strategy_open(Learner *learner, ProcessGroup *processes, Error *error);

/* Chooses the strategy. Close the worker even if this fails. */
bool worker_open(Worker *worker, ProcessGroup *processes, Learner *learner, Error *error);
void worker_close(Worker *worker);

/* Changes the options so that the data loader reads this trainer's part of the data. */
void worker_divide_data(const Worker *worker, LoaderOptions *loading);

/* Call once the model's weights are initialised or restored. */
void worker_start(Worker *worker, DataLoader *loader, Stepper *stepper);

/* In sync mode all trainers take each step together. `batch` is NULL unless the caller has fetched
 * it. With `only_mid_window`, only trainers in the middle of a shuffle window bring examples. */
bool worker_step_sync(Worker *worker, Batch *batch, bool only_mid_window, Error *error);

/* In the asynchronous modes: takes a step, or waits briefly. */
bool worker_step_async(Worker *worker, Error *error);

/* In the asynchronous modes: returns once all this trainer's updates are applied. If the trainers
 * share each batch, it first trains until it has had `batches` batches. Otherwise, with
 * `whole_windows`, it first finishes its shuffle window. */
bool worker_settle(Worker *worker, uint64_t batches, bool whole_windows, Error *error);

/* While the guard is tripped, the other trainers of an asynchronous job pass over one batch for
 * each of the leader's. Otherwise they would be far past the end of the fault before the leader saw
 * it. */
bool worker_is_paced(const Worker *worker);

bool worker_is_mid_window(const Worker *worker);

ProcessSample worker_sample(const Worker *worker);
