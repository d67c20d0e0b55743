#include "trainer/tasks/text/model_init.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/sources/hf_hub.h"
#include "trainer/model/text/model_config.h"
#include "trainer/model/text/pretrained.h"
#include "trainer/tasks/text/data_scan.h"

#include <stdlib.h>

typedef struct Draft {
    const Config *config;
    TextKind kind;
    json_t *files, *settings;
    DataScan scan;
    Strings labels;
} Draft;

static bool find_folder(const char *name, bool with_weights, Path *folder, Error *error)
{
    if (!hf_hub_resolve(name, with_weights, folder, error))
        return false;
    Path inner = path_join(folder->text, "model");
    if (file_exists(path_join(inner.text, MODEL_JSON).text))
        *folder = inner;
    return true;
}

bool model_init_open(const Config *config, ModelDir *dir, Path *folder, Error *error)
{
    return (find_folder(config->model.init, true, folder, error) &&
            pretrained_open(dir, folder->text, error) &&
            (dir->files || error_usage(error, "%s is not a model for texts", folder->text)) &&
            (!config->model.config ||
             hf_files_add(dir->files, "config.json", config->model.config, error))) ||
           error_prefix(error, "model.init");
}

json_t *model_init_read_tokenizer(const char *name, Error *error)
{
    Path folder;
    if (!find_folder(name, false, &folder, error))
        return NULL;
    if (file_exists(path_join(folder.text, ".").text))
        return hf_files_read(folder.text, error);
    json_t *files = json_object();
    const char *ending = strrchr(name, '.');
    if (hf_files_add(files, string_equals(ending, ".json") ? "tokenizer.json" : "vocab.txt", name,
                     error))
        return files;
    return json_decref(files), NULL;
}

/* Leaves the files with a tokenizer's alone, if there is one, and the settings set if any are
 * given. */
static bool take_given(Draft *draft, Error *error)
{
    const __typeof__(draft->config->model) *model = &draft->config->model;
    ModelDir init = {0};
    Path folder;
    bool taken = model->init ? model_init_open(draft->config, &init, &folder, error)
                             : (init.files = json_object()) &&
                                   (!model->config ||
                                    hf_files_add(init.files, "config.json", model->config, error));
    if (taken && (model->init || model->config))
        taken = (draft->settings = model_config_parse(init.files, error)) ||
                error_prefix(error, "%s", model->init ? model->init : model->config);
    if (taken &&
        !(draft->files = model->tokenizer ? model_init_read_tokenizer(model->tokenizer, error)
                                          : json_incref(init.files)))
        taken = error_prefix(error, "model.tokenizer");
    json_object_del(draft->files, "config.json");
    model_dir_close(&init);
    if (taken && (model->init || model->tokenizer) && !json_object_size(draft->files)) {
        error_usage(error, "%s has no tokenizer",
                    model->tokenizer ? model->tokenizer : model->init);
        return error_hint(error, "Set model.tokenizer to a folder that has one.");
    }
    return taken;
}

static bool read_label_map(const char *path, Strings *labels, Error *error)
{
    Bytes text = {0};
    json_t *map = file_read(path, 1 << 24, &text, error)
                      ? json_parse_object(path, text.data, text.size, error)
                      : NULL,
           *number;
    const char *name;
    for (size_t i = 0; labels->count == i && i < json_object_size(map); i++)
        json_object_foreach (map, name, number)
            if (labels->count == i && json_is_integer(number) &&
                json_integer_value(number) == (json_int_t)i)
                strings_add(labels, name);
    bool read = map && (labels->count == json_object_size(map) ||
                        error_usage(error, "%s does not number its labels from 0 to %zu", path,
                                    json_object_size(map) - 1));
    json_decref(map);
    bytes_free(&text);
    return read;
}

/* Numbers stand for named classes only if there is one for each. */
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

/* A head that knows all the labels of the data is kept, with its own order of them. */
static bool choose_labels(Draft *draft, Error *error)
{
    const char *given = draft->config->model.labels;
    const Strings *found = &draft->scan.labels;
    Strings *labels = &draft->labels;
    bool is_list = given && strchr(given, ',');
    if (is_list)
        strings_split(labels, given, ',');
    if (given && !(is_list ? check_distinct(labels, error) : read_label_map(given, labels, error)))
        return error_prefix(error, "model.labels");
    if (!given && string_equals(model_config_task(draft->settings), "classify"))
        model_config_labels(draft->settings, labels);
    if (!knows_all(labels, found))
        strings_free(labels);
    for (size_t i = 0, count = labels->count ? 0 : found->count; i < count; i++)
        strings_add(labels, found->items[i]);
    if (labels->count > 1)
        return log_labels(labels), true;
    error_usage(error, "the training data have %s", labels->count ? "only one label" : "no labels");
    return error_hint(error,
                      "Is [fields] right about the label? model.labels can list the classes.");
}

static bool describe_new(Draft *draft, Error *error)
{
    size_t words[2];
    for (size_t side = 0; side < 2; side++) {
        Tokenizer *tokenizer = tokenizer_open(draft->files, side, error);
        if (!tokenizer)
            return error_prefix(error, "model.tokenizer");
        words[side] = tokenizer->spellings.count;
        tokenizer_close(tokenizer);
    }
    if (draft->kind == TEXT_TRANSLATE && draft->config->model.tied &&
        json_object_get(draft->files, "target.dict"))
        return error_usage(error, "model.tied needs one dictionary, and model.tokenizer has two");
    return (draft->settings = model_config_describe(draft->config, words));
}

static bool finish_settings(Draft *draft, Error *error)
{
    const Config *config = draft->config;
    ModelConfig shape;
    if (!model_config_read(draft->settings, &shape, error))
        return false;
    if ((shape.family == FAMILY_TRANSLATOR) != (draft->kind == TEXT_TRANSLATE))
        return error_usage(error, "model.init is %s translator",
                           draft->kind == TEXT_TRANSLATE ? "not a" : "a");
    if (string_equals(config->model.type, "ernie_doc") && shape.family != FAMILY_ERNIE_DOC) {
        json_decref(draft->settings);
        draft->settings = model_config_add_memory(&shape, config);
        shape.family = FAMILY_ERNIE_DOC;
    }
    model_config_set_head(draft->settings, shape.family, draft->kind, &draft->labels);
    Bytes text = {0};
    json_append(&text, draft->settings, true);
    hf_files_set(draft->files, "config.json", text.data, text.size);
    bytes_free(&text);
    return true;
}

static bool draw(Draft *draft, Error *error)
{
    const Config *config = draft->config;
    DataScan *scan = &draft->scan;
    if (!take_given(draft, error))
        return false;
    scan->wants_words = !json_object_size(draft->files);
    scan->wants_labels = draft->kind == TEXT_CLASSIFY && !config->model.labels;
    if ((scan->wants_words || scan->wants_labels) && !data_scan_run(scan, config, error))
        return false;
    if (scan->wants_words)
        data_scan_add_tokenizer(scan, config, draft->files);
    return (draft->kind != TEXT_CLASSIFY || choose_labels(draft, error)) &&
           (draft->settings || describe_new(draft, error)) && finish_settings(draft, error);
}

json_t *model_init_files(const Config *config, Error *error)
{
    Draft draft = {config, text_kind_of(config), .files = NULL};
    json_t *files = draw(&draft, error) ? json_incref(draft.files) : NULL;
    json_decref(draft.files);
    json_decref(draft.settings);
    data_scan_free(&draft.scan);
    strings_free(&draft.labels);
    return files;
}
