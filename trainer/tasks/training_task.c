#include "trainer/tasks/training_task.h"

#include <string.h>

#define ADDRESS(name) &training_##name,
const TrainingTask *const TRAINING_TASKS[] = {ALL_TASKS(ADDRESS)};

const TrainingTask *training_task_of(const Config *config)
{
    const TrainingTask *task = TRAINING_TASKS[task_index(config)];
    return task->variant ? task->variant(config) : task;
}

const TrainingTask *training_task_of_model(const Model *model)
{
    const TrainingTask *task = training_task_of(model->config);
    return task->variant_for_model ? task->variant_for_model(model) : task;
}

const MetricName *training_task_metric(const TrainingTask *task, const char *key)
{
    for (const MetricName *name = task->metric_names; name->key; name++)
        if (!strcmp(name->key, key))
            return name;
    return NULL;
}

void training_task_append_metrics(Bytes *line, const TrainingTask *task, const Model *model,
                                  size_t output, const json_t *metrics)
{
    const MetricName *metric =
        task->output_metric_names ? task->output_metric_names(model, output) : task->metric_names;
    for (; metric->key; metric++) {
        if (!metric->title || !json_object_get(metrics, metric->key))
            continue;
        bytes_print(line, "%s ", metric->title);
        metric_append(line, metric_value(metrics, metric->key), metric->digits);
        bytes_print(line, "  ");
    }
}
