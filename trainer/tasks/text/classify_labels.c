#include "trainer/tasks/text/classify_labels.h"

#include "pipeline/base/log.h"
#include "trainer/model/text/model_config.h"
#include "trainer/tasks/text/classify_label_kinds.h"
#include "trainer/tasks/text/label_lists.h"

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
         keeps_head = outputs.count == classes->count && label_list_knows_all(&outputs, classes);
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
    const Strings *found = &draft->scan.labels;
    Strings *labels = &draft->labels;
    if (!label_list_start(draft, &task_classify, error))
        return false;
    for (size_t i = 0, count = labels->count ? 0 : found->count; i < count; i++)
        strings_add(labels, found->items[i]);
    if (labels->count > 1) {
        if (!check_problem(draft, error))
            return false;
        label_list_log(labels, "classes");
        review_classes(found);
        return true;
    }
    error_usage(error, "the training data have %s", labels->count ? "only one label" : "no labels");
    return error_hint(error,
                      "Is [fields] right about the label? model.labels can list the classes.");
}
