#include "trainer/loop/step.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/loop/challengers.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Seconds to wait for a batch before the loop gets to do other things; and the same while rows are
 * being written to a file. */
static const double IDLE_PATIENCE = 0.02, BUSY_PATIENCE = 0.0005;

struct Stepper {
    Learner *learner;
    TrainState *state;
    DataLoader *loader;
    Strategy *strategy;
    bool holds_rows, is_busy;
    BatchObserver observer;
};

Stepper *stepper_create(Learner *learner, TrainState *state, DataLoader *loader, Strategy *strategy,
                        bool holds_rows)
{
    Stepper *stepper = memory_allocate(1, sizeof *stepper);
    *stepper = (Stepper){learner, state, loader, strategy, holds_rows, false, {0}};
    return stepper;
}

void stepper_destroy(Stepper *stepper)
{
    free(stepper);
}

void stepper_set_busy(Stepper *stepper, bool is_busy)
{
    stepper->is_busy = is_busy;
}

void stepper_observe(Stepper *stepper, BatchObserver observer)
{
    stepper->observer = observer;
}

static double patience(const Stepper *stepper, bool patient)
{
    return patient && !stepper->is_busy ? IDLE_PATIENCE : BUSY_PATIENCE;
}

Next step_peek(Stepper *stepper, bool patient, const Batch **batch)
{
    Profile *profile = &stepper->learner->profile;
    double deadline = profile_add(profile, PHASE_ARITHMETIC) + patience(stepper, patient);
    Next next = loader_peek(stepper->loader, deadline, batch);
    profile_add(profile, PHASE_READING);
    return next;
}

Next step_fetch(Stepper *stepper, bool patient, Batch **batch, Error *error)
{
    Profile *profile = &stepper->learner->profile;
    double deadline = profile_add(profile, PHASE_UPKEEP) + patience(stepper, patient);
    Next next = loader_next(stepper->loader, deadline, batch, error);
    profile_add(profile, PHASE_READING);

    /* An empty batch is never sent, so nothing else shows that the device has finished copying the
     * batch before it, whose slot is about to be reused. */
    if (next == NEXT_BATCH && !(*batch)->examples.count)
        learner_wait(stepper->learner);
    return next;
}

/* The forward and the backward pass. The job's first batch is scored before its labels set the
 * output biases, and is then run again to be learned. */
static void compute_gradients(Learner *learner, const BatchTotals *totals)
{
    const Model *model = learner->model;
    LossOptions options = {.loss_scale = learner->optimizer.loss_scale,
                           .accumulator = learner->accumulator};
    if (totals->is_first && model_first_output_bias(model)) {
        model->task->loss(&learner->pass, &options);
        learner_set_biases(learner, totals);
        options.accumulator = NULL;
    }
    options.is_learning = true;
    model->task->loss(&learner->pass, &options);
}

/* In a job of one process, nothing but the device's operations happens between the forward pass and
 * the update. So the CPU may queue them, and a GPU may replay them. */
static bool learn_alone(Learner *learner, const BatchTotals *totals, Error *error)
{
    Device *device = learner->devices.chosen;
    const Features *features = learner->pass.features;
    bool is_queued = device->is_host && model_has_sparse_features(learner->model);
    bool is_recorded =
        device->uses[OPTIMIZATION_GRAPHS] && features->is_bucketed && !totals->is_first;
    learner->pass.is_alone = true;
    if (is_queued)
        cpu_begin_step(device, features->rows, learner->pass.gradient_count);
    if (is_recorded)
        device->begin_recording(device);
    compute_gradients(learner, totals);
    bool is_healthy = pass_is_healthy(&learner->pass, error);
    if (is_healthy)
        learner_update(learner);
    if (is_queued)
        cpu_end_step(device);
    if (is_recorded)
        device->end_recording(device);
    if (is_recorded && !device->uses[OPTIMIZATION_GRAPHS])
        log_warning("CUDA has refused a graph, so kernels are now launched one by one");
    return is_healthy;
}

