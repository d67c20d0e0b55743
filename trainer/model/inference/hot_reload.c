#include "trainer/model/inference/hot_reload.h"

#include "pipeline/base/memory.h"
#include "trainer/model/io/delta.h"
#include "trainer/model/io/delta_chain.h"
#include "trainer/model/io/hf_shards.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

struct HotReload {
    char *path;
    LoadOptions loading;
    bool live;
    uint64_t pin;
    uint64_t last_handled;    /* the version of the newest base or delta that needs no more work */
    struct stat weights_file; /* if the model came from a single folder, and not from a chain */

    /* The polling thread changes these under the write lock, and may read them without it. */
    pthread_rwlock_t lock;
    LoadedModel *loaded;
    uint64_t generation;
    bool is_ready; /* whether scorers may use `loaded` */

    /* For hot_reload_status. */
    _Atomic bool has_model, is_updating;
    _Atomic uint64_t version, ids;
};

HotReload *hot_reload_create(const char *path, LoadOptions loading, bool live, uint64_t pin)
{
    HotReload *reload = memory_allocate(1, sizeof *reload);
    *reload = (HotReload){.path = string_copy(path), .loading = loading, .live = live, .pin = pin};
    for (size_t size = strlen(path); size > 1 && path[size - 1] == '/';)
        reload->path[--size] = '\0';
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&reload->lock, &attributes);
    return reload;
}

typedef struct CreateCall {
    const char *path;
    LoadOptions loading;
    HotReload *created;
} CreateCall;

static bool create(void *argument, Error *error)
{
    (void)error;
    CreateCall *call = argument;
    call->created = hot_reload_create(call->path, call->loading, true, 0);
    return true;
}

HotReload *hot_reload_try_create(const char *path, LoadOptions loading, Error *error)
{
    Resources resources = {0};
    CreateCall call = {path, loading, NULL};
    recovery_run(&resources, create, &call, error);
    resources_close(&resources);
    return call.created;
}

void hot_reload_destroy(HotReload *reload)
{
    if (!reload)
        return;
    loaded_close(reload->loaded);
    free(reload->path);
    free(reload);
}

static void begin_update(HotReload *reload)
{
    reload->is_updating = true;
    pthread_rwlock_wrlock(&reload->lock);
}

static void end_update(HotReload *reload)
{
    const LoadedModel *loaded = reload->is_ready ? reload->loaded : NULL;
    reload->version = loaded ? loaded->version : 0;
    reload->ids = loaded ? model_id_count(loaded->model) : 0;
    reload->has_model = loaded != NULL;
    pthread_rwlock_unlock(&reload->lock);
    reload->is_updating = false;
}

/* `version` is that of a base's folder, or 0. A final model that is published as a base does not
 * state that version itself. */
static bool load_and_replace(HotReload *reload, const char *folder, uint64_t version, Error *error)
{
    LoadedModel *old = reload->loaded, *loaded = loaded_open(folder, reload->loading, error);
    if (!loaded)
        return false;
    if (version)
        loaded->version = version;
    begin_update(reload);
    reload->loaded = loaded;
    reload->generation++;
    end_update(reload);
    loaded_close(old);
    return true;
}

static bool parent_is_loaded(const HotReload *reload, const json_t *metadata)
{
    const json_t *published = json_object_get(metadata, "published");
    return json_object_get(published, "parent") &&
           json_get_bits(published, "parent") == reload->loaded->checksum;
}

/* The steps that change the model have recovery points of their own, so that the lock is released
 * and the model keeps what its index has allocated. */
static bool commit_delta(HotReload *reload, Delta *delta, uint64_t version, uint64_t checksum,
                         Error *error)
{
    LoadedModel *loaded = reload->loaded;
    begin_update(reload);
    RunResult result = loaded_run(loaded, delta_add_keys, delta, error);
    if (result != RUN_SUCCEEDED) {
        delta_remove_added_keys(delta);
    } else {
        result = loaded_run(loaded, delta_write, delta, error);
        loaded->version = version;
        loaded->checksum = checksum;

        /* Only a GPU can fail here. A partly written model is discarded, and is loaded again by the
         * next poll. */
        if (result != RUN_SUCCEEDED) {
            reload->loaded = NULL;
            reload->is_ready = false;
        }
    }
    end_update(reload);
    if (!reload->loaded)
        loaded_close(loaded);
    if (result == RUN_INTERRUPTED)
        recovery_interrupt(error);
    return result == RUN_SUCCEEDED;
}

static bool apply_delta(HotReload *reload, const char *folder, uint64_t version, Error *error)
{
    LoadedModel *loaded = reload->loaded;
    ModelDir dir = {0};
    if (!model_dir_open(&dir, folder, false, error))
        return false;
    Delta *delta = NULL;
    if (parent_is_loaded(reload, dir.model))
        delta = delta_read(loaded->model, &dir, error);
    else
        error_set(error, "%s does not follow from version %" PRIu64, folder, loaded->version);
    bool applied = delta && commit_delta(reload, delta, version, dir.checksum, error);
    delta_free(delta);
    model_dir_close(&dir);
    return applied;
}

/* A base whose parent is loaded has the same weights as that parent. */
static bool is_redundant_base(const HotReload *reload, const char *folder)
{
    json_t *metadata = model_dir_read_json(folder, MODEL_JSON);
    bool is_redundant = parent_is_loaded(reload, metadata);
    json_decref(metadata);
    return is_redundant;
}

