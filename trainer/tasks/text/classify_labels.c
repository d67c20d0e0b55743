#include "trainer/tasks/text/classify_labels.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "trainer/model/text/model_config.h"
#include "trainer/tasks/text/classify_label_kinds.h"

#include <string.h>

static bool read_label_map(const char *path, Strings *labels, Error *error)
{
    Bytes text = {0};
    json_t *map = NULL, *number;
    if (file_read(path, 1 << 24, &text, error))
        map = json_parse_object(path, text.data, text.size, error);
    const char *name;
    for (size_t i = 0; labels->count == i && i < json_object_size(map); i++)
        json_object_foreach (map, name, number)
            if (labels->count == i && json_is_integer(number) &&
                json_integer_value(number) == (json_int_t)i)
                strings_add(labels, name);
    bool read = map != NULL;
    if (read && labels->count != json_object_size(map))
        read = error_usage(error, "%s does not number its labels from 0 to %zu", path,
                           json_object_size(map) - 1);
    json_decref(map);
    bytes_free(&text);
    return read;
}

/* Whether every label found in the data is in `labels`. The data may give named classes by number
 * only if it has a number for each class. */
static bool knows_all(const Strings *labels, const Strings *found)
{
    for (size_t i = 0; i < found->count; i++) {
        int64_t class = label_find(labels, (Slice){found->items[i], strlen(found->items[i])});
        if (class < 0 || (found->count < labels->count &&
                          strcasecmp(found->items[i], labels->items[class]) != 0))
            return false;
    }
    return true;
}

static bool check_distinct(const Strings *labels, Error *error)
{
    for (size_t i = 0; i < labels->count; i++)
        for (size_t j = 0; j < i; j++)
            if (!strcmp(labels->items[i], labels->items[j]))
                return error_usage(error, "it has %s twice", labels->items[i]);
    return true;
}

static void log_labels(const Strings *labels)
{
    enum { MOST_SHOWN = 8 };
    Bytes list = {0};
    for (size_t i = 0; i < MINIMUM(labels->count, MOST_SHOWN); i++)
        bytes_print(&list, "%s%.40s", i ? ", " : "", labels->items[i]);
    log_info("%zu classes: %s%s", labels->count, list.data,
             labels->count > MOST_SHOWN ? ", ..." : "");
    bytes_free(&list);
}

/* Warns if the classes that were found in the data seem to be something else. */
static void review_classes(const Strings *classes)
{
    const char *list = classes_find_list(classes), *marker = classes_find_marker(classes);
    if (list)
        log_warning("the labels look like lists of tags, such as \"%.60s\", and each list becomes "
                    "a class of its own; multi-label training is not offered",
                    list);
    else if (classes_look_like_scores(classes))
        log_warning("the labels look like scores, and each of the %zu values becomes a class of "
                    "its own; regression is not offered",
                    classes->count);
    else if (marker)
        log_warning("\"%s\" is trained as a class; if it means that a record has no label, set "
                    "data.unlabelled = skip",
                    marker);
}

/* The encoder of any classifier may get a new head for classes. But a head that gives a score, or a
 * probability for each label, would be trained with the wrong loss. */
static bool check_problem(const ModelDraft *draft, Error *error)
{
    if (!model_config_has_head(draft->settings, &task_classify))
        return true;
    Problem problem = model_config_problem(draft->settings);
    if (problem != PROBLEM_MULTI_LABEL && problem != PROBLEM_REGRESSION)
        return true;
    const Strings *classes = &draft->labels;
    Strings outputs = {0};
    model_config_labels(draft->settings, &outputs);
    bool is_multi_label = problem == PROBLEM_MULTI_LABEL,
         keeps_head = outputs.count == classes->count && knows_all(&outputs, classes);
    strings_free(&outputs);
    bool has_same_problem =
        is_multi_label ? classes_find_list(classes) != NULL : classes_look_like_scores(classes);
    if (!keeps_head && !has_same_problem)
        return true;
    const char *name = is_multi_label ? "multi-label" : "regression";
    error_usage(error, "%s is a %s model, and %s training is not offered",
                draft->config->model.config ? "model.config" : "model.init", name, name);
    return error_hint(error, "To train it to give one class for each text, set model.config to a "
                             "copy of its config.json without problem_type and id2label.");
}

/* If the head of model.init has all the labels of the data, its labels and their order are
 * kept. */
bool classify_choose_labels(ModelDraft *draft, Error *error)
{
    const char *given = draft->config->model.labels;
    const Strings *found = &draft->scan.labels;
    Strings *labels = &draft->labels;
    bool is_list = given && strchr(given, ',');
    if (is_list)
        strings_split(labels, given, ',');
    if (given && !(is_list ? check_distinct(labels, error) : read_label_map(given, labels, error)))
        return error_prefix(error, "model.labels");
    if (!given && model_config_has_head(draft->settings, &task_classify))
        model_config_labels(draft->settings, labels);
    if (!knows_all(labels, found))
        strings_free(labels);
    for (size_t i = 0, count = labels->count ? 0 : found->count; i < count; i++)
        strings_add(labels, found->items[i]);
    if (labels->count > 1) {
        if (!check_problem(draft, error))
            return false;
        log_labels(labels);
        review_classes(found);
        return true;
    }
    error_usage(error, "the training data have %s", labels->count ? "only one label" : "no labels");
    return error_hint(error,
                      "Is [fields] right about the label? model.labels can list the classes.");
}
