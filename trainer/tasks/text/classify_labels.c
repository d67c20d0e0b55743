#include "trainer/tasks/text/classify_labels.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/text/classify.h"
#include "readers/text/classify_targets.h"
#include "trainer/model/text/classify_config.h"
#include "trainer/model/text/model_config.h"
#include "trainer/tasks/text/classify_label_kinds.h"
#include "trainer/tasks/text/classify_survey.h"
#include "trainer/tasks/text/label_lists.h"

#include <stdlib.h>
#include <string.h>

/* What is known of the head before the data are read. */
typedef struct Premises {
    Objective stated;    /* by model.objective or [fields]; or auto */
    Objective inherited; /* of the head of model.init; auto if it has none */
    Strings inherited_labels;
    Strings columns; /* the names of the label's columns, if there are several */
} Premises;

static void premises_free(Premises *premises)
{
    strings_free(&premises->inherited_labels);
    strings_free(&premises->columns);
}

static bool read_fields(const Config *config, Premises *premises, Error *error)
{
    Schema schema = {0};
    bool is_valid = classify_build_schema(&schema, config, error), has_target = false;
    for (const Field *field = schema.fields; is_valid && field < schema.fields + schema.count;
         field++) {
        has_target |= field->is_target;
        if ((field->roles & ROLE_LABEL) && classify_label_columns(&schema))
            strings_add(&premises->columns, field->name);
    }
    schema_free(&schema);
    Objective stated = config->model.objective;
    bool takes_columns = stated != OBJECTIVE_SINGLE_LABEL && stated != OBJECTIVE_RERANKER;
    if (is_valid && premises->columns.count && !takes_columns)
        return error_usage(error, "model.objective = %s takes one label, and [fields] has %zu",
                           CHOICE_NAME(OBJECTIVE_CHOICES, stated), premises->columns.count);
    if (is_valid && has_target && stated == OBJECTIVE_SINGLE_LABEL)
        return error_usage(error, "model.objective = single_label takes a label, and not a target");
    premises->stated = stated;
    if (!stated && has_target)
        premises->stated = OBJECTIVE_REGRESSION;
    else if (!stated && premises->columns.count)
        premises->stated = OBJECTIVE_MULTI_LABEL;
    return is_valid;
}

static bool premises_read(const ModelDraft *draft, Premises *premises, Error *error)
{
    if (model_config_has_head(draft->settings, &task_classify)) {
        premises->inherited = classify_config_objective(draft->settings);
        model_config_labels(draft->settings, &premises->inherited_labels);
    }
    return read_fields(draft->config, premises, error);
}

static bool gives_scores(Objective objective)
{
    return objective == OBJECTIVE_REGRESSION || objective == OBJECTIVE_RERANKER;
}

bool classify_prepare_scan(ModelDraft *draft, Error *error)
{
    Premises premises = {0};
    bool is_valid = premises_read(draft, &premises, error);
    if (gives_scores(premises.stated) || premises.columns.count)
        draft->scan.wants_labels = false;
    draft->scan.objective = premises.stated ? premises.stated : premises.inherited;
    premises_free(&premises);
    return is_valid;
}

static bool have_same_names(const Strings *labels, const Strings *others)
{
    return labels->count == others->count && label_list_knows_all(labels, others);
}

/* The objective of model.init holds if the data can be read as its labels. One output without a
 * problem_type is trained as CrossEncoder trains it, if the labels allow that. */
static Objective choose_objective(const ModelDraft *draft, const Premises *premises)
{
    const Strings *found = &draft->scan.labels, *inherited = &premises->inherited_labels;
    if (premises->stated)
        return premises->stated;
    if (draft->config->model.label_separator)
        return OBJECTIVE_MULTI_LABEL;
    if (draft->config->model.labels)
        return premises->inherited && have_same_names(inherited, &draft->labels)
                   ? premises->inherited
                   : OBJECTIVE_SINGLE_LABEL;
    Objective suggested = classes_suggest_objective(found, draft->scan.has_several_labels);
    if (premises->inherited == OBJECTIVE_MULTI_LABEL && label_list_knows_all(inherited, found))
        return OBJECTIVE_MULTI_LABEL;
    if (gives_scores(premises->inherited) && inherited->count > 1)
        return suggested == OBJECTIVE_MULTI_LABEL ? OBJECTIVE_REGRESSION : suggested;
    bool are_shares;
    if (!gives_scores(premises->inherited) || suggested == OBJECTIVE_MULTI_LABEL ||
        !classes_are_numbers(found, &are_shares))
        return suggested;
    bool is_regression =
        string_equals(json_get_string(draft->settings, "problem_type"), "regression");
    return are_shares && !is_regression ? OBJECTIVE_RERANKER : OBJECTIVE_REGRESSION;
}

static bool choose_separator(const ModelDraft *draft, TextCodec *head, Error *error)
{
    const char *given = draft->config->model.label_separator;
    if (given && head->objective != OBJECTIVE_MULTI_LABEL)
        return error_usage(error, "model.label_separator is only for multi-label jobs");
    if (string_equals(given, "space"))
        given = " ";
    if (given && (strlen(given) != 1 || (unsigned char)*given > 127))
        return error_usage(error,
                           "model.label_separator is one ASCII character, or the word space");
    if (given)
        head->label_separator = *given;
    else if (head->objective == OBJECTIVE_MULTI_LABEL && !draft->scan.has_several_labels)
        head->label_separator = classes_find_separator(&draft->scan.labels);
    return true;
}

static void copy_labels(Strings *to, const Strings *from)
{
    for (size_t i = 0; i < from->count; i++)
        strings_add(to, from->items[i]);
}

