#include "readers/sources/hf_hub.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { COMMIT_DIGITS = 40, ANNOUNCED_FROM = 20 * 1000 * 1000 };

static const char PREFIX[] = "hf:", CONFIG[] = "config.json";

bool hf_hub_is_name(const char *name)
{
    return !strncmp(name, PREFIX, strlen(PREFIX)) && !file_exists(name);
}

/* Whether the text is safe as a path within the cache, and as a part of a URL. */
static bool is_plain_path(const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        bool starts_part = !i || text[i - 1] == '/';
        if (!isalnum((unsigned char)text[i]) && !strchr(starts_part ? "_" : "-_./", text[i]))
            return false;
    }
    return size && size < LONGEST_HUB_NAME && text[size - 1] != '/';
}

static bool is_commit(const char *revision)
{
    return strlen(revision) == COMMIT_DIGITS &&
           strspn(revision, "0123456789abcdef") == COMMIT_DIGITS;
}

static Path url_of(const HubModel *model, const char *revision, const char *file)
{
    Bytes url = {0};
    bytes_print(&url, "%s", hf_endpoint());
    while (url.size && url.data[url.size - 1] == '/')
        url.size--;
    bytes_print(&url, "/%s/resolve/", model->name);
    for (; *revision; revision++)
        bytes_append(&url, *revision == '/' ? "%2F" : revision, *revision == '/' ? 3 : 1);
    Path whole = path_join(url.data, file);
    bytes_free(&url);
    return whole;
}

static Path entry_of(const HubModel *model, const char *kind, const char *key)
{
    return path_join(path_join(model->repository.text, kind).text, key);
}

static Path absence_of(const HubModel *model, const char *file)
{
    return path_join(entry_of(model, ".no_exist", model->commit).text, file);
}

bool hf_hub_is_cached(const HubModel *model, const char *file)
{
    return *model->commit && file_exists(path_join(model->folder.text, file).text);
}

bool hf_hub_is_absent(const HubModel *model, const char *file)
{
    return *model->commit && file_exists(absence_of(model, file).text);
}

static void set_commit(HubModel *model, const char *commit)
{
    hf_copy_tag(model->commit, commit);
    model->folder = entry_of(model, "snapshots", model->commit);
}

static bool create_parent(const char *path, Error *error)
{
    return folder_create(path_parent(path).text, error);
}

/* Containers that share a cache may have the same process id. */
static Path temporary_in(const HubModel *model)
{
    uint64_t suffix;
    if (getentropy(&suffix, sizeof suffix) != 0)
        suffix = (uint64_t)getpid();
    char name[32];
    snprintf(name, sizeof name, "%016" PRIx64 ".incomplete", suffix);
    return entry_of(model, "blobs", name);
}

/* Waits until no other process downloads this blob. Without a lock, as on a file system that has
 * none, the only harm is a second download. So `lock` may be -1 on success. */
