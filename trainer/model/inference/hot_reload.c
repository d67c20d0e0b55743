#include "trainer/model/inference/hot_reload.h"

#include "pipeline/base/memory.h"
#include "trainer/model/io/delta_chain.h"
#include "trainer/model/io/load.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

struct HotReload {
    char *path;
    Loading loading;
    bool live;
    uint64_t pin;
    uint64_t passed;  /* the newest link that has been dealt with */
    struct stat file; /* of the weights, if they came from a lone bundle */

    pthread_rwlock_t lock;
    Loaded *loaded;
    uint64_t generation;
};

HotReload *hot_reload_create(const char *path, Loading loading, bool live, uint64_t pin)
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

void hot_reload_destroy(HotReload *reload)
{
    if (!reload)
        return;
    loaded_close(reload->loaded);
    free(reload->path);
    free(reload);
}

static void replace(HotReload *reload, Loaded *loaded)
{
    Loaded *old = reload->loaded;
    pthread_rwlock_wrlock(&reload->lock);
    reload->loaded = loaded;
    reload->generation++;
    pthread_rwlock_unlock(&reload->lock);
    loaded_close(old);
}

static bool load(HotReload *reload, const char *folder, Error *error)
{
    Loaded *loaded = loaded_open(folder, reload->loading, error);
    if (loaded)
        replace(reload, loaded);
    return loaded;
}

static bool follows_on(const HotReload *reload, const json_t *description)
{
    const json_t *published = json_object_get(description, "published");
    return json_object_get(published, "parent") &&
           json_get_bits(published, "parent") == reload->loaded->checksum;
}

static bool apply_delta(HotReload *reload, const char *folder, uint64_t version, Error *error)
{
    ModelDir dir = {0};
    bool applied = model_dir_open(&dir, folder, false, error) &&
                   (follows_on(reload, dir.model) ||
                    error_set(error, "%s does not follow from version %" PRIu64, folder,
                              reload->loaded->version)) &&
                   model_can_import(reload->loaded->model, &dir, error);
    if (applied) {
        pthread_rwlock_wrlock(&reload->lock);
        Loaded *loaded = reload->loaded;
        applied = model_import(loaded->model, &dir, error);
        loaded->version = version;
        loaded->checksum = dir.checksum;
        reload->loaded = applied ? loaded : NULL; /* half of a delta is no version at all */
        pthread_rwlock_unlock(&reload->lock);
        if (!applied)
            loaded_close(loaded);
    }
    model_dir_close(&dir);
    return applied;
}

/* Such a base adds nothing for one who has its parent. */
static bool is_stand_in(const HotReload *reload, const char *folder)
{
    json_t *description = model_dir_peek(folder, MODEL_JSON);
    bool stands_in = follows_on(reload, description);
    json_decref(description);
    return stands_in;
}

/* Loads the newest base from `*at` on that can be loaded, and leaves `*at` there. */
static bool jump_to_base(HotReload *reload, const char *folder, const Link *links, size_t count,
                         size_t *at, Error *error)
{
    for (size_t i = count; i-- > *at;)
        if (links[i].is_base && load(reload, delta_chain_path(folder, links[i]).text, error))
            return *at = i, true;
    return false;
}

static bool follow_chain(HotReload *reload, const char *folder, const Link *links, size_t count,
                         Error *error)
{
    size_t at = 0;
    while (reload->loaded && at < count && links[at].version <= reload->passed)
        at++;
    if (at < count && !reload->loaded)
        error_set(error, "%s has no base", folder);
    for (; at < count; reload->passed = links[at++].version) {
        Path path = delta_chain_path(folder, links[at]);
        bool is_pinned_base = links[at].is_base && links[at].version == reload->pin;
        bool stepped =
            reload->loaded && !is_pinned_base &&
            (links[at].is_base ? is_stand_in(reload, path.text)
                               : apply_delta(reload, path.text, links[at].version, error));
        if (!stepped && !jump_to_base(reload, folder, links, count, &at, error))
            return error_prefix(error, "the chain of published models is broken");
    }
    return true;
}

static bool poll_chain(HotReload *reload, const char *folder, Error *error)
{
    Link *links;
    size_t count;
    bool followed = delta_chain_list(folder, &links, &count, error);
    while (reload->pin && count && links[count - 1].version > reload->pin)
        count--;
    if (followed && reload->pin && (!count || links[count - 1].version != reload->pin))
        followed = error_usage(error, "%s has no version %" PRIu64, folder, reload->pin);
    followed = followed && follow_chain(reload, folder, links, count, error);
    free(links);
    return followed;
}

static bool poll_model_dir(HotReload *reload, const char *folder, Error *error)
{
    struct stat now, *then = &reload->file;
    if (stat(path_join(folder, MODEL_TENSORS).text, &now) != 0 ||
        (reload->loaded && now.st_ino == then->st_ino &&
         !memcmp(&now.st_mtim, &then->st_mtim, sizeof now.st_mtim)))
        return true;
    if (!load(reload, folder, error))
        return false;
    *then = now;
    reload->passed = 0;
    return !reload->pin || reload->pin == reload->loaded->version ||
           error_usage(error, "%s is version %" PRIu64 ", not %" PRIu64, folder,
                       reload->loaded->version, reload->pin);
}

static bool has_links(const char *folder)
{
    Link *links;
    size_t count;
    Error ignored;
    delta_chain_list(folder, &links, &count, &ignored);
    free(links);
    return count;
}

static bool poll_once(HotReload *reload, Error *error)
{
    const char *path = reload->path, *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    Path published = path_join(path, PUBLISHED_FOLDER), model = path_join(path, "model");
    if (!strcmp(name, "model")) {
        char *job = slash ? string_slice(path, (size_t)(slash - path)) : string_copy(".");
        published = path_join(job, PUBLISHED_FOLDER);
        free(job);
    }
    if (reload->live && file_exists(published.text))
        return poll_chain(reload, published.text, error);
    if (file_exists(path_join(path, MODEL_TENSORS).text))
        return poll_model_dir(reload, path, error);
    return !strcmp(name, PUBLISHED_FOLDER) || has_links(path)
               ? poll_chain(reload, path, error)
               : poll_model_dir(reload, model.text, error);
}

/* A listing can miss a link that is being added or pruned, so one failure proves nothing. */
bool hot_reload_poll(HotReload *reload, bool required, Error *error)
{
    if (reload->pin && reload->loaded && reload->loaded->version == reload->pin)
        return true;
    bool polled = false;
    for (int tries = 0; !polled && tries < 2; tries++)
        polled = poll_once(reload, error);
    if (!polled || reload->loaded || !required)
        return polled;
    error_set(error, "%s %s", reload->path,
              file_exists(reload->path) ? "holds no model" : "does not exist");
    return error_hint(error, "A model is a job's model/ or published/ folder, or a checkpoint.");
}

Loaded *hot_reload_acquire(HotReload *reload, uint64_t *generation)
{
    pthread_rwlock_rdlock(&reload->lock);
    if (generation)
        *generation = reload->generation;
    return reload->loaded;
}

void hot_reload_release(HotReload *reload)
{
    pthread_rwlock_unlock(&reload->lock);
}
