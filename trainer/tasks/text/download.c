#include "trainer/tasks/text/download.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/model/io/hf_shards.h"
#include "trainer/model/io/model_dir.h"

#include <string.h>

enum { LARGEST_LIST = 1 << 20, MOST_MODULES = 16 };

static bool fetch_optional(HubModel *model, const char *const *files, Error *error)
{
    for (; *files; files++)
        if (!hf_hub_fetch(model, *files, false, error))
            return false;
    return true;
}

/* The lists of tokens are needed only where there is no tokenizer.json. */
static bool fetch_tokenizer(HubModel *model, Error *error)
{
    static const char *const FIRST[] = {"tokenizer_config.json", "special_tokens_map.json",
                                        "added_tokens.json", "tokenizer.json", NULL};
    static const char *const LISTS[] = {"vocab.txt", NULL};
    static const char *const PAIRS[] = {"merges.txt", "vocab.json", NULL};
    if (!fetch_optional(model, FIRST, error))
        return false;
    if (hf_hub_is_cached(model, "tokenizer.json"))
        return true;
    if (!fetch_optional(model, LISTS, error))
        return false;
    return hf_hub_is_cached(model, "vocab.txt") || fetch_optional(model, PAIRS, error);
}

/* Fetches one file from the folder of each module in modules.json whose type has this ending. A
 * list that cannot be parsed is reported when the model is read. */
static bool fetch_from_modules(HubModel *model, const char *ending, const char *file, Error *error)
{
    Bytes text = {0};
    json_t *modules = NULL;
    if (file_read(path_join(model->folder.text, "modules.json").text, LARGEST_LIST, &text,
                  &(Error){0}))
        modules = json_loadb(text.data, text.size, 0, NULL);
    bool is_fetched = true;
    for (size_t i = 0; is_fetched && i < MINIMUM(json_array_size(modules), MOST_MODULES); i++) {
        const json_t *module = json_array_get(modules, i);
        const char *folder = json_get_string(module, "path");
        if (*folder && strstr(json_get_string(module, "type"), ending))
            is_fetched = hf_hub_fetch(model, path_join(folder, file).text, false, error);
    }
    json_decref(modules);
    bytes_free(&text);
    return is_fetched;
}

static bool fetch_modules(HubModel *model, Error *error)
{
    static const char *const SETTINGS[] = {"sentence_bert_config.json",
                                           "config_sentence_transformers.json", NULL};
    if (!hf_hub_fetch(model, "modules.json", false, error))
        return false;
    if (!hf_hub_is_cached(model, "modules.json"))
        return true;
    return fetch_optional(model, SETTINGS, error) &&
           fetch_from_modules(model, "", "config.json", error);
}

/* Lists the files that hold the weights: one, or the shards that an index names. */
static bool list_weights(HubModel *model, Strings *files, Error *error)
{
    bool exists;
    if (!hf_hub_find(model, MODEL_TENSORS, &exists, error))
        return false;
    if (exists) {
        strings_add(files, MODEL_TENSORS);
        return true;
    }
    if (!hf_hub_fetch(model, HF_SHARD_INDEX, false, error))
        return false;
    if (hf_hub_is_cached(model, HF_SHARD_INDEX))
        return hf_shards_list(model->folder.text, files, error);
    hf_hub_refuse_missing(model, MODEL_TENSORS, error);
    if (!*model->offline)
        error_hint(error, HF_WEIGHTS_HINT " The hub may have a pull request that adds them: name "
                                          "it as in hf:OWNER/NAME@refs/pr/1.");
    return false;
}

static bool has_tokenizer(const HubModel *model)
{
    return hf_hub_is_cached(model, "tokenizer.json") || hf_hub_is_cached(model, "vocab.txt") ||
           hf_hub_is_cached(model, "vocab.json");
}

static bool find_weights(HubModel *model, bool *is_cached, Error *error)
{
    Strings files = {0};
    bool is_listed = list_weights(model, &files, error);
    *is_cached = is_listed;
    for (size_t i = 0; i < files.count; i++)
        *is_cached &= hf_hub_is_cached(model, files.items[i]);
    strings_free(&files);
    return is_listed;
}

/* A hub that fails is asked only once if the cache turns out to have all that is needed. */
bool download_settings(HubModel *model, const char *name, const char *commit, bool *has_weights,
                       Error *error)
{
    bool is_fetched = false;
    for (int insists = 0; insists < 2; insists++) {
        *error = (Error){0};
        is_fetched = hf_hub_open(model, name, commit, insists, error) &&
                     fetch_tokenizer(model, error) && fetch_modules(model, error) &&
                     (!has_weights || find_weights(model, has_weights, error));
        bool is_complete = is_fetched && has_tokenizer(model) && (!has_weights || *has_weights);
        if (is_complete || !model->gave_up_early)
            break;
    }
    if (is_fetched && *model->offline && !hf_offline_variable())
        log_once("warning: using the cache's copy of %s: %s", model->name, model->offline);
    if (is_fetched && *model->offline && !hf_hub_is_cached(model, "modules.json") &&
        !hf_hub_is_absent(model, "modules.json"))
        log_once("the cache does not say whether %s has a modules.json, so any pooling of its own "
                 "is unknown until it is used once online",
                 model->name);
    return is_fetched || error_prefix(error, "%s", name);
}

bool download_weights(HubModel *model, Error *error)
{
    Strings files = {0};
    bool is_fetched = list_weights(model, &files, error);
    for (size_t i = 0; is_fetched && i < files.count; i++)
        is_fetched = hf_hub_fetch(model, files.items[i], true, error);
    strings_free(&files);
    if (is_fetched && fetch_from_modules(model, ".Dense", MODEL_TENSORS, error))
        return true;
    return error_prefix(error, "hf:%s@%s", model->name, model->revision);
}
