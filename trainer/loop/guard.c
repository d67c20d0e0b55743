#include "trainer/loop/guard.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "trainer/guard/detector.h"
#include "trainer/guard/saved_words.h"
#include "trainer/guard/score_sums.h"
#include "trainer/telemetry/guard_events.h"

#include <stdlib.h>

/* Snapshots are a share of the trained examples apart, so a rollback loses little of a young model,
 * and they cost little in a long job. */
enum { SNAPSHOT_ONE_IN = 32, SHORTEST_INTERVAL = 1024, LONGEST_INTERVAL = 1 << 16 };

/* Reading the loss waits for a GPU, or for every other process. So it is done after so many steps.
 */
enum { STEPS_PER_COSTLY_READING = 8 };

typedef enum GuardPhase { WATCHING, DRAINING, TRIPPED, THAWING } GuardPhase;

/* Where a snapshot was taken. */
typedef struct Mark {
    uint64_t position; /* the detector's */
    uint64_t step, trained;
} Mark;

/* It has no pointers, and is saved as it is. */
typedef struct GuardProgress {
    uint64_t phase;
    Mark marks[2];
    uint64_t next_snapshot, last_reading; /* steps */
    uint64_t epoch;

    /* Until this position, batches may be in the resolve stage or have features from before the
     * rollback. So they are not scored, and training does not go on. */
    uint64_t settled_at;

    /* While watching, the job's totals at the last reading. While tripped, the sums since then. */
    ScoreSums sums[MOST_LABELS];
} GuardProgress;

struct Guard {
    GuardServices services;
    Detector *detector;
    GuardProgress progress;
    bool is_accepted; /* SIGUSR1 has come while it was tripped */
    BatchScorer scorer;
    Error error; /* of scoring a batch */
};

bool guard_check_settings(const JobSettings *settings, Error *error)
{
    if (!settings->has_guard || settings->config->dist.mode != MODE_GEO)
        return true;
    error_usage(error,
                "guard.enabled cannot go with dist.mode = geo, where each trainer has a model "
                "of its own that no checkpoint holds");
    return error_hint(error, "Choose another dist.mode, or set guard.enabled = false.");
}

static Mark mark_of_present(const Guard *guard)
{
    const TrainState *state = guard->services.state;
    return (Mark){detector_position(guard->detector), state->step, state_trained(state)};
}

static uint64_t batch_size(const Guard *guard)
{
    return guard->services.learner->settings->config->train.batch_size;
}

static void plan_snapshot(Guard *guard)
{
    const TrainState *state = guard->services.state;
    uint64_t examples = state_trained(state) / SNAPSHOT_ONE_IN;
    examples = MAXIMUM(SHORTEST_INTERVAL, MINIMUM(examples, LONGEST_INTERVAL));
    guard->progress.next_snapshot = state->step + divide_up(examples, batch_size(guard));
}

/* The present model is the last good one, and the state's metrics are up to date. */
static void start_watching(Guard *guard)
{
    GuardProgress *progress = &guard->progress;
    const TrainState *state = guard->services.state;
    progress->phase = WATCHING;
    progress->marks[0] = progress->marks[1] = mark_of_present(guard);
    progress->last_reading = state->step;
    for (size_t i = 0; i < guard->services.learner->model->outputs; i++)
        progress->sums[i] = score_sums_of(&state->totals[i]);
    detector_add_scores(guard->detector, NULL);
    plan_snapshot(guard);
}

/* While only the loss shows the fault, the last good model scores the batches. */
static void score_passed_batch(Guard *guard, const Examples *examples)
{
    GuardProgress *progress = &guard->progress;
    bool is_scored = detector_needs_scores(guard->detector) && !guard->error.kind &&
                     detector_position(guard->detector) > progress->settled_at;
    if (is_scored)
        batch_scorer_add(&guard->scorer, examples, progress->sums, &guard->error);
    if (is_scored && !detector_wants_scores(guard->detector))
        return;
    detector_add_scores(guard->detector, is_scored ? progress->sums : NULL);
    memset(progress->sums, 0, sizeof progress->sums);
}

/* Each epoch is judged by itself, since it starts again with the oldest records. */
static void observe(void *context, const Batch *batch)
{
    Guard *guard = context;
    if (!batch->examples.count)
        return;
    if (batch->epoch != guard->progress.epoch && !detector_is_tripped(guard->detector))
        detector_start_over(guard->detector);
    guard->progress.epoch = batch->epoch;
    detector_add_examples(guard->detector, &batch->examples);
    if (guard->progress.phase != WATCHING)
        score_passed_batch(guard, &batch->examples);
}

static void update_hold(const Guard *guard)
{
    GuardState *shown = &guard->services.state->guard;
    bool is_watching = guard->progress.phase == WATCHING;
    shown->is_suspicious = is_watching && detector_is_suspicious(guard->detector);
    PublisherHold hold = is_watching ? HOLD_NOTHING : HOLD_AFTER_BASE;
    publisher_hold(guard->services.publisher, shown->is_suspicious ? HOLD_UNLESS_FIRST : hold);
}

