#include "trainer/loop/best_metric.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

/* A task's metric may be a loss or an error. */
static bool is_lower_better(const char *key)
{
    return string_equals(key, "loss") || string_equals(key, "rmse") || string_equals(key, "mae");
}

static const char *chosen_name(const JobSettings *settings)
{
    return settings->task->keeps_best ? settings->config->train.best_metric : NULL;
}

const char *best_metric_name(const JobSettings *settings)
{
    return chosen_name(settings) ? chosen_name(settings) : settings->task->best_metric;
}

/* For a name such as f1:abuse, returns f1 and sets the class. Otherwise returns NULL. */
static const char *split_class_score(const char *name, const char **class)
{
    static const char *const SCORES[] = {"precision", "recall", "f1"};
    for (size_t i = 0; i < sizeof SCORES / sizeof *SCORES; i++) {
        size_t size = strlen(SCORES[i]);
        if (!strncmp(name, SCORES[i], size) && name[size] == ':') {
            *class = name + size + 1;
            return SCORES[i];
        }
    }
    return NULL;
}

/* The class of a label such as B-person may be its entity type. */
static bool has_class(const Strings *labels, const char *class)
{
    for (size_t i = 0; labels && i < labels->count; i++) {
        const char *label = labels->items[i];
        if (!strcmp(label, class) || (*label && label[1] == '-' && !strcmp(label + 2, class)))
            return true;
    }
    return false;
}

bool best_metric_check(const JobSettings *settings, const Model *model, Error *error)
{
    const TrainingTask *task = settings->task;
    const char *name = chosen_name(settings), *class;
    if (!name || training_task_metric(task, name))
        return true;
    const Strings *labels = model->codec ? model->codec->labels : NULL;
    bool has_classes = training_task_metric(task, "macro_f1") && labels && labels->count;
    if (has_classes && split_class_score(name, &class)) {
        if (has_class(labels, class))
            return true;
        return error_usage(error, "train.best_metric: the model has no class %.80s", class);
    }
    Bytes keys = {0};
    for (const MetricName *metric = task->metric_names; metric->key; metric++)
        bytes_print(&keys, "%s%s", keys.size ? ", " : "", metric->key);
    error_usage(error, "train.best_metric: this job has no metric %.80s", name);
    error_hint(error, "It has %s%s.", keys.data,
               has_classes ? ", precision:CLASS, recall:CLASS and f1:CLASS" : "");
    bytes_free(&keys);
    return false;
}

double best_metric_merit(const JobSettings *settings, const json_t *results)
{
    const char *name = best_metric_name(settings), *class, *score = split_class_score(name, &class);
    const char *other = settings->task->other_best_metric;
    if (other && !chosen_name(settings) && !json_object_get(results, name))
        name = other;
    if (!score)
        return metric_value(results, name) * (is_lower_better(name) ? -1 : 1);
    const json_t *classes = json_object_get(results, "classes"),
                 *scores = json_object_get(classes, class);
    if (classes && !scores) /* the class neither occurs nor is predicted */
        return 0;
    return metric_value(scores, score);
}

uint64_t best_metric_hash(const JobSettings *settings)
{
    const char *name = best_metric_name(settings);
    return string_equals(name, settings->task->best_metric) ? 0 : XXH3_64bits(name, strlen(name));
}