/* Trains one model on a batch. `totals` has no rows if no trainer had an example. */
static bool learn(Learner *learner, Strategy *strategy, Features *features, BatchTotals *totals,
                  Error *error)
{
    const TrainingTask *task = learner->settings->task;
    if (task->check_batch && !task->check_batch(learner->model, features, error))
        return false;
    *totals = batch_totals(learner->model, features);
    bool begun = strategy ? strategy->begin(strategy, features, totals, error)
                          : learner_begin(learner, features, totals, error);
    if (!begun || !totals->rows)
        return begun;
    if (!strategy)
        return learn_alone(learner, totals, error);
    compute_gradients(learner, totals);
    return pass_is_healthy(&learner->pass, error) && strategy->update(strategy, error);
}

static bool train_challengers(const Stepper *stepper, Features *of_champion, Error *error)
{
    Challengers *challengers = stepper->learner->challengers;
    for (size_t i = 0; i < challengers_count(challengers); i++) {
        /* Rows that were requested before a challenger was stopped must still be taken. */
        Challenger *challenger = challengers->items[i];
        if (challenger->requested)
            challenger->requested--;
        else if (challenger->is_stopped)
            continue;
        Features *features = of_champion->challengers ? &of_champion->challengers[i]
                                                      : learner_empty_batch(&challenger->learner);
        BatchTotals totals;
        challenger->state.step = stepper->state->step;
        if (!learn(&challenger->learner, challenger->strategy, features, &totals, error))
            return error_prefix(error, "challenger %s", challenger->name);
        challenger->state.cut_crosses += features->cut_crosses;
    }
    challengers_log_step(challengers, stepper->state->step + 1,
                         stepper->learner->pass.step.examples);
    return true;
}

bool step_learn(Stepper *stepper, Features *features, Error *error)
{
    Learner *learner = stepper->learner;
    BatchTotals totals;
    gpu_stats_begin_step(&learner->gpu_stats, learner->devices.chosen);
    if (!learn(learner, stepper->strategy, features, &totals, error))
        return false;
    if (!totals.rows)
        return true;
    if (!train_challengers(stepper, features, error))
        return false;
    gpu_stats_end_step(&learner->gpu_stats, learner->devices.chosen);
    profile_add(&learner->profile, PHASE_ARITHMETIC);
    feature_stats_count(&learner->feature_stats, &learner->pass, stepper->state->epoch);

    TrainState *state = stepper->state;
    state->step++;
    state->examples += learner->pass.step.examples;
    state->cut_crosses += features->cut_crosses;
    state->tokens += learner->pass.step.tokens;
    state->unsaved = true;
    return true;
}

void step_pass_over(Stepper *stepper, uint64_t examples)
{
    TrainState *state = stepper->state;
    learner_wait(stepper->learner); /* as for an empty batch, in step_fetch */
    stepper->learner->optimizer.skipped_steps++;
    state->step++;
    state->examples += examples;
    state->guard.skipped += examples;
    challengers_pass_over(stepper->learner->challengers);
}

/* A codec holds records in a large window, so the loader may be a whole epoch ahead of the batch.
 */
static double progress_after(const Learner *learner, const Batch *batch)
{
    const Optimizer *optimizer = &learner->optimizer;
    bool is_ahead = learner->model->codec;
    if (!optimizer->length)
        return is_ahead ? NAN : batch->progress;
    double planned =
        (double)(learner_step(learner) - optimizer->origin) / (double)optimizer->length;
    return is_ahead ? fmin(planned, 1) : fmax(batch->progress, planned);
}

