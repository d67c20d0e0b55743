#include "trainer/tasks/training_task.h"

#include "pipeline/base/memory.h"

#include <ctype.h>
#include <string.h>

enum { COMMENT_COLUMN = 36 };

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

/* The comment's text may come from the data, and must stay on its line. */
void guess_append_setting(Bytes *out, const char *key, const char *value, const char *comment)
{
    size_t start = out->size;
    config_append_quoted(out, key, true);
    bytes_print(out, " = ");
    config_append_quoted(out, value, false);
    if (comment)
        bytes_print(out, "%*s # ",
                    (int)(COMMENT_COLUMN - MINIMUM(out->size - start, COMMENT_COLUMN)), "");
    for (const char *at = comment; at && *at; at++)
        bytes_append(out, iscntrl((unsigned char)*at) ? " " : at, 1);
    bytes_print(out, "\n");
}
