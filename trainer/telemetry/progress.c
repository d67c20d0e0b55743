#include "trainer/telemetry/progress.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "trainer/telemetry/challenger_metrics.h"

#include <inttypes.h>
#include <math.h>

enum { BAR_CELLS = 10 };

/* A trainer that spends more of its time than this on getting batches is held back by reading. */
static const double READING_BOUND_FROM = 0.2;

/* The measurements of one progress line. */
typedef struct Reading {
    Metrics overall, recent;
    double examples_per_second, tokens_per_second, rate, fill;
    const char *limit;
} Reading;

static double time_for_batches(const Learner *learner)
{
    return learner->profile.seconds[PHASE_READING] + learner->profile.seconds[PHASE_WAITING];
}

static void begin_interval(Progress *progress)
{
    milestone_set(&progress->since, progress->learner->state);
    progress->time = clock_seconds();
    progress->waited = time_for_batches(progress->learner);
}

void progress_start(Progress *progress, const Learner *learner, DataLoader *loader, JsonlLog *log)
{
    progress->learner = learner;
    progress->loader = loader;
    progress->log = log;
    begin_interval(progress);
}

static Reading measure(const Progress *progress)
{
    const Learner *learner = progress->learner;
    const TrainState *state = learner->state;
    const Milestone *since = &progress->since;
    double seconds = MAXIMUM(clock_seconds() - progress->time, 1e-9);
    double waiting = (time_for_batches(learner) - progress->waited) / seconds;
    return (Reading){.overall = metrics_of_accumulator(state->totals, NULL),
                     .recent = metrics_of_accumulator(state->totals, &since->accumulator),
                     .examples_per_second = (double)(state->examples - since->examples) / seconds,
                     .tokens_per_second = (double)(state->tokens - since->tokens) / seconds,
                     .rate = optimizer_rate(&learner->optimizer, learner->model->main_kind,
                                            learner_step(learner) - 1),
                     .fill = loader_fill(progress->loader),
                     .limit = waiting > READING_BOUND_FROM ? "reading" : "training"};
}

static void append_speed(Bytes *line, const TrainingTask *task, const Reading *reading)
{
    double speed = task->counts_tokens ? reading->tokens_per_second : reading->examples_per_second;
    if (speed >= 1e6)
        bytes_print(line, "%.2fM", speed / 1e6);
    else if (speed >= 1e4)
        bytes_print(line, "%.0fk", speed / 1e3);
    else
        bytes_print(line, "%.0f", speed);
    bytes_print(line, task->counts_tokens ? " tokens/s" : " rows/s");
}

static double running_metric(const TrainingTask *task, Metrics metrics)
{
    json_t *all = task->running_metrics(metrics);
    double value = metric_value(all, task->running_metric);
    json_decref(all);
    return value;
}

/* The bar fits in 100 columns. What matters most comes first, in case the terminal has fewer. */
void progress_draw(const Progress *progress)
{
    const TrainingTask *task = progress->learner->settings->task;
    const TrainState *state = progress->learner->state;
    if (!log_terminal_width() || state->step == progress->since.step)
        return;
    Reading reading = measure(progress);
    Bytes line = {0};
    if (isnan(state->progress)) {
        bytes_print(&line, "step %" PRIu64, state->step);
    } else {
        bytes_print(&line, "[");
        for (int i = 0; i < BAR_CELLS; i++)
            bytes_print(&line, i < (int)(state->progress * BAR_CELLS) ? "#" : ".");
        bytes_print(&line, "] %.0f%%", 100 * state->progress);
    }
    bytes_print(&line, " epoch %" PRIu64 " loss %.4f %s %.4f ", state->epoch, reading.recent.loss,
                task->running_metric, running_metric(task, reading.recent));
    append_speed(&line, task, &reading);
    bytes_print(&line, " ring %.0f%% limit: %s lr %.2g", 100 * reading.fill, reading.limit,
                reading.rate);
    log_status(line.data);
    bytes_free(&line);
}

