#include "trainer/loop/train.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "pipeline/base/stage_time.h"
#include "trainer/checkpoint/quantized_export.h"
#include "trainer/distributed/worker.h"
#include "trainer/loop/model_selection.h"
#include "trainer/tasks/value_review.h"
#include "trainer/telemetry/guard_events.h"
#include "trainer/telemetry/progress.h"
#include "trainer/telemetry/report.h"
#include "trainer/telemetry/summary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Reading the metrics waits for the device, so the loop does that seldom. Every save does it too.
 */
static const Interval CHECK_EVERY = {.seconds = 0.25}, REPORT_EVERY = {.seconds = 10};

/* A join is judged only after so many clicks have found no impression. */
enum { FEWEST_UNMATCHED = 100 };

/* The counts of each field's values are shown after so many records, or with the first progress
 * line if that comes sooner. */
enum { EARLY_RECORDS = 10000 };

typedef struct Timer {
    Interval interval;
    uint64_t step;
    double time;
} Timer;

typedef struct Loop {
    Job *job;
    const JobSettings *settings;
    TrainState *state;

    Timer check, report, log, evaluation, save;
    bool is_catching_up;  /* something is due, and waits for is_caught_up */
    double counted_until; /* TrainState.seconds includes the time up to here */
    Progress progress;
    History *history;
    ModelSelection selection;
    ValueReview values;
    bool has_shown_values;
} Loop;

static bool is_due(const Timer *timer, uint64_t step, double now)
{
    Interval interval = timer->interval;
    if (interval.steps)
        return step / interval.steps != timer->step / interval.steps;
    return interval.seconds > 0 && now - timer->time >= interval.seconds;
}

static bool restart_if_due(Timer *timer, uint64_t step, double now)
{
    if (!is_due(timer, step, now))
        return false;
    *timer = (Timer){timer->interval, step, now};
    return true;
}

/* At least 1; and without limit if the timer goes by the clock. */
static uint64_t steps_until_due(const Timer *timer, uint64_t step)
{
    uint64_t steps = timer->interval.steps;
    if (!steps)
        return UINT64_MAX;
    uint64_t due = (timer->step / steps + 1) * steps;
    return due > step ? due - step : 1;
}

/* Whether the tables hold the trained batches and no others, as they must to be saved or evaluated.
 * If the resolve stage is ahead, it waits from now on for the steps to catch up. */
static bool is_caught_up(Loop *loop)
{
    loop->is_catching_up = loader_allow(loop->job->loader, 0) > 0;
    return !loop->is_catching_up;
}

/* The resolve stage never passes a step at which the config asks for something, so that is done at
 * the same step in every run. */
static uint32_t batches_allowed_ahead(const Loop *loop)
{
    uint64_t step = loop->state->step, last = loop->settings->config->train.max_steps;
    uint64_t batches = loop->is_catching_up || loop->state->must_save
                           ? 1
                           : resolve_stage_depth(&loop->job->learner);
    batches = MINIMUM(batches, challengers_resolve_depth(loop->job->learner.challengers));
    batches = MINIMUM(batches, steps_until_due(&loop->evaluation, step));
    batches = MINIMUM(batches, steps_until_due(&loop->save, step));
    batches = MINIMUM(batches, guard_batches_allowed(loop->job->guard));
    if (last)
        batches = MINIMUM(batches, last > step ? last - step : 1);
    return (uint32_t)batches;
}

static bool read_metrics(Job *job, Error *error)
{
    if (job->coordinator)
        return coordinator_read_metrics(job->coordinator, error);
    step_read_metrics(job->stepper);
    return step_check_metrics(job->stepper, error);
}

/* Afterwards every update is applied, the position can be saved, and the metrics are fresh. */
static bool pause_training(Job *job, Error *error)
{
    return job->coordinator ? coordinator_pause(job->coordinator, true, error)
                            : read_metrics(job, error);
}

/* It first waits for the checkpoint before. */
static bool begin_checkpoint(Job *job, Error *error)
{
    if (!checkpoint_finish(&job->checkpoints, error) || !pause_training(job, error) ||
        !jsonl_log_sync(&job->rejects, error))
        return false;
    Bytes pending = {0}, guard = {0};
    json_t *position = job->coordinator ? coordinator_position(job->coordinator, &pending, error)
                                        : loader_save(job->loader, &pending);
    if (position)
        snapshots_note_inputs(&job->snapshots, position);
    guard_save(job->guard, &guard);
    bool begun = position && checkpoint_begin(&job->checkpoints, position, &pending, &guard, error);
    bytes_free(&guard);
    bytes_free(&pending);
    job->state.unsaved = job->state.must_save = false;
    return begun;
}