void step_advance(Stepper *stepper, const Batch *batch)
{
    const JobSettings *settings = stepper->learner->settings;
    TrainState *state = stepper->state;
    state->must_save |= batch->advance.opens_partition;
    loader_advance(stepper->loader, batch);
    if (stepper->observer.observe)
        stepper->observer.observe(stepper->observer.context, batch);
    state->unsaved = true;
    state->is_unfinished = batch->is_unfinished;
    state->epoch = batch->epoch;
    state->progress = progress_after(stepper->learner, batch);
    if (batch->ends_epoch) {
        state->best.owes_evaluation |= settings->evaluates_by_epoch;
        state->must_save |=
            best_checkpoint_retain_epoch(&state->best, state->step, settings->averaged_epochs);
    }
}

StopReason step_take(Stepper *stepper, JsonlLog *rejects, Error *error)
{
    Batch *batch;
    switch (step_fetch(stepper, true, &batch, error)) {
    case NEXT_IDLE: return STOP_REASON_NONE;
    case NEXT_END: return STOP_REASON_DONE;
    case NEXT_FAILED: return STOP_REASON_BAD_INPUT;
    case NEXT_BATCH: break;
    }
    if (batch->examples.count && stepper->state->guard.passes_over)
        step_pass_over(stepper, batch->examples.count);
    else if (batch->examples.count && !step_learn(stepper, batch->features, error))
        return STOP_REASON_BROKEN;
    step_advance(stepper, batch);
    if (batch->rejects.size &&
        !jsonl_log_append(rejects, batch->rejects.data, batch->rejects.size, error))
        return STOP_REASON_BROKEN;
    return STOP_REASON_NONE;
}

void step_count_updates(Stepper *stepper, uint64_t updates)
{
    stepper->state->step += updates;
}

Counters step_counters(const Stepper *stepper)
{
    const Learner *learner = stepper->learner;
    Counters counters = {.cut_crosses = stepper->state->cut_crosses};
    if (stepper->loader) {
        const uint64_t *joined = loader_join_counts(stepper->loader);
        const Totals *totals = &loader_position(stepper->loader)->totals[TRAINED];
        counters.bad = totals->bad;
        counters.outliers = totals->outliers;
        memcpy(counters.dropped, totals->dropped, sizeof counters.dropped);
        for (JoinCount what = 0; joined && what < JOIN_COUNTS; what++)
            counters.joined[what] = stepper->state->joined_before[what] + joined[what];
    }
    if (stepper->holds_rows)
        learner_count_rows(learner, &counters);
    return counters;
}

void step_read_metrics(Stepper *stepper)
{
    const Learner *learner = stepper->learner;
    TrainState *state = stepper->state;
    Device *device = learner->devices.chosen;
    device->download(device, state->totals, learner->accumulator,
                     learner->model->outputs * sizeof(MetricAccumulator));
    state->counters = step_counters(stepper);
    state->clock = learner->clock;
    challengers_read_metrics(learner->challengers);
}

void step_add_metrics(Stepper *stepper, const PeerMetrics *peer)
{
    TrainState *state = stepper->state;
    state_add_metrics(state, peer->accumulators, stepper->learner->model->outputs, &peer->counters);
    state->step += peer->steps;
    state->examples += peer->examples + peer->skipped;
    state->guard.skipped += peer->skipped;
    state->tokens += peer->tokens;
    state->unsaved |= peer->has_news;
    if (peer->clock)
        state->clock = *peer->clock;
}

bool step_check_metrics(const Stepper *stepper, Error *error)
{
    const TrainState *state = stepper->state;
    Device *device = stepper->learner->devices.chosen;
    if (!device->is_healthy(device, error))
        return false;
    double loss = 0;
    for (size_t i = 0; i < stepper->learner->model->outputs; i++)
        loss += state->totals[i].loss;
    if (isfinite(loss)) {
        challengers_compare(stepper->learner->challengers);
        return true;
    }
    error_set(error, "the loss is no longer finite by step %" PRIu64 ", so nothing more was saved",
              state->step);
    return error_hint(error,
                      "Lower the learning rate and run again, to go on from the last checkpoint.");
}
