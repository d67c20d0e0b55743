#include "trainer/model/task.h"

#include "pipeline/base/memory.h"

#include <string.h>

#define ADDRESS(name) &task_##name,
const Task *const TASKS[] = {ALL_TASKS(ADDRESS) NULL};
enum { TASK_COUNT = COUNT_OF(TASKS) - 1 };

/* Resolving a config has checked that job.task is one of the table's names. */
size_t task_index(const Config *config)
{
    for (size_t i = 1; i < TASK_COUNT; i++)
        if (string_equals(config->job.task, TASKS[i]->name))
            return i;
    return 0;
}

const Task *task_of(const Config *config)
{
    return TASKS[task_index(config)];
}

bool task_resolve_config(Config *config, Error *error)
{
    if (!config_resolve(config, error))
        return false;
    const Task *task = task_of(config);
    config->nested_records = task->nested_records;
    config->reads_conll = false;
    for (size_t i = 0; task->formats && i < task->formats->count; i++)
        config->reads_conll |= string_equals(task->formats->options[i].name, "conll");
    return config_resolve_with(config, task->defaults, error);
}

void task_describe_keys(Bytes *out, bool markdown)
{
    TaskDefaults defaults[TASK_COUNT];
    for (size_t i = 0; i < TASK_COUNT; i++)
        defaults[i] = (TaskDefaults){TASKS[i]->name, TASKS[i]->defaults};
    config_describe(out, defaults, TASK_COUNT, markdown);
}

bool task_check_model_type(const Config *config, Error *error)
{
    const char *type = config->model.type;
    size_t size = strlen(type);
    for (const char *word = task_of(config)->model_types; *word; word = strchr(word, ' ') + 1)
        if (!strncmp(word, type, size) && word[size] == ' ')
            return true;
    return error_usage(error, "model.type = %s is not for job.task = %s", type, config->job.task);
}
