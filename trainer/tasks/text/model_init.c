#include "trainer/tasks/text/model_init.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/sources/hf_hub.h"
#include "readers/tokenizers/wordpiece.h"
#include "trainer/model/io/module_files.h"
#include "trainer/model/text/model_config.h"
#include "trainer/model/text/pretrained.h"
#include "trainer/model/text/text.h"

#include <stdlib.h>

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
    if (!find_folder(config->model.init, true, folder, error) ||
        !pretrained_open(dir, folder->text, error))
        return error_prefix(error, "model.init");
    if (!dir->files)
        return error_usage(error, "model.init: %s is not a model for texts", folder->text);
    if (config->model.config &&
        !hf_files_add(dir->files, "config.json", config->model.config, error))
        return error_prefix(error, "model.init");
    return true;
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
    json_decref(files);
    return NULL;
}

/* Reads model.init, model.config and model.tokenizer. Afterwards draft->files holds only the
 * tokenizer's files, if any, and draft->settings holds the config.json, if any. */
static bool take_given(ModelDraft *draft, Error *error)
{
    const __typeof__(draft->config->model) *model = &draft->config->model;
    ModelDir init = {0};
    Path folder;
    bool taken = true;
    if (model->init) {
        taken = model_init_open(draft->config, &init, &folder, error);
    } else {
        init.files = json_object();
        if (model->config)
            taken = hf_files_add(init.files, "config.json", model->config, error);
    }
    if (taken && (model->init || model->config)) {
        draft->settings = model_config_parse(init.files, error);
        if (!draft->settings)
            taken = error_prefix(error, "%s", model->init ? model->init : model->config);
    }
    draft->modules = module_files_take(init.files);
    if (taken) {
        draft->files = model->tokenizer ? model_init_read_tokenizer(model->tokenizer, error)
                                        : json_incref(init.files);
        if (!draft->files)
            taken = error_prefix(error, "model.tokenizer");
    }
    json_object_del(draft->files, "config.json");
    json_decref(module_files_take(draft->files));
    model_dir_close(&init);
    if (taken && (model->init || model->tokenizer) && !json_object_size(draft->files)) {
        error_usage(error, "%s has no tokenizer",
                    model->tokenizer ? model->tokenizer : model->init);
        return error_hint(error, "Set model.tokenizer to a folder that has one.");
    }
    return taken;
}

static bool describe_new(ModelDraft *draft, Error *error)
{
    size_t words[2];
    for (size_t side = 0; side < 2; side++) {
        Tokenizer *tokenizer = tokenizer_open(draft->files, side, error);
        if (!tokenizer)
            return error_prefix(error, "model.tokenizer");
        words[side] = tokenizer->spellings.count;
        tokenizer_close(tokenizer);
    }
    return (draft->settings = model_config_describe(draft->config, words));
}

/* bert is the default of model.type, so it goes with any model. ERNIE-Doc can start from any that
 * has BERT's layers. */
static bool check_type(const Config *config, const ModelConfig *shape, Error *error)
{
    const Family *wanted = model_config_family(config);
    if (wanted == shape->family || wanted == &family_bert)
        return true;
    if (wanted == FAMILY_ERNIE_DOC && !shape->family->build)
        return true;
    error_usage(error, "model.type is %s, and the model_type of %s is %s", config->model.type,
                config->model.config ? "model.config" : "model.init", shape->family->type);
    return error_hint(error, "Remove model.type.");
}

static bool finish_settings(ModelDraft *draft, Error *error)
{
    const Config *config = draft->config;
    const Task *task = task_of(config);
    const TextHead *head = task->variant;
    ModelConfig shape;
    if (!model_config_read(draft->settings, &shape, error))
        return false;
    if ((shape.family == FAMILY_TRANSLATOR) != head->has_decoder)
        return error_usage(error, "model.init is %s translator", head->has_decoder ? "not a" : "a");
    if (!check_type(config, &shape, error))
        return false;
    if (string_equals(config->model.type, "ernie_doc") && shape.family != FAMILY_ERNIE_DOC) {
        json_decref(draft->settings);
        draft->settings = model_config_add_memory(&shape, config);
        shape.family = FAMILY_ERNIE_DOC;
    }
    model_config_set_head(draft->settings, shape.family, task, &draft->labels);
    Bytes text = {0};
    json_append(&text, draft->settings, true);
    hf_files_set(draft->files, "config.json", text.data, text.size);
    bytes_free(&text);
    return true;
}

void model_init_learn_wordpiece(const ModelDraft *draft)
{
    static const char SETTINGS[] =
        "{\"do_lower_case\": true, \"tokenizer_class\": \"BertTokenizer\"}\n";
    Vocabulary words = data_scan_all_words(&draft->scan);
    Bytes text = {0};
    wordpiece_learn(&words, draft->config->model.vocabulary, &text);
    hf_files_set(draft->files, "vocab.txt", text.data, text.size);
    hf_files_set(draft->files, "tokenizer_config.json", SETTINGS, strlen(SETTINGS));
    vocabulary_free(&words);
    bytes_free(&text);
}

static bool complete(ModelDraft *draft, const ModelInit *init, Error *error)
{
    DataScan *scan = &draft->scan;
    if (!take_given(draft, error))
        return false;
    scan->scan_record = init->scan_record;
    scan->wants_words = !json_object_size(draft->files);
    scan->wants_labels = init->has_classes && !draft->config->model.labels;
    if ((scan->wants_words || scan->wants_labels) && !data_scan_run(scan, draft->config, error))
        return false;
    if (scan->wants_words)
        init->learn_tokenizer(draft);
    if (init->adjust && !init->adjust(draft, error))
        return false;
    if (!draft->settings && !describe_new(draft, error))
        return false;
    if (init->keeps_modules)
        json_object_update(draft->files, draft->modules);
    return finish_settings(draft, error);
}

json_t *model_init_files(const ModelInit *init, const Config *config, const ModelDir *resumed,
                         const char *folder, Error *error)
{
    if (resumed && !resumed->files) {
        error_set(error, "%s has no config.json", folder);
        return NULL;
    }
    if (resumed)
        return pretrained_check_size(resumed, folder, error) ? json_incref(resumed->files) : NULL;
    ModelDraft draft = {.config = config};
    json_t *files = complete(&draft, init, error) ? json_incref(draft.files) : NULL;
    json_decref(draft.files);
    json_decref(draft.modules);
    json_decref(draft.settings);
    data_scan_free(&draft.scan);
    strings_free(&draft.labels);
    return files;
}
