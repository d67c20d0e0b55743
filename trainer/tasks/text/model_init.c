#include "trainer/tasks/text/model_init.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/tokenizers/stated_settings.h"
#include "readers/tokenizers/wordpiece.h"
#include "trainer/model/io/module_files.h"
#include "trainer/model/text/foreign.h"
#include "trainer/model/text/model_config.h"
#include "trainer/model/text/pretrained.h"
#include "trainer/model/text/text.h"
#include "trainer/tasks/text/download.h"

#include <stdio.h>
#include <stdlib.h>

/* In a job's config.json: the commit of the hub's model that it started from. Every process of the
 * job loads that commit, even if the branch has moved meanwhile. */
static const char COMMIT_KEY[] = "pipeline_init_commit";

/* Of a model on the hub, this fetches only the small files. */
static bool find_folder(const char *name, const char *commit, bool needs_weights, HubModel *found,
                        Error *error)
{
    if (hf_hub_is_name(name))
        return download_settings(found, name, commit, needs_weights ? &(bool){0} : NULL, error);
    *found = (HubModel){.folder = path_join(name, "model")};
    if (!file_exists(path_join(found->folder.text, MODEL_JSON).text))
        snprintf(found->folder.text, sizeof found->folder.text, "%s", name);
    return true;
}

static bool open_folder(const Config *config, const Path *folder, ModelDir *dir, Error *error)
{
    if (!pretrained_open(dir, folder->text, error))
        return error_prefix(error, "model.init");
    if (!dir->files)
        return error_usage(error, "model.init: %s is not a model for texts", folder->text);
    if (config->model.config &&
        !hf_files_add(dir->files, "config.json", config->model.config, error))
        return error_prefix(error, "model.init");
    return true;
}

bool model_init_open(const Config *config, const json_t *files, ModelDir *dir, Path *folder,
                     Error *error)
{
    json_t *settings = model_config_parse(files, error);
    HubModel found;
    bool is_found =
        settings &&
        find_folder(config->model.init, json_get_string(settings, COMMIT_KEY), true, &found, error);
    json_decref(settings);
    if (!is_found || (*found.commit && !download_weights(&found, error)))
        return error_prefix(error, "model.init");
    *folder = found.folder;
    return open_folder(config, folder, dir, error);
}

json_t *model_init_read_tokenizer(const char *name, Error *error)
{
    HubModel found;
    if (!find_folder(name, "", false, &found, error))
        return NULL;
    if (file_exists(path_join(found.folder.text, ".").text)) {
        json_t *files = hf_files_read(found.folder.text, error);
        if (files && file_exists(path_join(found.folder.text, MODEL_JSON).text))
            tokenizer_state_first_rules(files);
        return files;
    }
    json_t *files = json_object();
    const char *ending = strrchr(name, '.');
    if (hf_files_add(files, string_equals(ending, ".json") ? "tokenizer.json" : "vocab.txt", name,
                     error))
        return files;
    json_decref(files);
    return NULL;
}

static bool has_vocabulary(const json_t *files)
{
    return json_object_get(files, "tokenizer.json") || json_object_get(files, "vocab.txt") ||
           json_object_get(files, "merges.txt") || json_object_get(files, "source.dict");
}

static bool open_init(ModelDraft *draft, ModelDir *init, Error *error)
{
    HubModel found;
    if (!find_folder(draft->config->model.init, "", true, &found, error))
        return error_prefix(error, "model.init");
    memcpy(draft->commit, found.commit, sizeof draft->commit);
    return open_folder(draft->config, &found.folder, init, error);
}

/* Reads model.init, model.config and model.tokenizer. Afterwards draft->files holds only the
 * tokenizer's files, if any, and draft->settings holds the config.json, if any. */