/* Takes the loaded model on to `link`, if that needs no base to be loaded. */
static bool advance_to(HotReload *reload, const char *folder, PublishedVersion link, Error *error)
{
    if (!reload->loaded)
        return false;
    Path path = delta_chain_path(folder, link);
    if (!link.is_base)
        return apply_delta(reload, path.text, link.version, error);
    return link.version != reload->pin && is_redundant_base(reload, path.text);
}

/* Loads the newest intact base at or after `*at`, and sets `*at` to its place in `links`. */
static bool jump_to_base(HotReload *reload, const char *folder, const PublishedVersion *links,
                         size_t count, size_t *at, Error *error)
{
    for (size_t i = count; i-- > *at;) {
        if (!links[i].is_base)
            continue;
        if (load_and_replace(reload, delta_chain_path(folder, links[i]).text, links[i].version,
                             error)) {
            *at = i;
            return true;
        }
    }
    return false;
}

static bool follow_chain(HotReload *reload, const char *folder, const PublishedVersion *links,
                         size_t count, Error *error)
{
    size_t at = 0;
    while (reload->loaded && at < count && links[at].version <= reload->last_handled)
        at++;

    /* This stays the reason for a failure, unless a later step gives a better one. */
    if (at < count)
        error_set(error, "%s has no base", folder);
    for (; at < count; at++) {
        if (!advance_to(reload, folder, links[at], error) &&
            !jump_to_base(reload, folder, links, count, &at, error))
            return error_prefix(error, "the chain of published models is broken");
        reload->last_handled = links[at].version;
    }
    return true;
}

static bool poll_chain(HotReload *reload, const char *folder, Error *error)
{
    PublishedVersion *links;
    size_t count;
    bool followed = delta_chain_list(folder, &links, &count, error);
    if (followed && reload->pin) {
        while (count && links[count - 1].version > reload->pin)
            count--;
        if (!count || links[count - 1].version != reload->pin)
            followed = error_usage(error, "%s has no version %" PRIu64, folder, reload->pin);
    }
    if (followed)
        followed = follow_chain(reload, folder, links, count, error);
    free(links);
    return followed;
}

static bool is_same_file(const struct stat *one, const struct stat *other)
{
    return one->st_ino == other->st_ino &&
           !memcmp(&one->st_mtim, &other->st_mtim, sizeof one->st_mtim);
}

static bool poll_model_dir(HotReload *reload, const char *folder, Error *error)
{
    struct stat weights_file;
    if (stat(hf_weights_path(folder).text, &weights_file) != 0)
        return true;
    if (reload->loaded && is_same_file(&weights_file, &reload->weights_file))
        return true;
    if (!load_and_replace(reload, folder, 0, error))
        return false;
    reload->weights_file = weights_file;
    reload->last_handled = 0;
    if (reload->pin && reload->pin != reload->loaded->version)
        return error_usage(error, "%s is version %" PRIu64 ", not %" PRIu64, folder,
                           reload->loaded->version, reload->pin);
    return true;
}

static bool holds_chain(const char *folder)
{
    PublishedVersion *links;
    size_t count;
    Error ignored;
    delta_chain_list(folder, &links, &count, &ignored);
    free(links);
    return count;
}

static bool poll_once(HotReload *reload, Error *error)
{
    const char *path = reload->path, *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    Path published = path_join(path, PUBLISHED_FOLDER);
    if (!strcmp(name, "model")) {
        char *job = slash ? string_slice(path, (size_t)(slash - path)) : string_copy(".");
        published = path_join(job, PUBLISHED_FOLDER);
        free(job);
    }
    if (reload->live && file_exists(published.text))
        return poll_chain(reload, published.text, error);
    if (file_exists(hf_weights_path(path).text))
        return poll_model_dir(reload, path, error);
    if (!strcmp(name, PUBLISHED_FOLDER) || holds_chain(path))
        return poll_chain(reload, path, error);
    return poll_model_dir(reload, path_join(path, "model").text, error);
}

/* A folder's listing can miss a version that is being added or pruned, so a failure is retried. */
static bool poll_with_retry(void *reload, Error *error)
{
    if (poll_once(reload, error))
        return true;
    return poll_once(reload, error);
}

bool hot_reload_poll(HotReload *reload, bool required, Error *error)
{
    if (reload->pin && reload->is_ready && reload->loaded->version == reload->pin)
        return true;
    Resources temporaries = {0};
    RunResult result = recovery_run(reload->loading.single_thread ? &temporaries : NULL,
                                    poll_with_retry, reload, error);
    resources_close(&temporaries);
    if (result != RUN_INTERRUPTED && reload->loaded && !reload->is_ready) {
        begin_update(reload);
        reload->is_ready = true;
        end_update(reload);
    }
    if (result != RUN_SUCCEEDED)
        return false;
    if (reload->loaded || !required)
        return true;
    if (file_exists(path_join(reload->path, "config.json").text)) {
        error_set(error, "%s has no %s", reload->path, MODEL_TENSORS);
        return error_hint(error, HF_WEIGHTS_HINT);
    }
    error_set(error, "%s %s", reload->path,
              file_exists(reload->path) ? "holds no model" : "does not exist");
    return error_hint(error, "A model is a job's model/ or published/ folder, or a checkpoint.");
}

LoadedModel *hot_reload_acquire(HotReload *reload, uint64_t *generation)
{
    pthread_rwlock_rdlock(&reload->lock);
    if (generation)
        *generation = reload->is_ready ? reload->generation : 0;
    return reload->is_ready ? reload->loaded : NULL;
}

void hot_reload_release(HotReload *reload)
{
    pthread_rwlock_unlock(&reload->lock);
}

ReloadStatus hot_reload_status(const HotReload *reload)
{
    return (ReloadStatus){reload->has_model, reload->is_updating, reload->version, reload->ids};
}