static void review_data(const Job *job, bool is_finished)
{
    const TrainingTask *task = job->settings.task;
    const uint64_t *joined = job->state.counters.joined;
    if (joined[JOINED_UNMATCHED] > FEWEST_UNMATCHED &&
        2 * joined[JOINED_UNMATCHED] > joined[JOINED_IN_TIME])
        log_once("warning: many clicks find no impression; are the ids alike%s?",
                 job->processes ? ", and are both topics partitioned by them" : "");
    if (task->review)
        task->review(job->learner.model, job->state.totals, is_finished);
}

static void review_values(Loop *loop, bool is_final)
{
    const Model *model = loop->job->learner.model;
    const Position *position = loader_position(loop->job->loader);
    Totals totals = position->totals[TRAINED];
    const ValueCounts *counts = &position->values;
    if (is_final) {
        snapshots_note_inputs(&loop->job->snapshots, NULL);
        counts = &model->values;
        memcpy(totals.dropped, loop->state->counters.dropped, sizeof totals.dropped);
    }
    if (!loop->has_shown_values && totals.records)
        value_review_show(&position->values, &model->schema, totals.records);
    loop->has_shown_values |= totals.records > 0;
    value_review_warn(&loop->values, counts, &model->schema, &totals, is_final);
}

/* The metrics are fresh. */
static bool log_progress(Loop *loop, Error *error)
{
    review_values(loop, false);
    if (!progress_log(&loop->progress, error))
        return false;
    review_data(loop->job, false);
    return true;
}

static void update_monitor(Job *job)
{
    bool is_joined = job->settings.config->data.clicks.count;
    ServiceStatus status = {
        .loader = job->loader,
        .inputs = input_status_of(job->loader, process_group_inputs(job->processes), is_joined),
        .processes = coordinator_stats(job->coordinator),
        .saved_at = job->checkpoints.saved_at,
        .published_version = publisher_version(job->publisher),
        .is_withholding = publisher_is_withholding(job->publisher)};
    if (job->coordinator)
        coordinator_add_inputs(job->coordinator, &status.inputs);
    monitor_update(job->monitor, &job->learner, &status);
    input_status_free(&status.inputs);
}

/* The bar, /metrics and the report. */
static bool update_displays(Loop *loop, double now, Error *error)
{
    Job *job = loop->job;
    if (!output_check_lock(&job->output, error) || !read_metrics(job, error))
        return false;
    progress_draw(&loop->progress);
    if (job->monitor)
        update_monitor(job);
    history_sample(loop->history, loop->state);
    if (restart_if_due(&loop->report, loop->state->step, now))
        report_write(&job->learner, loop->history, coordinator_stats(job->coordinator),
                     JOB_STATUS_TRAINING);
    return true;
}

static bool evaluate_if_due(Loop *loop, double now, Error *error)
{
    uint64_t step = loop->state->step;
    if (loop->state->guard.passes_over)
        return true;
    bool is_time = step != loop->evaluation.step && is_due(&loop->evaluation, step, now);
    if (!(is_time || loop->state->best.owes_evaluation) || !is_caught_up(loop))
        return true;
    if (is_time)
        loop->evaluation.step = step;
    bool evaluated = model_selection_evaluate(&loop->selection, error);
    loop->evaluation.time = loop->counted_until = clock_seconds();
    return evaluated || signals_received();
}

/* A save by the clock is put off while the one before is being written. A save by steps is not. */
static bool save_if_due(Loop *loop, double now, Error *error)
{
    const TrainState *state = loop->state;
    bool may_save = state->unsaved && (!loop->job->checkpoints.saving || loop->save.interval.steps);
    bool is_time = may_save && is_due(&loop->save, state->step, now);
    if (!(is_time || state->must_save) || !is_caught_up(loop))
        return true;
    if (is_time)
        restart_if_due(&loop->save, state->step, now);
    return begin_checkpoint(loop->job, error);
}

static bool publish_if_due(Loop *loop, double now, Error *error)
{
    Job *job = loop->job;
    if (!publisher_pump(job->publisher, error))
        return false;
    if (!publisher_is_due(job->publisher, now) || !is_caught_up(loop))
        return true;
    return read_metrics(job, error) && publisher_begin_due(job->publisher, now, error);
}