static bool take_given(ModelDraft *draft, Error *error)
{
    const __typeof__(draft->config->model) *model = &draft->config->model;
    ModelDir init = {0};
    bool taken = true;
    if (model->init) {
        taken = open_init(draft, &init, error);
    } else {
        init.files = json_object();
        if (model->config)
            taken = hf_files_add(init.files, "config.json", model->config, error);
    }
    if (taken && (model->init || model->config)) {
        draft->settings = model_config_parse(init.files, error);
        bool is_foreign = !init.model || model->config;
        if (!draft->settings || (is_foreign && !foreign_check_settings(draft->settings, error)))
            taken = error_prefix(error, "%s", model->config ? model->config : model->init);
    }
    draft->modules = module_files_take(init.files);
    if (taken) {
        draft->files = model->tokenizer ? model_init_read_tokenizer(model->tokenizer, error)
                                        : json_incref(init.files);
        if (!draft->files)
            taken = error_prefix(error, "model.tokenizer");
    }
    if (taken && has_vocabulary(draft->files) && !tokenizer_state_class(draft->files, error))
        taken = error_prefix(error, "%s", model->tokenizer ? model->tokenizer : model->init);
    json_object_del(draft->files, "config.json");
    json_decref(module_files_take(draft->files));
    model_dir_close(&init);
    if (taken && (model->init || model->tokenizer) && !has_vocabulary(draft->files)) {
        error_usage(error, "%s has no tokenizer: no tokenizer.json, vocab.txt or merges.txt",
                    model->tokenizer ? model->tokenizer : model->init);
        return error_hint(error, "Set model.tokenizer to a folder that has one. A SentencePiece "
                                 ".model file is not read.");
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
    if (shape.family == &family_modernbert && !json_object_get(draft->files, "tokenizer.json"))
        log_warning("the tokenizer has no tokenizer.json, so transformers' AutoTokenizer will not "
                    "load it beside a ModernBERT");
    model_config_set_head(draft->settings, shape.family, task, &draft->labels);
    json_object_update(draft->settings, draft->head_settings);
    json_object_del(draft->settings, COMMIT_KEY);
    if (*draft->commit)
        json_object_set_new(draft->settings, COMMIT_KEY, json_string(draft->commit));
    size_t positions =
        shape.family == FAMILY_ERNIE_DOC ? 0 : shape.positions - shape.first_position;
    if (!tokenizer_state_length(draft->files, config->data.max_seq_len, positions, error))
        return false;
    hf_files_set_json(draft->files, "config.json", draft->settings, true);
    return true;
}

/* transformers reads a ModernBERT's tokenizer only from tokenizer.json, whatever class is named. */
static void add_tokenizer_json(json_t *files, Slice vocabulary)
{
    static const char SETTINGS[] =
        "{\"tokenizer_class\": \"PreTrainedTokenizerFast\", \"pad_token\": \"[PAD]\", "
        "\"unk_token\": \"[UNK]\", \"cls_token\": \"[CLS]\", \"sep_token\": \"[SEP]\", "
        "\"mask_token\": \"[MASK]\"}\n";
    json_t *tokenizer = wordpiece_describe_learned(vocabulary);
    hf_files_set_json(files, "tokenizer.json", tokenizer, false);
    hf_files_set(files, "tokenizer_config.json", SETTINGS, strlen(SETTINGS));
    json_decref(tokenizer);
}

void model_init_learn_wordpiece(const ModelDraft *draft)
{
    static const char SETTINGS[] =
        "{\"do_lower_case\": true, \"tokenizer_class\": \"BertTokenizer\"}\n";
    Vocabulary words = data_scan_all_words(&draft->scan);
    Bytes text = {0};
    wordpiece_learn(&words, draft->config->model.vocabulary, &text);
    const char *type = draft->settings ? json_get_string(draft->settings, "model_type")
                                       : draft->config->model.type;
    if (string_equals(type, family_modernbert.type)) {
        add_tokenizer_json(draft->files, (Slice){text.data, text.size});
    } else {
        hf_files_set(draft->files, "vocab.txt", text.data, text.size);
        hf_files_set(draft->files, "tokenizer_config.json", SETTINGS, strlen(SETTINGS));
    }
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
    if (init->prepare && !init->prepare(draft, error))
        return false;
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
    if (resumed) {
        bool is_valid = pretrained_check_size(resumed, folder, error) &&
                        tokenizer_state_length(resumed->files, config->data.max_seq_len, 0, error);
        return is_valid ? json_incref(resumed->files) : NULL;
    }
    ModelDraft draft = {.config = config};
    json_t *files = complete(&draft, init, error) ? json_incref(draft.files) : NULL;
    json_decref(draft.files);
    json_decref(draft.modules);
    json_decref(draft.settings);
    json_decref(draft.head_settings);
    data_scan_free(&draft.scan);
    strings_free(&draft.labels);
    return files;
}
