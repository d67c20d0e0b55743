#include "trainer/tasks/text/classify_labels.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "trainer/model/text/model_config.h"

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
        log_labels(labels);
        return true;
    }
    error_usage(error, "the training data have %s", labels->count ? "only one label" : "no labels");
    return error_hint(error,
                      "Is [fields] right about the label? model.labels can list the classes.");
}
