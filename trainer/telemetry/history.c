#include "trainer/telemetry/history.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

/* Of a long journal, every so many lines of training are plenty. */
enum { BYTES_READ_IN_FULL = 1 << 18 };

static double measure(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static void keep(json_t **latest, json_t *event)
{
    json_decref(*latest);
    *latest = json_incref(event);
}

void history_add(History *history, const Job *job, json_t *event)
{
    const char *kind = json_get_string(event, "event"),
               *score = job->model->text ? "accuracy" : "auc";
    double step = measure(event, "step");
    if (!strcmp(kind, "train")) {
        const json_t *recent = json_object_get(event, "recent");
        const char *speed = job->model->text ? "tokens_per_second" : "examples_per_second";
        double weight = measure(event, "examples") - (double)history->examples;
        history->examples = json_get_count(event, "examples");
        curve_add(&history->loss, (Point){step, measure(recent, "loss"), weight});
        curve_add(&history->score, (Point){step, measure(recent, score), weight});
        curve_add(&history->speed, (Point){step, measure(event, speed),
                                           weight / measure(event, "examples_per_second")});
    } else if (!strcmp(kind, "dev")) {
        curve_add(&history->dev_loss, (Point){step, measure(event, "loss"), 1});
        curve_add(&history->dev_score, (Point){step, measure(event, score), 1});
        curve_add(&history->answers,
                  (Point){step, measure(event, json_object_get(event, "bleu") ? "bleu" : "f1"), 1});
        keep(&history->dev, event);
    } else if (!strcmp(kind, "test")) {
        keep(&history->test, event);
    }
}

static void read_back(History *history, const Job *job, const char *name)
{
    static const char TRAINING[] = "\"event\": \"train\"";
    Bytes text = {0};
    Error missing;
    if (!file_read(path_join(job->output.folder, name).text, SIZE_MAX, &text, &missing))
        text.size = 0;
    size_t one_in = 1 + text.size / BYTES_READ_IN_FULL, count = 0;
    for (char *line = text.data, *end; text.size && (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        json_t *event =
            strstr(line, TRAINING) && count++ % one_in ? NULL : json_loads(line, 0, NULL);
        history_add(history, job, event);
        json_decref(event);
    }
    bytes_free(&text);
}

History *history_open(const Job *job)
{
    History *history = memory_allocate(1, sizeof *history);
    read_back(history, job, "metrics.jsonl.1");
    read_back(history, job, "metrics.jsonl");
    milestone_set(&history->sampled, job);
    return history;
}

void history_close(History *history)
{
    if (!history)
        return;
    json_decref(history->dev);
    json_decref(history->test);
    free(history);
}

void history_sample(History *history, const Job *job)
{
    const Milestone *since = &history->sampled;
    if (job->step == since->step)
        return;
    Metrics metrics = metrics_of_accumulator(job->totals, &since->accumulator);
    double step = (double)job->step, seconds = job->seconds - since->seconds;
    double examples = (double)(job->examples - since->examples);
    double work = job->model->text ? (double)(job->tokens - since->tokens) : examples;
    curve_add(&history->loss, (Point){step, metrics.loss, examples});
    curve_add(&history->score,
              (Point){step, job->model->text ? metrics.accuracy : metrics.auc, examples});
    curve_add(&history->speed, (Point){step, work / seconds, seconds});
    milestone_set(&history->sampled, job);
}