/* If the head of model.init has all the labels of the data, its labels and their order are kept. */
static void name_outputs(const Premises *premises, const Strings *found, Strings *labels)
{
    const Strings *inherited = &premises->inherited_labels;
    copy_labels(labels,
                inherited->count > 1 && label_list_knows_all(inherited, found) ? inherited : found);
}

/* Outputs that have no names keep those of model.init, if it has as many. */
static void number_outputs(const Premises *premises, size_t count, Strings *labels)
{
    if (premises->inherited_labels.count == count) {
        copy_labels(labels, &premises->inherited_labels);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        char *name = string_format("LABEL_%zu", i);
        strings_add(labels, name);
        free(name);
    }
}

static bool find_listed_labels(ModelDraft *draft, const Premises *premises, TextCodec *head,
                               Error *error)
{
    ListedLabels listed = {0};
    bool is_read = classify_survey_lists(draft->config, head, &listed, error);
    head->lists_labels = !listed.vector_size;
    if (listed.vector_size)
        number_outputs(premises, listed.vector_size, &draft->labels);
    else
        name_outputs(premises, &listed.labels, &draft->labels);
    strings_free(&listed.labels);
    if (!is_read || !listed.are_scores || head->objective != OBJECTIVE_MULTI_LABEL)
        return is_read;
    error_usage(error, "each record has a list of scores, and each value would become a label");
    return error_hint(error, "Set model.objective = regression, and name the scores in "
                             "model.labels, as in fluency,grammar.");
}

static bool find_labels(ModelDraft *draft, const Premises *premises, TextCodec *head, Error *error)
{
    Strings *labels = &draft->labels;
    bool inherits_vectors =
        premises->inherited == OBJECTIVE_REGRESSION && premises->inherited_labels.count > 1;
    if (draft->config->model.labels) {
        if (head->objective == OBJECTIVE_RERANKER && labels->count != 1)
            return error_usage(error, "model.labels: a reranker has one output");
        if (!label_list_knows_all(labels, &premises->columns))
            return error_usage(error, "model.labels lacks one of the labels of [fields]");
    } else if (premises->columns.count) {
        bool keeps_head = have_same_names(&premises->inherited_labels, &premises->columns);
        copy_labels(labels, keeps_head ? &premises->inherited_labels : &premises->columns);
    } else if (head->objective == OBJECTIVE_SINGLE_LABEL) {
        name_outputs(premises, &draft->scan.labels, labels);
    } else if (head->objective == OBJECTIVE_MULTI_LABEL ||
               (head->objective == OBJECTIVE_REGRESSION && inherits_vectors)) {
        return find_listed_labels(draft, premises, head, error);
    } else {
        number_outputs(premises, 1, labels);
    }
    return true;
}

static bool check_count(const TextCodec *head, Error *error)
{
    size_t count = head->labels.count;
    if (count > MOST_CLASSES) {
        error_usage(error, "the training data have more than %d different labels", MOST_CLASSES);
        return error_hint(error, "Is [fields] right about the label?");
    }
    if (count > (head->objective == OBJECTIVE_SINGLE_LABEL ? 1U : 0U))
        return true;
    error_usage(error, "the training data have %s", count ? "only one label" : "no labels");
    return error_hint(error,
                      "Is [fields] right about the label? model.labels can list the classes.");
}

static void log_head(const TextCodec *head)
{
    if (head->objective == OBJECTIVE_SINGLE_LABEL) {
        label_list_log(&head->labels, "classes");
        return;
    }
    log_info("the objective is %s", CHOICE_NAME(OBJECTIVE_CHOICES, head->objective));
    if (head->labels.count > 1)
        label_list_log(&head->labels, "outputs");
}

/* Warns if the classes that were found in the data seem to be something else. */
static void review_classes(const Config *config, const Strings *classes)
{
    const char *marker = classes_find_marker(classes);
    if (!config->model.objective)
        classes_warn_of_lists(classes);
    if (marker)
        log_warning("\"%s\" is trained as a class; if it means that a record has no label, set "
                    "data.unlabelled = skip",
                    marker);
}

static bool describe_head(ModelDraft *draft, const TextCodec *head, Error *error)
{
    double *balanced = NULL;
    bool is_counted = true;
    if (string_equals(draft->config->train.class_weights, "balanced") &&
        head->objective != OBJECTIVE_REGRESSION) {
        balanced = memory_allocate(head->labels.count, sizeof *balanced);
        is_counted = classify_survey_balance(draft->config, head, balanced, error);
    }
    if (is_counted)
        draft->head_settings = classify_config_describe(head, balanced, draft->settings);
    else if (error->kind == ERROR_USAGE)
        error_hint(error, "List the weights in train.class_weights, in place of balanced.");
    free(balanced);
    return is_counted;
}

static bool choose_head(ModelDraft *draft, const Premises *premises, Error *error)
{
    if (draft->config->model.labels && !label_list_start(draft, &task_classify, error))
        return false;
    TextCodec head = {.objective = choose_objective(draft, premises)};
    if (!choose_separator(draft, &head, error) || !find_labels(draft, premises, &head, error))
        return false;
    head.labels = draft->labels;
    if (!check_count(&head, error))
        return false;
    log_head(&head);
    if (head.objective == OBJECTIVE_SINGLE_LABEL)
        review_classes(draft->config, &draft->scan.labels);
    return describe_head(draft, &head, error);
}

bool classify_choose_head(ModelDraft *draft, Error *error)
{
    Premises premises = {0};
    bool is_chosen = premises_read(draft, &premises, error) && choose_head(draft, &premises, error);
    premises_free(&premises);
    return is_chosen;
}
