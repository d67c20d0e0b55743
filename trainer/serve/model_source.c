#include "trainer/serve/model_source.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "readers/store/object_stream.h"
#include "trainer/checkpoint/stored_chain.h"
#include "trainer/model/inference/loaded.h"
#include "trainer/model/io/hf_shards.h"
#include "trainer/model/io/model_dir.h"
#include "trainer/model/io/module_files.h"
#include "trainer/model/task.h"
#include "trainer/tasks/text/download.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COPY_STEP = 1 << 20, BASES_KEPT = 2 };

/* A model that cannot be used is refused before its weights are downloaded. */
static bool fetch_from_hub(ModelSource *source, const char *name, const Strings *overrides,
                           Error *error)
{
    HubModel model;
    bool has_weights;
    if (!download_settings(&model, name, "", &has_weights, error))
        return false;
    source->folder = model.folder;
    if (!has_weights && !loaded_check_foreign(model.folder.text, name, overrides, error))
        return false;
    return download_weights(&model, error);
}

bool model_source_open(ModelSource *source, const char *name, const Strings *overrides,
                       Error *error)
{
    *source = (ModelSource){0};
    if (hf_hub_is_name(name))
        return fetch_from_hub(source, name, overrides, error);
    if (!object_store_is_url(name)) {
        snprintf(source->folder.text, sizeof source->folder.text, "%s", name);
        return true;
    }
    if (!object_store_check_url(name, error))
        return false;
    source->folder = temporary_template();
    if (!mkdtemp(source->folder.text))
        return error_system(error, "cannot create %s", source->folder.text);
    source->url = stored_chain_prefix(name);
    return true;
}

void model_source_close(ModelSource *source)
{
    if (*source->url.text)
        path_remove(source->folder.text, &(Error){0});
}

static const char *name_of(const StoredObject *object)
{
    return strrchr(object->url, '/') + 1;
}

static bool has_name(const StoredObjects *objects, const char *folder, const char *name)
{
    return stored_objects_find(objects, path_join(folder, name).text);
}

static bool download(const StoredObject *object, const char *path, Patience patience, Error *error)
{
    Stream *stream = stream_of_object(object->url, object->status, patience, NULL, error);
    int descriptor = stream ? file_begin(path, error) : -1;
    char *bytes = memory_resize(NULL, COPY_STEP, 1);
    bool is_copied = descriptor >= 0;
    while (is_copied && !stream->ended) {
        uint64_t offset = stream->offset;
        ssize_t got = stream_read(stream, bytes, COPY_STEP, error);
        is_copied = got >= 0 && file_write_at(descriptor, path, bytes, (size_t)got, offset, error);
    }
    free(bytes);
    stream_close(stream);
    return file_end(descriptor, path, is_copied, error) ||
           error_prefix(error, "%s", name_of(object));
}

/* Of the folders within a model, only those of sentence-transformers' modules are copied. */
static bool download_module(const StoredObject *module, const char *to, Patience patience,
                            Error *error)
{
    if (!module_file_is_listed(path_join(name_of(module), "config.json").text))
        return true;
    Path folder = path_join(to, name_of(module));
    StoredObjects objects = {0};
    bool is_copied = folder_create(folder.text, error) &&
                     object_store_list(module->url, false, patience, &objects, error);
    for (const StoredObject *at = objects.items; is_copied && at < objects.items + objects.count;
         at++)
        if (!at->status.is_folder && *name_of(at) != '.')
            is_copied = download(at, path_join(folder.text, name_of(at)).text, patience, error);
    stored_objects_free(&objects);
    return is_copied;
}

/* Scoring has no use for a checkpoint's optimiser, or for that of any shard. */
static bool download_folder(const ModelSource *source, const StoredObjects *objects, const char *to,
                            Patience patience, Error *error)
{
    Path draft = path_join(source->folder.text, ".draft");
    bool is_copied = path_remove(draft.text, error) && folder_create(draft.text, error);
    for (const StoredObject *at = objects->items; is_copied && at < objects->items + objects->count;
         at++)
        if (at->status.is_folder)
            is_copied = download_module(at, draft.text, patience, error);
        else if (*name_of(at) != '.' && !strstr(name_of(at), STATE_TENSORS))
            is_copied = download(at, path_join(draft.text, name_of(at)).text, patience, error);
    return is_copied && path_remove(to, error) && file_move(draft.text, to, error);
}

