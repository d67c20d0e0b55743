#include "trainer/model/inference/hot_reload.h"

#include "pipeline/base/memory.h"
#include "trainer/model/io/delta_chain.h"
#include "trainer/model/io/load.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

struct Follower {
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

Follower *follower_create(const char *path, Loading loading, bool live, uint64_t pin)
{
    Follower *follower = memory_allocate(1, sizeof *follower);
    *follower = (Follower){.path = string_copy(path), .loading = loading, .live = live, .pin = pin};
    for (size_t size = strlen(path); size > 1 && path[size - 1] == '/';)
        follower->path[--size] = '\0';
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&follower->lock, &attributes);
    return follower;
}

void follower_destroy(Follower *follower)
{
    if (!follower)
        return;
    loaded_close(follower->loaded);
    free(follower->path);
    free(follower);
}

static void replace(Follower *follower, Loaded *loaded)
{
    Loaded *old = follower->loaded;
    pthread_rwlock_wrlock(&follower->lock);
    follower->loaded = loaded;
    follower->generation++;
    pthread_rwlock_unlock(&follower->lock);
    loaded_close(old);
}

static bool load(Follower *follower, const char *folder, Error *error)
{
    Loaded *loaded = loaded_open(folder, follower->loading, error);
    if (loaded)
        replace(follower, loaded);
    return loaded;
}

static bool follows_on(const Follower *follower, const json_t *description)
{
    const json_t *published = json_object_get(description, "published");
    return json_object_get(published, "parent") &&
           json_get_bits(published, "parent") == follower->loaded->checksum;
}

static bool apply_delta(Follower *follower, const char *folder, uint64_t version, Error *error)
{
    Bundle bundle = {0};
    bool applied = bundle_open(&bundle, folder, false, error) &&
                   (follows_on(follower, bundle.model) ||
                    error_set(error, "%s does not follow from version %" PRIu64, folder,
                              follower->loaded->version)) &&
                   model_can_import(follower->loaded->model, &bundle, error);
    if (applied) {
        pthread_rwlock_wrlock(&follower->lock);
        Loaded *loaded = follower->loaded;
        applied = model_import(loaded->model, &bundle, error);
        loaded->version = version;
        loaded->checksum = bundle.checksum;
        follower->loaded = applied ? loaded : NULL; /* half of a delta is no version at all */
        pthread_rwlock_unlock(&follower->lock);
        if (!applied)
            loaded_close(loaded);
    }
    bundle_close(&bundle);
    return applied;
}

/* Such a base adds nothing for one who has its parent. */
static bool is_stand_in(const Follower *follower, const char *folder)
{
    json_t *description = bundle_peek(folder, MODEL_JSON);
    bool stands_in = follows_on(follower, description);
    json_decref(description);
    return stands_in;
}

/* Loads the newest base from `*at` on that can be loaded, and leaves `*at` there. */
static bool jump_to_base(Follower *follower, const char *folder, const Link *links, size_t count,
                         size_t *at, Error *error)
{
    for (size_t i = count; i-- > *at;)
        if (links[i].is_base && load(follower, chain_path(folder, links[i]).text, error))
            return *at = i, true;
    return false;
}

static bool follow_chain(Follower *follower, const char *folder, const Link *links, size_t count,
                         Error *error)
{
    size_t at = 0;
    while (follower->loaded && at < count && links[at].version <= follower->passed)
        at++;
    if (at < count && !follower->loaded)
        error_set(error, "%s has no base", folder);
    for (; at < count; follower->passed = links[at++].version) {
        Path path = chain_path(folder, links[at]);
        bool is_pinned_base = links[at].is_base && links[at].version == follower->pin;
        bool stepped =
            follower->loaded && !is_pinned_base &&
            (links[at].is_base ? is_stand_in(follower, path.text)
                               : apply_delta(follower, path.text, links[at].version, error));
        if (!stepped && !jump_to_base(follower, folder, links, count, &at, error))
            return error_prefix(error, "the chain of published models is broken");
    }
    return true;
}

static bool poll_chain(Follower *follower, const char *folder, Error *error)
{
    Link *links;
    size_t count;
    bool followed = chain_list(folder, &links, &count, error);
    while (follower->pin && count && links[count - 1].version > follower->pin)
        count--;
    if (followed && follower->pin && (!count || links[count - 1].version != follower->pin))
        followed = error_usage(error, "%s has no version %" PRIu64, folder, follower->pin);
    followed = followed && follow_chain(follower, folder, links, count, error);
    free(links);
    return followed;
}

static bool poll_bundle(Follower *follower, const char *folder, Error *error)
{
    struct stat now, *then = &follower->file;
    if (stat(path_join(folder, MODEL_TENSORS).text, &now) != 0 ||
        (follower->loaded && now.st_ino == then->st_ino &&
         !memcmp(&now.st_mtim, &then->st_mtim, sizeof now.st_mtim)))
        return true;
    if (!load(follower, folder, error))
        return false;
    *then = now;
    follower->passed = 0;
    return !follower->pin || follower->pin == follower->loaded->version ||
           error_usage(error, "%s is version %" PRIu64 ", not %" PRIu64, folder,
                       follower->loaded->version, follower->pin);
}

static bool has_links(const char *folder)
{
    Link *links;
    size_t count;
    Error ignored;
    chain_list(folder, &links, &count, &ignored);
    free(links);
    return count;
}

static bool poll_once(Follower *follower, Error *error)
{
    const char *path = follower->path, *slash = strrchr(path, '/'),
               *name = slash ? slash + 1 : path;
    Path published = path_join(path, PUBLISHED_FOLDER), model = path_join(path, "model");
    if (!strcmp(name, "model")) {
        char *job = slash ? string_slice(path, (size_t)(slash - path)) : string_copy(".");
        published = path_join(job, PUBLISHED_FOLDER);
        free(job);
    }
    if (follower->live && file_exists(published.text))
        return poll_chain(follower, published.text, error);
    if (file_exists(path_join(path, MODEL_TENSORS).text))
        return poll_bundle(follower, path, error);
    return !strcmp(name, PUBLISHED_FOLDER) || has_links(path)
               ? poll_chain(follower, path, error)
               : poll_bundle(follower, model.text, error);
}

/* A listing can miss a link that is being added or pruned, so one failure proves nothing. */
bool follower_poll(Follower *follower, bool required, Error *error)
{
    if (follower->pin && follower->loaded && follower->loaded->version == follower->pin)
        return true;
    bool polled = false;
    for (int tries = 0; !polled && tries < 2; tries++)
        polled = poll_once(follower, error);
    if (!polled || follower->loaded || !required)
        return polled;
    error_set(error, "%s %s", follower->path,
              file_exists(follower->path) ? "holds no model" : "does not exist");
    return error_hint(error, "A model is a job's model/ or published/ folder, or a checkpoint.");
}

Loaded *follower_acquire(Follower *follower, uint64_t *generation)
{
    pthread_rwlock_rdlock(&follower->lock);
    if (generation)
        *generation = follower->generation;
    return follower->loaded;
}

void follower_release(Follower *follower)
{
    pthread_rwlock_unlock(&follower->lock);
}
