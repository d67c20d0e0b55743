#include "trainer/tasks/training_task.h"

#include <string.h>

#define ADDRESS(name) &training_##name,
const TrainingTask *const TRAINING_TASKS[] = {ALL_TASKS(ADDRESS)};

const TrainingTask *training_task_of(const Config *config)
{
    return TRAINING_TASKS[task_index(config)];
}

const MetricName *training_task_metric(const TrainingTask *task, const char *key)
{
    for (const MetricName *name = task->metric_names; name->key; name++)
        if (!strcmp(name->key, key))
            return name;
    return NULL;
}
