#include "trainer/tasks/text/classify_labels.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "readers/tokenizers/vocabulary.h"
#include "trainer/model/text/model_config.h"

#include <stdlib.h>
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

/* Whether it is a decimal number. The mark may be a point or a comma. */
static bool is_decimal(const char *text, bool *has_fraction)
{
    static const char DIGITS[] = "0123456789";
    text += *text == '-' || *text == '+';
    size_t whole = strspn(text, DIGITS), fraction = 0;
    text += whole;
    if (*text == '.' || *text == ',') {
        fraction = strspn(text + 1, DIGITS);
        text += 1 + fraction;
    }
    if (*text == 'e' || *text == 'E')
        text += 1 + strspn(text + 1, "+-0123456789");
    *has_fraction |= fraction > 0;
    return whole + fraction > 0 && !*text;
}

/* A scale of half stars has ten classes. Whole numbers may be the ids of any number of classes. */
static bool look_like_scores(const Strings *classes)
{
    enum { LONGEST_SCALE = 11 };
    size_t numbers = 0;
    bool has_fraction = false;
    for (size_t i = 0; i < classes->count; i++)
        numbers += is_decimal(classes->items[i], &has_fraction);
    return has_fraction && numbers > LONGEST_SCALE && 10 * numbers >= 9 * classes->count;
}

/* Where a part of a class's name has been seen. */
enum { SEEN_ALONE = 1, SEEN_FIRST = 2, SEEN_LATER = 4 };

/* Without the brackets and quotes of a list as Python prints it. */
static void split_class(const char *class, char separator, Strings *parts)
{
    static const char WRAPPING[] = " []{}'\"";
    for (Slice rest = {class, strlen(class)}; rest.size;) {
        Slice part = slice_take(&rest, separator);
        while (part.size && strchr(WRAPPING, *part.text))
            part = (Slice){part.text + 1, part.size - 1};
        while (part.size && strchr(WRAPPING, part.text[part.size - 1]))
            part.size--;
        if (part.size)
            strings_add_slice(parts, part.text, part.size);
    }
}

static void note_parts(Vocabulary *seen, const Strings *parts)
{
    for (size_t i = 0; i < parts->count; i++) {
        uint32_t *places = vocabulary_add(seen, (Slice){parts->items[i], strlen(parts->items[i])});
        uint32_t place = i ? SEEN_LATER : SEEN_FIRST;
        *places = (*places == NO_TOKEN ? 0 : *places) | (parts->count == 1 ? SEEN_ALONE : place);
    }
}

/* A tag is a class by itself too, or moves about within the lists. The words of names move about as
 * well, so between spaces and the like only the first counts. */
static bool are_tags(const Vocabulary *seen, const Strings *parts, bool is_list_mark)
{
    for (size_t i = 0; i < parts->count; i++) {
        uint32_t places = vocabulary_find_string(seen, parts->items[i]);
        if (!(places & SEEN_ALONE) && !(is_list_mark && places == (SEEN_FIRST | SEEN_LATER)))
            return false;
    }
    return true;
}

/* Returns a class that is a list of tags, if most classes with this separator are; or NULL. */
static const char *find_list_with(const Strings *classes, char separator)
{
    bool is_list_mark = strchr(",;|", separator);
    Vocabulary seen = {0};
    Strings *parts = memory_allocate(classes->count, sizeof *parts);
    for (size_t i = 0; i < classes->count; i++) {
        split_class(classes->items[i], separator, &parts[i]);
        note_parts(&seen, &parts[i]);
    }
    const char *example = NULL;
    size_t compound = 0, lists = 0;
    for (size_t i = 0; i < classes->count; i++) {
        compound += parts[i].count > 1;
        if (parts[i].count > 1 && are_tags(&seen, &parts[i], is_list_mark) && !lists++)
            example = classes->items[i];
        strings_free(&parts[i]);
    }
    free(parts);
    vocabulary_free(&seen);
    return 2 * lists > compound && lists >= (is_list_mark ? 1U : 3U) ? example : NULL;
}

static const char *find_list(const Strings *classes)
{
    const char *list = NULL;
    for (const char *separator = ",;| +/"; !list && *separator; separator++)
        list = find_list_with(classes, *separator);
    return list;
}

/* Returns a class that seems to stand for a missing label, or NULL. -1 is a true class on a scale
 * that has other negative numbers, or that ends at 1. A sign is one beside other signs. */
static const char *find_marker(const Strings *classes)
{
    size_t others = 0, binary = 0;
    bool has_negatives = false, has_signs = false;
    for (size_t i = 0; i < classes->count; i++) {
        const char *class = classes->items[i];
        if (label_is_marker((Slice){class, strlen(class)}))
            continue;
        others++;
        binary += !strcmp(class, "0") || !strcmp(class, "1") || !strcmp(class, "+1");
        has_negatives |= *class == '-';
        has_signs |= !class[strspn(class, "+-=<>.,;:!?*/")];
    }
    for (size_t i = 0; others > 1 && i < classes->count; i++) {
        const char *class = classes->items[i];
        bool is_number = *class == '-' && class[1], is_sign = !class[1];
        bool is_on_scale = has_negatives || (binary == others && !strcmp(class, "-1"));
        if (label_is_marker((Slice){class, strlen(class)}) && !(is_number && is_on_scale) &&
            !(is_sign && has_signs))
            return class;
    }
    return NULL;
}

/* Warns if the classes that were found in the data seem to be something else. */
static void review_classes(const Strings *classes)
{
    const char *list = find_list(classes), *marker = find_marker(classes);
    if (list)
        log_warning("the labels look like lists of tags, such as \"%.60s\", and each list becomes "
                    "a class of its own; multi-label training is not offered",
                    list);
    else if (look_like_scores(classes))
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
    bool has_same_problem = is_multi_label ? find_list(classes) != NULL : look_like_scores(classes);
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