static void print_line(const JobSettings *settings, const TrainState *state, const Reading *reading)
{
    Bytes line = {0};
    bytes_print(&line, "step %" PRIu64 "  epoch %" PRIu64 "/%" PRIu64 "  ", state->step,
                state->epoch, settings->config->train.epochs);
    if (!isnan(state->progress))
        bytes_print(&line, "%.0f%%  ", 100 * state->progress);
    if (state->guard.passes_over)
        bytes_print(&line, "the guard is tripped, and has skipped %" PRIu64 " records",
                    state->guard.skipped);
    else
        settings->task->append_progress(&line, reading->overall, reading->recent);
    bytes_print(&line, "  lr %.3g  ", reading->rate);
    append_speed(&line, settings->task, reading);
    log_info("%s  ring %.0f%%  limit: %s%s", line.data, 100 * reading->fill, reading->limit,
             state->synthetic ? "  (synthetic)" : "");
    bytes_free(&line);
}

/* Logs a line for each label after the first, with its metrics over the whole job. */
static void log_further_labels(const Learner *learner)
{
    const Model *model = learner->model;
    const TrainingTask *task = learner->settings->task;
    for (size_t i = 1; task->output_metrics && i < model->outputs; i++) {
        Metrics totals = metrics_of_accumulator(&learner->state->totals[i], NULL);
        json_t *metrics = task->output_metrics(model, i, totals);
        Bytes line = {0};
        training_task_append_metrics(&line, task, model, i, metrics);
        log_info("  %sfor %s", line.data, schema_label_field(&model->schema, i)->name);
        bytes_free(&line);
        json_decref(metrics);
    }
}

static json_t *describe_event(const TrainingTask *task, const TrainState *state,
                              const Reading *reading)
{
    json_t *event = json_pack("{so ss ss so so}", "step", json_count(state->step), "event", "train",
                              "time", timestamp_format(timestamp_now()).text, "epoch",
                              json_count(state->epoch), "examples", json_count(state->examples));
    json_object_update_new(event, task->running_metrics(reading->overall));
    json_object_update_new(event, json_pack("{so so so so so ss so}", "recent",
                                            task->running_metrics(reading->recent), "progress",
                                            json_measure(state->progress), "learning_rate",
                                            json_measure(reading->rate), "examples_per_second",
                                            json_measure(reading->examples_per_second), "ring_fill",
                                            json_measure(reading->fill), "limit", reading->limit,
                                            "ids", json_count(state->counters.ids)));
    if (task->counts_tokens)
        json_object_set_new(event, "tokens_per_second", json_measure(reading->tokens_per_second));
    if (state->synthetic)
        json_object_set_new(event, "synthetic", json_true());
    return event;
}

bool progress_log(Progress *progress, Error *error)
{
    const JobSettings *settings = progress->learner->settings;
    const TrainState *state = progress->learner->state;
    bool logged = true;
    if (state->step != progress->since.step) {
        Reading reading = measure(progress);
        if (!log_terminal_width()) {
            print_line(settings, state, &reading);
            log_further_labels(progress->learner);
        }
        logged = jsonl_log_append_json(progress->log,
                                       describe_event(settings->task, state, &reading), error) &&
                 challenger_metrics_log(progress->learner->challengers, progress->log, error);
    }
    begin_interval(progress);
    return logged;
}

void progress_log_end(const Learner *learner, uint64_t first_step, const char *model_folder,
                      const char *rejects_path)
{
    const TrainingTask *task = learner->settings->task;
    const TrainState *state = learner->state;
    log_status(NULL);
    if (state->step == first_step) {
        log_info("the job is finished at step %" PRIu64 ", and there is nothing new to train on",
                 state->step);
    } else {
        Metrics metrics = metrics_of_accumulator(state->totals, NULL);
        Bytes line = {0};
        bytes_print(&line, "loss ");
        metric_append(&line, metrics.loss, 4);
        bytes_print(&line, "  %s ", task->running_metric);
        metric_append(&line, running_metric(task, metrics), 4);
        if (model_has_sparse_features(learner->model))
            bytes_print(&line, "  %" PRIu64 " ids", state->counters.ids);
        log_info("trained %" PRIu64 " examples in %" PRIu64 " steps: %s; the model is in %s",
                 state_trained(state), state->step, line.data, model_folder);
        log_further_labels(learner);
        bytes_free(&line);
    }
    uint64_t bad = state->counters.bad;
    if (bad)
        log_warning("%" PRIu64 " bad record%s skipped, and kept in %s", bad,
                    bad == 1 ? " was" : "s were", rejects_path);
    if (state->counters.outliers)
        log_warning("%" PRIu64 " of the records' times were outliers, and did not move the clock",
                    state->counters.outliers);
}
