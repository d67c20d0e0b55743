#include "trainer/tasks/text/label_lists.h"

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

bool label_list_knows_all(const Strings *labels, const Strings *found)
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

void label_list_log(const Strings *labels, const char *noun)
{
    enum { MOST_SHOWN = 8 };
    Bytes list = {0};
    for (size_t i = 0; i < MINIMUM(labels->count, MOST_SHOWN); i++)
        bytes_print(&list, "%s%.40s", i ? ", " : "", labels->items[i]);
    log_info("%zu %s: %s%s", labels->count, noun, list.data,
             labels->count > MOST_SHOWN ? ", ..." : "");
    bytes_free(&list);
}

bool label_list_start(ModelDraft *draft, const Task *task, Error *error)
{
    const char *given = draft->config->model.labels;
    Strings *labels = &draft->labels;
    bool is_list = given && strchr(given, ',');
    if (is_list)
        strings_split(labels, given, ',');
    if (given && !(is_list ? check_distinct(labels, error) : read_label_map(given, labels, error)))
        return error_prefix(error, "model.labels");
    if (!given && model_config_has_head(draft->settings, task))
        model_config_labels(draft->settings, labels);
    if (!label_list_knows_all(labels, &draft->scan.labels))
        strings_free(labels);
    return true;
}
