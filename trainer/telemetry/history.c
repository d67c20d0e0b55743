#include "trainer/telemetry/history.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

/* Of a longer log, only a sample of the training lines is read. */
enum { BYTES_READ_IN_FULL = 1 << 18 };

static void keep(json_t **latest, json_t *event)
{
    json_decref(*latest);
    *latest = json_incref(event);
}

void history_add(History *history, json_t *event)
{
    const char *kind = json_get_string(event, "event"), *score = history->task->running_metric;
    double step = metric_value(event, "step");
    if (!strcmp(kind, "train")) {
        const json_t *recent = json_object_get(event, "recent");
        const char *speed =
            history->task->counts_tokens ? "tokens_per_second" : "examples_per_second";
        double weight = metric_value(event, "examples") - (double)history->examples;
        history->examples = json_get_count(event, "examples");
        curve_add(&history->loss, (Point){step, metric_value(recent, "loss"), weight});
        curve_add(&history->score, (Point){step, metric_value(recent, score), weight});
        curve_add(&history->speed, (Point){step, metric_value(event, speed),
                                           weight / metric_value(event, "examples_per_second")});
    } else if (!strcmp(kind, "dev")) {
        curve_add(&history->dev_loss, (Point){step, metric_value(event, "loss"), 1});
        curve_add(&history->dev_score, (Point){step, metric_value(event, score), 1});
        if (history->task->dev_metric)
            curve_add(&history->dev_metric,
                      (Point){step, metric_value(event, history->task->dev_metric), 1});
        if (json_get_count(event, "step") == history->best_step && !history->best_dev)
            keep(&history->best_dev, event);
        keep(&history->dev, event);
    } else if (!strcmp(kind, "test")) {
        keep(&history->test, event);
    }
}

static void read_back(History *history, const char *folder, const char *name)
{
    static const char TRAINING[] = "\"event\": \"train\"";
    Bytes text = {0};
    Error missing;
    if (!file_read(path_join(folder, name).text, SIZE_MAX, &text, &missing))
        text.size = 0;
    size_t one_in = 1 + text.size / BYTES_READ_IN_FULL, count = 0;
    for (char *line = text.data, *end; text.size && (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        json_t *event =
            strstr(line, TRAINING) && count++ % one_in ? NULL : json_loads(line, 0, NULL);
        history_add(history, event);
        json_decref(event);
    }
    bytes_free(&text);
}

History *history_open(const TrainingTask *task, const char *folder, const TrainState *state)
{
    History *history = memory_allocate(1, sizeof *history);
    history->task = task;
    history->best_step = state->best.retention.model;
    read_back(history, folder, "metrics.jsonl.1");
    read_back(history, folder, "metrics.jsonl");
    milestone_set(&history->sampled, state);
    return history;
}

void history_close(History *history)
{
    if (!history)
        return;
    json_decref(history->dev);
    json_decref(history->best_dev);
    json_decref(history->test);
    free(history);
}

const json_t *history_held_out(const History *history)
{
    return history->test ? history->test : history->dev;
}

const char *history_held_out_name(const History *history)
{
    return history->test ? "test" : "dev";
}

void history_sample(History *history, const TrainState *state)
{
    const Milestone *since = &history->sampled;
    if (history->test && json_get_count(history->test, "step") != state->step)
        keep(&history->test, NULL); /* it measured an earlier model */
    if (state->step == since->step)
        return;
    Metrics metrics = metrics_of_accumulator(state->totals, &since->accumulator);
    double step = (double)state->step, seconds = state->seconds - since->seconds;
    double examples = (double)(state->examples - since->examples);
    double work = history->task->counts_tokens ? (double)(state->tokens - since->tokens) : examples;
    curve_add(&history->loss, (Point){step, metrics.loss, examples});
    json_t *running = history->task->running_metrics(metrics);
    curve_add(&history->score,
              (Point){step, metric_value(running, history->task->running_metric), examples});
    json_decref(running);
    curve_add(&history->speed, (Point){step, work / seconds, seconds});
    milestone_set(&history->sampled, state);
}