/* Records where in the stream each changed side table began to apply. */
static bool report_lookups(Loop *loop, Error *error)
{
    FeatureStore *store = loop->job->learner.model->store;
    bool reported = true;
    for (size_t i = 0; store && reported && i < store->plan->lookup_count; i++) {
        if (!store->replaced_at[i])
            continue;
        const char *key = store->plan->lookups[i].key->name;
        const LookupTable *table = store->tables[i];
        uint64_t records = store->replaced_at[i] - 1;
        store->replaced_at[i] = 0;
        log_info("lookup %s: a changed table of %zu rows applies after record %" PRIu64, key,
                 table->rows.count, records);
        reported = jsonl_log_append_json(
            &loop->job->metrics,
            json_pack("{so ss so so so so}", "step", json_count(loop->state->step), "event",
                      "lookup", "key", json_text(key), "after_records", json_count(records), "rows",
                      json_count(table->rows.count), "checksum", json_bits(table->checksum)),
            error);
    }
    return reported;
}

static bool do_what_is_due(Loop *loop, Error *error)
{
    Job *job = loop->job;
    TrainState *state = loop->state;
    double now = clock_seconds();
    state->seconds += now - loop->counted_until;
    loop->counted_until = now;

    bool is_guard_due;
    if (!guard_review(job->guard, &is_guard_due, error) || !report_lookups(loop, error))
        return false;
    if (!loop->has_shown_values &&
        loader_position(job->loader)->totals[TRAINED].records >= EARLY_RECORDS)
        review_values(loop, false);
    if (coordinator_is_behind(job->coordinator))
        return true;
    if (restart_if_due(&loop->check, state->step, now) && !update_displays(loop, now, error))
        return false;
    if (restart_if_due(&loop->log, state->step, now) &&
        !(read_metrics(job, error) && log_progress(loop, error)))
        return false;
    if (state->is_unfinished)
        return checkpoint_pump(&job->checkpoints, error);

    loop->is_catching_up = false;
    if (is_guard_due && !is_caught_up(loop))
        return checkpoint_pump(&job->checkpoints, error);
    if (is_guard_due && !guard_act(job->guard, error))
        return false;
    return evaluate_if_due(loop, now, error) && save_if_due(loop, now, error) &&
           checkpoint_pump(&job->checkpoints, error) && publish_if_due(loop, now, error);
}

/* Whether nothing will be due after the coming step, so that the other trainers need not wait for
 * an order then. What the clock or a signal asks for meanwhile comes one step later. The guard may
 * act after any step. */
static bool may_run_on(const Loop *loop)
{
    const Job *job = loop->job;
    const TrainState *state = loop->state;
    const Timer *timers[] = {&loop->check, &loop->log, &loop->evaluation, &loop->save};
    uint64_t step = state->step + 1, last = loop->settings->config->train.max_steps;
    double now = clock_seconds();
    for (size_t i = 0; i < COUNT_OF(timers); i++)
        if (is_due(timers[i], step, now))
            return false;
    if (job->guard || signals_received() || (last && step >= last))
        return false;
    if (job->checkpoints.saving || state->must_save || state->best.owes_evaluation)
        return false;
    return !publisher_is_busy(job->publisher) && !publisher_is_due(job->publisher, now);
}

static StopReason take_step(Loop *loop, Error *error)
{
    Job *job = loop->job;
    loader_allow(job->loader, batches_allowed_ahead(loop));
    stepper_set_busy(job->stepper, job->checkpoints.saving || publisher_is_busy(job->publisher));
    return job->coordinator ? coordinator_step(job->coordinator, may_run_on(loop), error)
                            : step_take(job->stepper, &job->rejects, error);
}

static StopReason run_loop(Loop *loop, Error *error)
{
    const Config *config = loop->settings->config;
    const TrainState *state = loop->state;
    if (state->best.owes_evaluation && !do_what_is_due(loop, error))
        return STOP_REASON_BROKEN;
    for (;;) {
        if (!state->is_unfinished && !coordinator_is_behind(loop->job->coordinator)) {
            if (best_checkpoint_is_out_of_patience(&state->best, config->train.patience)) {
                log_info("stopping early, after %" PRIu64
                         " evaluations without a new best; raise train.patience to go on",
                         state->best.stale);
                return STOP_REASON_DONE;
            }
            if (config->train.max_steps && state->step >= config->train.max_steps)
                return STOP_REASON_DONE;
            if (signals_received() && is_caught_up(loop))
                return STOP_REASON_STOPPED;
        }
        StopReason reason = take_step(loop, error);
        if (reason != STOP_REASON_NONE)
            return reason;
        if (!do_what_is_due(loop, error))
            return STOP_REASON_BROKEN;
    }
}

/* The last weights too may be the best. */
static StopReason evaluate_last_step(Loop *loop, Error *error)
{
    if (!pause_training(loop->job, error) || !log_progress(loop, error))
        return STOP_REASON_BROKEN;
    if (model_selection_evaluate(&loop->selection, error))
        return STOP_REASON_DONE;
    return signals_received() ? STOP_REASON_STOPPED : STOP_REASON_BROKEN;
}