static bool load(Guard *guard, const TensorFile *saved, bool has_snapshots)
{
    Bytes words = {0};
    WordReader reader = saved_words_read(saved, GUARD_TENSOR, &words);
    const GuardProgress *progress = words_take_array(&reader, 1, sizeof *progress);
    bool loaded = progress && progress->phase <= THAWING &&
                  (has_snapshots || progress->phase != WATCHING) &&
                  (progress->phase != WATCHING) == guard->services.state->guard.passes_over &&
                  detector_load(guard->detector, &reader);
    if (loaded)
        guard->progress = *progress;
    bytes_free(&words);
    return loaded;
}

/* Without its baselines, a guard that was tripped can only accept the data as it is. */
Guard *guard_open(const GuardServices *services, const TensorFile *saved, bool has_snapshots)
{
    Guard *guard = memory_allocate(1, sizeof *guard);
    Learner *learner = services->learner;
    GuardState *shown = &services->state->guard;
    guard->services = *services;
    guard->scorer = (BatchScorer){.model = learner->model, .pass = &learner->pass};
    guard->detector =
        detector_create(&learner->model->schema, learner->settings->config->data.negatives);
    if (!load(guard, saved, has_snapshots)) {
        start_watching(guard);
        guard->is_accepted = shown->passes_over;
        guard->progress.phase = shown->passes_over ? TRIPPED : WATCHING;
    } else if (shown->passes_over) {
        guard_events_remind(shown);
    }
    update_hold(guard);
    if (learner->settings->config->train.shuffle)
        log_warning("the guard sees the records after train.shuffle, which spreads a fault over "
                    "its window and can hide it");
    stepper_observe(services->stepper, (BatchObserver){observe, guard});
    return guard;
}

void guard_close(Guard *guard)
{
    if (!guard)
        return;
    detector_destroy(guard->detector);
    batch_scorer_free(&guard->scorer);
    free(guard);
}

void guard_save(const Guard *guard, Bytes *words)
{
    if (!guard)
        return;
    saved_words_begin(words);
    words_put_array(words, &guard->progress, sizeof guard->progress);
    detector_save(guard->detector, words);
}

static bool is_reading_due(const Guard *guard)
{
    const GuardServices *services = &guard->services;
    bool is_costly = services->coordinator || !services->learner->devices.chosen->is_host;
    uint64_t steps = is_costly ? STEPS_PER_COSTLY_READING : 1;
    return detector_wants_scores(guard->detector) &&
           services->state->step >= guard->progress.last_reading + steps;
}

static bool read_loss(Guard *guard, Error *error)
{
    const GuardServices *services = &guard->services;
    if (services->coordinator && !coordinator_read_metrics(services->coordinator, error))
        return false;
    Device *device = services->learner->devices.chosen;
    ScoreSums sums[MOST_LABELS];
    for (size_t i = 0; i < services->learner->model->outputs; i++) {
        ScoreSums totals = services->coordinator
                               ? score_sums_of(&services->state->totals[i])
                               : score_sums_download(device, services->learner->accumulator + i);
        sums[i] = score_sums_subtract(totals, guard->progress.sums[i]);
        guard->progress.sums[i] = totals;
    }
    guard->progress.last_reading = services->state->step;
    detector_add_scores(guard->detector, sums);
    return true;
}

/* A trainer with inputs of its own sees only its share of the job's records. */
static uint64_t record_at(const Guard *guard, uint64_t position)
{
    const ProcessGroup *processes = guard->services.processes;
    uint64_t records = guard->services.state->examples;
    uint64_t since = detector_position(guard->detector) - position;
    since *= processes && processes->has_splits ? processes->launch.trainers : 1;
    return records - MINIMUM(since, records);
}

static size_t find_last_good(const Guard *guard)
{
    return guard->progress.marks[1].position <= detector_sound_until(guard->detector);
}

/* The other processes of a job train on until they are ordered to roll back. */
static bool trip(Guard *guard, Error *error)
{
    const GuardServices *services = &guard->services;
    GuardProgress *progress = &guard->progress;
    progress->phase = DRAINING;
    progress->settled_at =
        detector_position(guard->detector) + (MOST_BATCHES_AHEAD + 1) * batch_size(guard);
    if (rollback_has_features(services->rollback))
        progress->settled_at += loader_feature_delay(services->loader);
    memset(progress->sums, 0, sizeof progress->sums);
    services->state->guard.passes_over = !services->coordinator;

    Trip trip = {.step = services->state->step,
                 .good_step = progress->marks[find_last_good(guard)].step,
                 .good_examples = progress->marks[find_last_good(guard)].trained};
    trip.signals = detector_describe_trip(guard->detector, &trip.since, &trip.at);
    trip.since = record_at(guard, trip.since);
    trip.at = record_at(guard, trip.at);
    return guard_events_trip(&services->state->guard, &trip, services->metrics, error);
}