/* An incomplete version is passed over. */
static bool copy_version(ModelSource *source, PublishedVersion link, Patience patience,
                         Error *error)
{
    Path url = delta_chain_path(source->url.text, link);
    StoredObjects objects = {0};
    bool is_done = object_store_list(url.text, false, patience, &objects, error);
    if (is_done && has_name(&objects, url.text, CHECKSUMS_JSON)) {
        is_done = download_folder(
            source, &objects, delta_chain_path(source->folder.text, link).text, patience, error);
        if (is_done)
            source->copied = link.version;
    }
    stored_objects_free(&objects);
    return is_done;
}

/* It starts at the newest complete base that it lacks, since that makes earlier versions needless.
 */
static bool copy_chain(ModelSource *source, const PublishedVersion *links, size_t count,
                       Patience patience, Error *error)
{
    size_t first = count;
    for (uint64_t before = source->copied; first && links[first - 1].version > before;) {
        first--;
        if (links[first].is_base && !copy_version(source, links[first], patience, error))
            return false;
        before = source->copied;
    }
    for (; source->copied && first < count; first++)
        if (!links[first].is_base && !copy_version(source, links[first], patience, error))
            return false;
    return delta_chain_prune(source->folder.text, BASES_KEPT, error);
}

static bool copy_single_model(ModelSource *source, const char *url, bool *exists, Patience patience,
                              Error *error)
{
    StoredObjects objects = {0};
    bool is_done = object_store_list(url, false, patience, &objects, error);
    uint64_t listing = 0;
    for (const StoredObject *at = objects.items; at < objects.items + objects.count; at++)
        listing = random_at(random_at(listing, at->status.size), (uint64_t)at->status.modified_at);
    *exists = has_name(&objects, url, MODEL_TENSORS) || has_name(&objects, url, HF_SHARD_INDEX);
    if (is_done && *exists && listing != source->single) {
        Path folder = path_join(source->folder.text, "model");
        is_done = download_folder(source, &objects, folder.text, patience, error);
        source->single = is_done ? listing : 0;
    }
    stored_objects_free(&objects);
    return is_done;
}

static bool copy_news(ModelSource *source, uint64_t pin, Patience patience, Error *error)
{
    const char *url = source->url.text;
    PublishedVersion *links;
    size_t count;
    bool is_done = stored_chain_list(url, patience, &links, &count, error), is_found = count;
    while (pin && count && links[count - 1].version > pin)
        count--;
    if (is_done && is_found && pin && (!count || links[count - 1].version != pin))
        is_done = error_usage(error, "it has no version %" PRIu64, pin);
    if (is_done && is_found)
        is_done = copy_chain(source, links, count, patience, error);
    free(links);
    if (is_done && !is_found)
        is_done = copy_single_model(source, url, &is_found, patience, error);
    if (is_done && !is_found)
        is_done =
            copy_single_model(source, path_join(url, "model").text, &is_found, patience, error);
    return is_done;
}

bool model_source_update(ModelSource *source, bool required, uint64_t pin, double seconds,
                         Error *error)
{
    if (!*source->url.text || (pin && source->copied == pin))
        return true;
    if (!copy_news(source, pin, (Patience){seconds, -1}, error))
        return error_prefix(error, "%s", source->url.text);
    if (required && !source->copied && !source->single)
        return error_set(error, "%s holds no model", source->url.text);
    return true;
}

bool model_source_fetch(ModelSource *source, const Strings *overrides, Error *error)
{
    static const char TIMEOUT[] = "job.store_timeout=";
    Config config = {0};
    bool is_fetched = true;
    for (size_t i = 0; is_fetched && i < overrides->count; i++)
        if (!strncmp(overrides->items[i], TIMEOUT, strlen(TIMEOUT)))
            is_fetched = config_override(&config, overrides->items[i], error);
    is_fetched = is_fetched && task_resolve_config(&config, error) &&
                 model_source_update(source, true, 0, config.job.store_timeout, error);
    config_free(&config);
    return is_fetched;
}