static bool lock_blob(const HubModel *model, const char *tag, int *lock, Error *error)
{
    char name[LONGEST_HUB_TAG + 8];
    snprintf(name, sizeof name, "%s.lock", tag);
    folder_create(model->locks.text, &(Error){0});
    *lock = open(path_join(model->locks.text, name).text, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    while (*lock >= 0 && flock(*lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        log_once("waiting for another process that downloads %s", model->name);
        if (!hf_sleep(0.05, error))
            return false;
    }
    return true;
}

static bool download_to(const HubModel *model, const char *file, const HubReply *reply,
                        const char *path, Error *error)
{
    if (reply->size >= ANNOUNCED_FROM)
        log_info("downloading %s of %s, %.0f MB", file, model->name, (double)reply->size / 1e6);
    Path temporary = temporary_in(model);
    bool is_saved = create_parent(temporary.text, error) &&
                    hf_request_save(url_of(model, model->commit, file).text, reply->size,
                                    temporary.text, error) &&
                    file_move(temporary.text, path, error);
    unlink(temporary.text);
    return is_saved;
}

/* A file system without links gets the file itself. */
static bool link_blob(const char *file, const char *tag, const char *blob, const char *link,
                      Error *error)
{
    Path target = path_join("../../blobs", tag);
    for (const char *slash = file; (slash = strchr(slash, '/')); slash++)
        target = path_join("..", target.text);
    unlink(link); /* it may point to a blob that was deleted */
    if (symlink(target.text, link) == 0 || errno == EEXIST)
        return true;
    if (errno == EPERM || errno == EOPNOTSUPP)
        return file_move(blob, link, error);
    return error_system(error, "cannot create %s", link);
}

static bool store(const HubModel *model, const char *file, const HubReply *reply, Error *error)
{
    Path link = path_join(model->folder.text, file), blob = entry_of(model, "blobs", reply->tag);
    if (!create_parent(link.text, error))
        return false;
    if (!*reply->tag)
        return download_to(model, file, reply, link.text, error);
    int lock;
    bool is_stored = lock_blob(model, reply->tag, &lock, error);
    if (is_stored && !file_exists(link.text)) {
        if (!file_exists(blob.text))
            is_stored = download_to(model, file, reply, blob.text, error);
        is_stored = is_stored && link_blob(file, reply->tag, blob.text, link.text, error);
    }
    if (lock >= 0)
        close(lock);
    return is_stored;
}

static bool is_missing_entry(const HubReply *reply)
{
    return reply->status == 404 && !strcmp(reply->error_code, "EntryNotFound");
}

/* Asks for the revision's config.json. If that fails and the cache has the model, the cache is used
 * from then on. */
static bool reach(HubModel *model, const char *revision, HubReply *reply, Error *error)
{
    Path url = url_of(model, revision, CONFIG);
    bool is_cached = hf_hub_is_cached(model, CONFIG);
    bool is_answered = hf_request_head(url.text, !is_cached || model->insists, reply, error);
    if (is_answered && reply->status == 200 && (*reply->commit || is_commit(revision))) {
        model->is_reached = true;
        return true;
    }
    if (is_missing_entry(reply))
        return hf_hub_refuse_missing(model, CONFIG, error);
    if (is_answered && reply->status == 200)
        error_set(error, "%s answers without X-Repo-Commit, so it is not a model hub", url.text);
    else if (is_answered)
        hf_request_refuse(url.text, reply, error);
    if (!is_cached || !strcmp(reply->error_code, "RevisionNotFound"))
        return false;
    snprintf(model->offline, sizeof model->offline, "%.1000s", error->message);
    model->gave_up_early = reply->is_transient && !model->insists;
    *error = (Error){0};
    return true;
}

/* reply->status is 200 if the hub has the file. Only the hub's own word that it has none is
 * recorded. A bare 404, as a mirror or a proxy gives, counts for this run alone. */
static bool ask(HubModel *model, const char *file, HubReply *reply, Error *error)
{
    if (!is_plain_path(file, strlen(file)))
        return error_set(error, "it lists a file with the invalid name \"%.80s\"", file);
    Path absence = absence_of(model, file), url = url_of(model, model->commit, file);
    bool is_absent = hf_hub_is_absent(model, file);
    if (!is_absent && !*model->offline && !model->is_reached &&
        !reach(model, model->commit, reply, error))
        return false;
    *reply = (HubReply){0};
    if (is_absent || *model->offline)
        return true;
    if (!hf_request_head(url.text, true, reply, error))
        return false;
    if (is_missing_entry(reply)) {
        Error ignored; /* the cache may be read-only */
        if (!strcmp(reply->commit, model->commit) && create_parent(absence.text, &ignored))
            file_create(absence.text, "", 0, &ignored);
        return true;
    }
    bool is_bare = reply->status == 404 && !*reply->error_code && !*reply->tag;
    return reply->status == 200 || is_bare || hf_request_refuse(url.text, reply, error);
}

bool hf_hub_find(HubModel *model, const char *file, bool *exists, Error *error)
{
    HubReply reply = {0};
    if ((*exists = hf_hub_is_cached(model, file)))
        return true;
    if (!ask(model, file, &reply, error))
        return false;
    *exists = reply.status == 200;
    return true;
}

bool hf_hub_refuse_missing(const HubModel *model, const char *file, Error *error)
{
    if (*model->offline)
        return error_set(error, "%s is not in the cache, and %s", file, model->offline);
    return error_set(error, "it has no %s", file);
}

bool hf_hub_fetch(HubModel *model, const char *file, bool is_needed, Error *error)
{
    HubReply reply = {0};
    if (is_plain_path(file, strlen(file)) && hf_hub_is_cached(model, file))
        return true;
    if (!ask(model, file, &reply, error))
        return false;
    if (reply.status == 200)
        return store(model, file, &reply, error);
    return !is_needed || hf_hub_refuse_missing(model, file, error);
}

static bool parse_name(HubModel *model, const char *text, Error *error)
{
    const char *name = text + strlen(PREFIX);
    size_t size = strcspn(name, "@"), owner = strcspn(name, "/@");
    const char *revision = name[size] ? name + size + 1 : "main";
    bool has_owner = owner < size;
    if (!is_plain_path(name, size) || !is_plain_path(revision, strlen(revision)) ||
        (has_owner && memchr(name + owner + 1, '/', size - owner - 1)))
        return error_usage(error, "it is not of the form hf:OWNER/NAME or hf:OWNER/NAME@REVISION");
    memcpy(model->name, name, size);
    memcpy(model->revision, revision, strlen(revision) + 1);
    char *entry = string_format("models--%.*s%s%s", (int)owner, name, has_owner ? "--" : "",
                                model->name + owner + has_owner);
    model->repository = path_join(hf_cache_folder().text, entry);
    model->locks = path_join(path_join(hf_cache_folder().text, ".locks").text, entry);
    free(entry);
    return true;
}

static void read_reference(HubModel *model)
{
    Bytes commit = {0};
    if (file_read(entry_of(model, "refs", model->revision).text, LONGEST_HUB_TAG, &commit,
                  &(Error){0}))
        set_commit(model, commit.data);
    bytes_free(&commit);
}

/* The hash has no line break after it, since huggingface_hub reads the file whole. */
static void write_reference(const HubModel *model)
{
    Path path = entry_of(model, "refs", model->revision), temporary = temporary_in(model);
    Error error;
    if (!create_parent(path.text, &error) || !create_parent(temporary.text, &error) ||
        !file_create(temporary.text, model->commit, strlen(model->commit), &error) ||
        !file_move(temporary.text, path.text, &error))
        log_warning("the cache does not record the commit of %s: %s", model->name, error.message);
    unlink(temporary.text);
}

/* Such a cache can take neither a newer commit nor a file that it lacks. */
static void keep_to_read_only_cache(HubModel *model)
{
    if (!*model->offline && hf_hub_is_cached(model, CONFIG) &&
        access(model->folder.text, W_OK) != 0)
        snprintf(model->offline, sizeof model->offline, "the cache is read-only");
}

static bool follow_branch(HubModel *model, Error *error)
{
    HubReply reply = {0};
    if (*model->offline)
        return true;
    if (!reach(model, model->revision, &reply, error))
        return false;
    if (!model->is_reached || !strcmp(reply.commit, model->commit))
        return true;
    if (*model->commit)
        log_info("%s of %s has moved to the commit %s", model->revision, model->name, reply.commit);
    set_commit(model, reply.commit);
    if (!hf_hub_is_cached(model, CONFIG) && !store(model, CONFIG, &reply, error))
        return false;
    write_reference(model);
    return true;
}

bool hf_hub_open(HubModel *model, const char *name, const char *commit, bool insists, Error *error)
{
    *model = (HubModel){.insists = insists};
    if (!parse_name(model, name, error))
        return false;
    if (hf_offline_variable())
        snprintf(model->offline, sizeof model->offline, "%s is set", hf_offline_variable());
    bool is_pinned = *commit || is_commit(model->revision);
    if (is_pinned)
        set_commit(model, *commit ? commit : model->revision);
    else
        read_reference(model);
    keep_to_read_only_cache(model);
    if (!is_pinned && !follow_branch(model, error))
        return false;
    return hf_hub_fetch(model, CONFIG, true, error);
}
