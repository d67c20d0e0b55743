/* The model that one process trains, with its optimiser and its devices. It belongs to the
 * trainer's thread, except that the resolve stage (resolve_stage.h) adds and removes its tables'
 * rows. */
#pragma once

#include "pipeline/config/scope.h"
#include "trainer/checkpoint/dirty_rows.h"
#include "trainer/loop/optimizer.h"
#include "trainer/loop/settings.h"
#include "trainer/loop/state.h"
#include "trainer/telemetry/feature_stats.h"
#include "trainer/telemetry/gpu_stats.h"
#include "trainer/telemetry/profile.h"

/* Start from a zeroed one with the first two members set. */
typedef struct Learner {
    const JobSettings *settings;
    const TrainState *state;

    Devices devices;
    Optimizer optimizer;
    Model *model;
    Pass pass;
    MetricAccumulator *accumulator; /* on the device, one for each of the model's outputs */
    uint64_t clock;                 /* of this process's tables: steps, or the data's seconds */
    DirtyRows dirty_rows[GROUPS];   /* since the model was last published, if the job publishes */
    Features empty_batch;
    uint64_t
        rollbacks; /* in this run; whoever has a copy of part of the model must then renew it */

    const char *name; /* among the job's models; NULL if the config has only one */
    uint64_t
        number; /* by which messages name the model: 0 for the champion, and then each challenger */
    uint64_t first_step; /* the job's step when this model began, which a challenger may do late */
    struct Challengers *challengers; /* the champion's, if the job has any; see challengers.h */
    const struct Learner
        *lender; /* for a challenger: the champion, whose devices and store it uses */

    Profile profile;
    FeatureStats feature_stats;
    GpuStats gpu_stats;
} Learner;

/* How many steps this model has taken. Its random draws, its rates and its tables' clock go by
 * this.
 */
static inline uint64_t learner_step(const Learner *learner)
{
    return learner->state->step - learner->first_step - learner->optimizer.skipped_steps;
}

/* What a step needs to know of its batch as a whole. Processes send these to one another. */
typedef struct BatchTotals {
    uint64_t rows, fingerprint;
    double weight, clicks[MOST_LABELS]; /* the second are the sums of each label, by weight */
    int64_t time;
    uint64_t is_first; /* it is the job's first batch, whose labels set the output biases */
    uint64_t steps;    /* in geo mode, how many steps it stands for */
    uint64_t tokens;
} BatchTotals;

BatchTotals batch_totals(const Model *model, const Features *features);

/* Opens the devices and the optimiser. Close the learner even if this or the next fails. */
bool learner_open(Learner *learner, uint32_t gpu, Error *error);

/* What table.max_memory = auto stands for, in bytes. */
uint64_t learner_usual_table_memory(void);

/* The options of a model that one process trains. `is_endless` says that its inputs may never end.
 */
ModelOptions learner_model_options(const Learner *learner, bool is_endless);
bool learner_create_model(Learner *learner, json_t *files, const ModelOptions *options,
                          Error *error);

/* Adds what is known of the model, its device and its optimiser. */
void learner_add_facts(const Learner *learner, Facts *facts);

/* A schedule that ends at train.max_steps is then shorter by this many steps. */
void learner_set_first_step(Learner *learner, uint64_t step);

/* With --continue, a schedule that has run its course starts again for the new inputs. */
void learner_renew_schedule(Learner *learner);

/* Returns once the device has finished all that it was asked to do. */
void learner_wait(const Learner *learner);
void learner_close(Learner *learner);

/* Looks up the batch's rows in this process's own tables, and sends the batch to the device. */
bool learner_begin(Learner *learner, Features *features, BatchTotals *totals, Error *error);

/* Fills in the descriptor of the next step, and sends it to the device with the pass's batch.
 * `peers` is how many batches with these totals go into one update. */
void learner_send(Learner *learner, const BatchTotals *totals, size_t peers);

/* Applies the gradients that are on the pass. */
void learner_update(Learner *learner);

/* For tables that age by the data's time: what this clock becomes with a batch of this time. Any
 * thread. */
uint64_t learner_clock_at(const Learner *learner, uint64_t clock, int64_t time);

/* For a process that holds rows: moves the clock on, for a batch of this time. */
void learner_set_clock(Learner *learner, int64_t time);

/* Whether the next batch is to set the output biases; and setting them. */
bool learner_needs_biases(const Learner *learner);
void learner_set_biases(const Learner *learner, const BatchTotals *totals);

/* A batch of no examples. It lasts until the next call. */
Features *learner_empty_batch(Learner *learner);

/* Adds the counts of this process's tables. */
void learner_count_rows(const Learner *learner, Counters *counters);

/* The running metrics of one of the model's outputs, as of TrainState.totals. */
json_t *learner_describe_output(const Learner *learner, size_t output);
