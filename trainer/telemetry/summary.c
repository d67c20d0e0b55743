#include "trainer/telemetry/summary.h"

#include "trainer/telemetry/challenger_metrics.h"
#include "trainer/telemetry/guard_events.h"
#include "trainer/telemetry/stages.h"

json_t *summary_of_training(const Learner *learner)
{
    const Model *model = learner->model;
    json_t *each[MOST_LABELS] = {0};
    for (size_t i = 0; i < model->outputs; i++)
        each[i] = learner_describe_output(learner, i);
    return metrics_by_label(&model->schema, each);
}

static json_t *describe_time(const Profile *profile)
{
    json_t *time = json_object();
    for (Phase phase = 0; phase < PHASES; phase++)
        json_object_set_new(time, PHASE_NAMES[phase], json_measure(profile->seconds[phase]));
    return time;
}

static json_t *describe_cpu(const Devices *devices)
{
    return json_pack("{so so}", "operations", json_measure(cpu_operations(devices->host)),
                     "shared_seconds", json_measure(thread_pool_shared_seconds(devices->pool)));
}

static json_t *describe_job(const Learner *learner)
{
    const TrainingTask *task = learner->settings->task;
    const TrainState *state = learner->state;
    const Device *device = learner->devices.chosen;
    json_t *summary =
        json_pack("{so so so so so}", "steps", json_count(state->step), "examples",
                  json_count(state_trained(state)), "bad_records", json_count(state->counters.bad),
                  "seconds", json_measure(state->seconds), "examples_per_second",
                  json_measure((double)state->examples / state->seconds));
    drops_save(state->counters.dropped, false, summary);
    json_object_set_new(summary, "time_outliers", json_count(state->counters.outliers));
    if (model_has_sparse_features(learner->model))
        json_object_set_new(summary, "ids", json_count(state->counters.ids));
    json_object_update_new(summary,
                           json_pack("{ss sb so}", "device", device->description, "synthetic",
                                     state->synthetic, "train", summary_of_training(learner)));
    if (learner->settings->config->model.cross.count)
        json_object_set_new(summary, "cut_crosses", json_count(state->counters.cut_crosses));
    if (learner->settings->config->data.clicks.count)
        json_object_set_new(summary, "join", counters_describe_join(&state->counters));
    json_object_set_new(summary, "guard", guard_events_describe(learner->settings, &state->guard));
    if (task->counts_tokens) {
        json_object_set_new(summary, "tokens", json_count(state->tokens));
        json_object_set_new(summary, "tokens_per_second",
                            json_measure((double)state->tokens / state->seconds));
    }
    if (learner->name)
        json_object_set_new(summary, "champion", json_string(learner->name));
    challenger_metrics_summarise(learner->challengers, summary);
    if (task->summarise)
        task->summarise(learner->model, summary);
    json_object_set_new(summary, "time", describe_time(&learner->profile));
    json_object_set_new(summary, "stages", stages_describe());
    if (device->is_host)
        json_object_set_new(summary, "cpu", describe_cpu(&learner->devices));
    else
        json_object_set_new(summary, "gpu", gpu_stats_describe(&learner->gpu_stats, device));
    return summary;
}

bool summary_write(const Learner *learner, json_t *extras, Error *error)
{
    json_t *summary = describe_job(learner);
    json_object_update(summary, extras);
    Bytes text = {0};
    json_append(&text, summary, true);
    Path path = path_join(learner->settings->config->job.output, "summary.json");
    bool written = file_replace(path.text, text.data, text.size, error);
    bytes_free(&text);
    json_decref(summary);
    return written;
}
