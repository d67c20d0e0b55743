/* How one trainer among several gets through its batches. The leader and the other trainers step
 * with the same code. */
#pragma once

#include "trainer/distributed/global_shuffle.h"
#include "trainer/distributed/process_group.h"
#include "trainer/loop/step.h"

/* What a process has done in this run, as it reports that to the leader. */
typedef struct Report {
    uint64_t steps, examples, tokens, batches, clock;
    uint64_t has_ended, is_mid_window, signal;
    Counters counters;
} Report;

/* Some examples to learn, and the batch whose position then moves. Either may be NULL. */
typedef struct Work {
    Features *features;
    Batch *batch;
} Work;

/* Start from a zeroed one. */
typedef struct Worker {
    ProcessGroup *processes;
    Learner *learner;
    Strategy *strategy;     /* NULL on a parameter server, like the loader */
    GlobalShuffle *shuffle; /* or NULL */
    DataLoader *loader;
    Stepper *stepper;

    Report own;
    bool is_halted;  /* in an asynchronous mode, it takes no batch until the leader's next order */
    bool is_patient; /* it waits a little for its next batch */
    Error trouble;   /* with its input; for the leader, the first trouble of any trainer */
    Bytes rejects;   /* lines about bad records, which the leader has yet to write */
    Work waiting;    /* whose rows have been asked for */
} Worker;

/* Chooses the strategy. Close the worker even if this fails. */
bool worker_open(Worker *worker, ProcessGroup *processes, Learner *learner, Error *error);
void worker_close(Worker *worker);

/* Makes these the options for this trainer's part of the data. */
void worker_divide_data(const Worker *worker, LoaderOptions *loading);

/* Once the model has its first weights. */
void worker_start(Worker *worker, DataLoader *loader, Stepper *stepper);

/* In sync mode all trainers take each step together. `batch` is NULL unless the caller has fetched
 * it. With `only_mid_window`, only trainers in the middle of a shuffle window bring examples. */
bool worker_step_sync(Worker *worker, Batch *batch, bool only_mid_window, Error *error);

/* In the other modes: takes a step, or waits a little. */
bool worker_step_async(Worker *worker, Error *error);

/* In those modes: returns once all its updates are applied. If the trainers share each batch, it
 * first trains until it has had this many. Otherwise, with `whole_windows`, it first finishes its
 * shuffle window. */
bool worker_settle(Worker *worker, uint64_t batches, bool whole_windows, Error *error);

bool worker_is_mid_window(const Worker *worker);
