/* What a job says of its model: evaluations, and the summary. */
#include "trainer/loop/job.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/sources/sources.h"
#include "trainer/distributed/process_group.h"
#include "trainer/telemetry/history.h"

#include <inttypes.h>
#include <math.h>

json_t *job_metrics(const Job *job, Metrics metrics)
{
    json_t *result = metrics_json(metrics);
    if (job->model->text) {
        json_object_del(result, "auc");
        json_object_del(result, "calibration");
        json_object_del(result, "normalized_entropy");
    }
    return result;
}

json_t *job_describe_join(const Job *job)
{
    json_t *counts = json_object();
    for (JoinCount what = 0; what < JOIN_COUNTS; what++)
        json_object_set_new(counts, JOIN_COUNT_NAMES[what], json_count(job->counters.joined[what]));
    return counts;
}

json_t *job_measure_training(const Job *job)
{
    json_t *each[MOST_LABELS];
    for (size_t i = 0; i < model_label_count(job->model); i++)
        each[i] = job_metrics(job, metrics_of_accumulator(&job->totals[i], NULL));
    return job->model->text ? each[0] : metrics_by_label(&job->model->schema, each);
}

static void log_evaluation(const char *name, const json_t *result)
{
    static const struct {
        const char *key, *title;
        int digits;
    } MEASURES[] = {{"loss", "loss", 4},
                    {"auc", "auc", 4},
                    {"group_auc", "group auc", 4},
                    {"accuracy", "accuracy", 4},
                    {"calibration", "predicted/actual", 3},
                    {"exact_match", "exact match", 2},
                    {"f1", "f1", 2},
                    {"bleu", "bleu", 2}};
    Bytes line = {0};
    for (size_t i = 0; i < COUNT_OF(MEASURES); i++) {
        const json_t *value = json_object_get(result, MEASURES[i].key);
        if (value)
            bytes_print(&line, "%s %.*f  ", MEASURES[i].title, MEASURES[i].digits,
                        json_is_number(value) ? json_number_value(value) : NAN);
    }
    log_info("%s: %son %" PRIu64 "%s examples", name, line.data, json_get_count(result, "examples"),
             json_object_get(result, "synthetic") ? " synthetic" : "");
    bytes_free(&line);
}

static bool report_evaluation(Job *job, const char *name, json_t *result, Error *error)
{
    log_evaluation(name, result);
    json_t *event = json_pack("{so ss}", "step", json_count(job->step), "event", name);
    json_object_update(event, result);
    history_add(job->history, job, event);
    return jsonl_log_append_json(&job->metrics, event, error);
}

/* A shipped config's generated dev and test say nothing of a model that has learned from real
 * texts. */
static bool is_beside_the_point(const Job *job, const Strings *names)
{
    return job->model->text && !job->synthetic &&
           !strncmp(names->items[0], source_synth.prefix, strlen(source_synth.prefix));
}

/* A text model is scored here alone, so it needs what the servers have. */
static bool fetch_weights(Job *job, Error *error)
{
    return !job->model->text || !job->strategy || !job->strategy->settle ||
           job->strategy->settle(job->strategy, error);
}

bool job_evaluate(Job *job, bool test, json_t *results, Error *error)
{
    const Config *config = job->config;
    bool held_out = !test && config->data.dev_share > 0;
    const Strings *names = test       ? &config->data.test
                           : held_out ? &config->data.train
                                      : &config->data.dev;
    if (!names->count || is_beside_the_point(job, names))
        return true;
    if (!job->has_final_weights &&
        (!process_group_cut(job, false, error) || !fetch_weights(job, error)))
        return false;
    LoaderOptions loading = reading_to_score(job->model, &job->decoding, names);
    loading.split = held_out ? SPLIT_DEV : SPLIT_ALL;
    json_t *result = evaluate(&job->pass, job->model, &loading,
                              path_join(config->job.output, test ? "test_" : "dev_").text, error);
    bool evaluated = result && report_evaluation(job, test ? "test" : "dev", result, error);
    if (evaluated && results)
        json_object_set(results, test ? "test" : "dev", result);
    json_decref(result);
    return evaluated;
}

static json_t *describe_cpu(const Devices *devices)
{
    return json_pack("{so so}", "operations", json_measure(cpu_operations(devices->host)),
                     "shared_seconds", json_measure(thread_pool_shared_seconds(devices->pool)));
}

bool job_summarise(Job *job, json_t *results, Error *error)
{
    json_t *summary =
        json_pack("{so so so so so so ss sb so}", "steps", json_count(job->step), "examples",
                  json_count(job->examples), "bad_records", json_count(job->counters.bad),
                  "seconds", json_measure(job->seconds), "examples_per_second",
                  json_measure((double)job->examples / job->seconds), "ids",
                  json_count(job->counters.ids), "device", job->devices.chosen->description,
                  "synthetic", job->synthetic, "train", job_measure_training(job));
    if (job->config->data.clicks.count)
        json_object_set_new(summary, "join", job_describe_join(job));
    if (job->model->text) {
        json_object_del(summary, "ids");
        json_object_update_new(summary, json_pack("{so so so}", "tokens", json_count(job->tokens),
                                                  "tokens_per_second",
                                                  json_measure((double)job->tokens / job->seconds),
                                                  "read", windows_describe_counts(&job->codec)));
    }
    json_t *time = json_object();
    for (Phase phase = 0; phase < PHASES; phase++)
        json_object_set_new(time, PHASE_NAMES[phase], json_measure(job->spent[phase]));
    json_object_set_new(summary, "time", time);
    if (job->devices.chosen->is_host)
        json_object_set_new(summary, "cpu", describe_cpu(&job->devices));
    process_group_summarise(job, summary);
    json_object_update(summary, results);
    Bytes text = {0};
    json_append(&text, summary, true);
    bool written = file_replace(path_join(job->config->job.output, "summary.json").text, text.data,
                                text.size, error);
    bytes_free(&text);
    json_decref(summary);
    return written;
}