/* A job that fails before its first step leaves no checkpoint, so that its config can still be
 * changed freely. A job that has skipped a bad record is the exception, since a live input has to
 * get past that record. */
static bool save_and_publish(Loop *loop, Error *error)
{
    Job *job = loop->job;
    const TrainState *state = loop->state;
    if (!pause_training(job, error) || !log_progress(loop, error))
        return false;
    if (state->unsaved && (state->step || state->counters.bad) && !begin_checkpoint(job, error))
        return false;
    return checkpoint_flush(&job->checkpoints, error) && publisher_flush(job->publisher, error);
}

/* A job that has trained gets its summary and its report, however it ended. */
static bool summarise(Loop *loop, json_t *results, bool is_finished, Error *error)
{
    const Job *job = loop->job;
    if (job->coordinator)
        json_object_set_new(results, "dist", coordinator_summary(job->coordinator));
    const Model *model = job->learner.model;
    snapshots_note_inputs(&job->snapshots, NULL);
    json_object_set_new(results, "values",
                        value_counts_save(&model->values, &model->schema, false));
    if (!output_check_lock(&job->output, error) || !summary_write(&job->learner, results, error))
        return false;
    history_sample(loop->history, loop->state);
    report_write(&job->learner, loop->history, coordinator_stats(job->coordinator),
                 is_finished ? JOB_STATUS_FINISHED : JOB_STATUS_STOPPED);
    return true;
}

static bool lead(Loop *loop, Error *error)
{
    Job *job = loop->job;
    const TrainState *state = loop->state;
    uint64_t first_step = state->step;
    log_info("training %s on %s", job->learner.model->type,
             job->learner.devices.chosen->description);

    stage_enter(STAGE_STEP);
    StopReason reason = run_loop(loop, error);
    stage_enter(STAGE_OTHER);
    if (reason == STOP_REASON_DONE && loop->settings->keeps_best && state->step)
        reason = evaluate_last_step(loop, error);
    if (reason == STOP_REASON_BROKEN || !save_and_publish(loop, error))
        return false;

    json_t *results = json_object();
    bool is_finished = false;
    guard_events_warn_of_suspicion(&state->guard, job->publisher);
    if (reason == STOP_REASON_DONE) {
        progress_log_end(&job->learner, first_step, job->output.model.text, job->rejects.path);
        guard_events_warn_at_end(state);
        review_values(loop, true);
        review_data(job, true);
        is_finished = model_selection_finish(&loop->selection, results, error);
        if (is_finished)
            validation_run_challengers(&loop->selection.validation);
    } else if (state->step) {
        log_info("stopped at step %" PRIu64 ", which is saved; run again to go on", state->step);
    }
    bool is_summarised = state->step && summarise(loop, results, is_finished, error);
    json_decref(results);
    if (is_finished && !state->step)
        return error_set(error, "no example was left to train on");
    if (is_finished && is_summarised && !quantized_export(&job->output, job->learner.model, error))
        return false;
    if (!uploader_finish(job->uploader, is_finished && is_summarised, error))
        return false;
    return reason == STOP_REASON_STOPPED || (is_finished && is_summarised);
}

bool job_train(Job *job, Error *error)
{
    profile_start(&job->learner.profile, job->loader,
                  job->processes ? job->processes->messenger : NULL);
    if (!process_group_is_leader(job->processes))
        return worker_run(&job->worker, &job->snapshots, error);

    const __typeof__(job->settings.config->train) *train = &job->settings.config->train;
    uint64_t step = job->state.step;
    double now = clock_seconds();
    Loop *loop = memory_allocate(1, sizeof *loop);
    loop->job = job;
    loop->settings = &job->settings;
    loop->state = &job->state;
    loop->check = (Timer){CHECK_EVERY, step, 0};
    loop->report = (Timer){REPORT_EVERY, step, 0};
    loop->log = (Timer){train->log_every, step, now};
    loop->evaluation = (Timer){train->eval_every, step, now};
    loop->save = (Timer){train->save_every, step, now};
    loop->counted_until = now;
    loop->has_shown_values = step > 0;
    progress_start(&loop->progress, &job->learner, job->loader, &job->metrics);
    loop->history = history_open(job->settings.task, job->output.folder, &job->state);
    model_selection_open(&loop->selection, job, loop->history);

    bool trained = lead(loop, error);
    model_selection_close(&loop->selection);
    history_close(loop->history);
    value_review_free(&loop->values);
    free(loop);
    return trained;
}