static bool is_recovered(const Guard *guard)
{
    return guard->is_accepted ||
           (detector_position(guard->detector) >= guard->progress.settled_at &&
            detector_is_normal(guard->detector));
}

static bool has_work(const Guard *guard)
{
    switch (guard->progress.phase) {
    case WATCHING: return guard->services.state->step >= guard->progress.next_snapshot;
    case TRIPPED: return is_recovered(guard);
    case THAWING: return !rollback_has_frozen_features(guard->services.rollback);
    default: return true;
    }
}

bool guard_review(Guard *guard, bool *is_due, Error *error)
{
    bool is_accepted = signals_take_acceptance();
    bool is_tripped =
        guard && (guard->progress.phase == DRAINING || guard->progress.phase == TRIPPED);
    if (is_accepted && !is_tripped)
        log_info("SIGUSR1 changes nothing, since the guard is %s", guard ? "not tripped" : "off");
    *is_due = false;
    if (!guard)
        return true;
    guard->is_accepted |= is_accepted && is_tripped;
    if (guard->error.kind) {
        *error = guard->error;
        return false;
    }
    if (guard->progress.phase == WATCHING) {
        if (is_reading_due(guard) && !detector_is_tripped(guard->detector) &&
            !read_loss(guard, error))
            return false;
        if (detector_is_tripped(guard->detector) && !trip(guard, error))
            return false;
    }
    update_hold(guard);
    *is_due = has_work(guard);
    return true;
}

static bool command_all(Guard *guard, GuardCommand command, Error *error)
{
    ProcessGroup *processes = guard->services.processes;
    if (processes)
        process_group_order(processes, processes->all, ORDER_GUARD, &(uint64_t){command},
                            sizeof(uint64_t));
    return rollback_run(guard->services.rollback, command, error) &&
           (!processes || process_group_collect(processes, processes->all, NULL, NULL, error));
}

static bool take_snapshot(Guard *guard, Error *error)
{
    Mark *marks = guard->progress.marks;
    plan_snapshot(guard);
    if (!find_last_good(guard) || detector_is_tripped(guard->detector))
        return true;
    marks[0] = marks[1];
    marks[1] = mark_of_present(guard);
    return command_all(guard, GUARD_SNAPSHOT, error);
}

/* What is being written is finished first, so that no writer watches the tables. */
static bool roll_back(Guard *guard, Error *error)
{
    const GuardServices *services = &guard->services;
    TrainState *state = services->state;
    size_t good = find_last_good(guard);
    Mark mark = guard->progress.marks[good];
    if (!checkpoint_finish(services->checkpoints, error) ||
        !publisher_restart(services->publisher, error) ||
        !command_all(guard, good ? GUARD_RESTORE_NEWER : GUARD_RESTORE_OLDER, error))
        return false;
    state->guard.skipped = state->examples - MINIMUM(mark.trained, state_trained(state));
    if (state->best.retention.model > mark.step)
        state->best = (BestCheckpoint){0};
    state->best.stale = 0;
    state->unsaved = state->must_save = true;
    guard->progress.phase = TRIPPED;
    return true;
}

static bool recover(Guard *guard, Error *error)
{
    const GuardServices *services = &guard->services;
    TrainState *state = services->state;
    bool is_accepted = guard->is_accepted;
    if (is_accepted)
        detector_reset(guard->detector);
    else
        detector_resume(guard->detector);
    guard->is_accepted = false;
    guard->progress.phase = THAWING;
    state->unsaved = state->must_save = true;
    return guard_events_end(&state->guard, is_accepted ? "accepted" : "recovered", state->step,
                            state->examples, services->metrics, error) &&
           command_all(guard, GUARD_THAW_FEATURES, error);
}

static bool train_again(Guard *guard, Error *error)
{
    if (!command_all(guard, GUARD_TRAIN, error))
        return false;
    start_watching(guard);
    return true;
}

bool guard_act(Guard *guard, Error *error)
{
    Coordinator *coordinator = guard->services.coordinator;
    if (coordinator && !coordinator_pause(coordinator, false, error))
        return false;
    if (!coordinator && guard->progress.phase != WATCHING)
        step_read_metrics(guard->services.stepper);
    switch (guard->progress.phase) {
    case WATCHING: return take_snapshot(guard, error);
    case DRAINING: return roll_back(guard, error);
    case TRIPPED:
        if (!recover(guard, error))
            return false;
        return !has_work(guard) || train_again(guard, error);
    default: return train_again(guard, error);
    }
}

uint64_t guard_batches_allowed(const Guard *guard)
{
    if (!guard)
        return UINT64_MAX;
    uint64_t step = guard->services.state->step, next = guard->progress.next_snapshot;
    return guard->progress.phase == WATCHING && next > step ? next - step : 1;
}
