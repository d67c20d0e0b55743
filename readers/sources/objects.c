#include "readers/sources/objects.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "readers/containers/deliver.h"
#include "readers/containers/file_splits.h"
#include "readers/store/object_stream.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static const char WILDCARDS[] = "*?[{";

typedef struct Listing {
    const Config *config;
    Inputs *inputs;
    const char *members; /* "::PATTERN", or "" */
    bool following;
} Listing;

/* Where the URL ends and ::MEMBER starts. */
static size_t url_size(const char *name)
{
    const char *colons = strstr(name, "::");
    return colons ? (size_t)(colons - name) : strlen(name);
}

static Stream *open_object(const Input *input, Patience patience, bool *has_changed, Error *error)
{
    char *url = string_slice(input->name, url_size(input->name));
    bool is_piece = input->first || input->end;
    ObjectStatus listed = {is_piece ? 0 : input->size, input->written_at / 1000, false};
    Stream *stream = stream_of_object(url, listed, patience, has_changed, error);
    free(url);
    return stream;
}

/* A followed object that has changed since the listing waits for the next listing. */
static bool read_object(const Input *input, Sink *sink, Error *error)
{
    size_t size = url_size(input->name);
    char *url = string_slice(input->name, size);
    bool has_changed = false, is_delivered = true;
    Stream *stream = open_object(input, (Patience){sink->config->job.store_timeout, sink->stop},
                                 &has_changed, error);
    Delivery delivery = {.sink = sink,
                         .input = input,
                         .outermost = stream,
                         .name = "",
                         .label = url,
                         .members = input->name[size] ? input->name + size + 2 : NULL,
                         .command = sink->config->data.pipe_command};
    if (stream)
        is_delivered = deliver_stream(delivery, stream, error);
    else if (has_changed && input->is_followed)
        sink->is_postponed = true;
    else
        is_delivered = error_prefix(error, "%s", url);
    stream_close(stream);
    free(url);
    return is_delivered;
}

static bool divide_object(const Input *input, const Config *config, uint64_t size, Inputs *pieces,
                          Error *error)
{
    if (!table_may_be_divided(input, config, size) || input->name[url_size(input->name)])
        return true;
    Stream *stream = open_object(input, (Patience){config->job.store_timeout, -1}, NULL, error);
    bool is_examined = stream && divide_table(input, stream, config, size, pieces, error);
    stream_close(stream);
    return is_examined || error_prefix(error, "%s", input->name);
}

static const Source SOURCE_OBJECT = {.prefix = "", .read = read_object, .divide = divide_object};

static Input *add_object(const Listing *listing, const char *url, ObjectStatus status)
{
    char *name = string_format("%s%s", url, listing->members);
    Input *input = inputs_add(listing->inputs, &SOURCE_OBJECT, name, name);
    input->size = status.size;
    input->written_at = 1000 * status.modified_at;
    input->is_followed = listing->following && !listing->config->data.train_target.count;
    uint64_t version = random_at((uint64_t)status.modified_at, status.size);
    input->stamp = cursor_checksum(version, name, strlen(name)) | 1;
    free(name);
    return input;
}

static bool is_marker(const Listing *listing, const char *url)
{
    const char *marker = listing->config->data.done_marker;
    return marker && strlen(url) >= strlen(marker) &&
           !strcmp(url + strlen(url) - strlen(marker), marker);
}

static bool has_beside(const StoredObjects *all, const char *url, const char *name)
{
    char *beside = string_format("%.*s%s", (int)(strrchr(url, '/') + 1 - url), url, name);
    bool exists = stored_objects_find(all, beside);
    free(beside);
    return exists;
}

/* An object appears whole, so without a marker it is complete at once. */
static bool is_complete(const Listing *listing, const StoredObjects *all, const char *url)
{
    const char *marker = listing->config->data.done_marker;
    if (!marker || !listing->following)
        return true;
    char *suffixed = string_format("%s%s", url, marker);
    bool is_marked = stored_objects_find(all, suffixed) || has_beside(all, url, marker);
    free(suffixed);
    return is_marked;
}

/* fnmatch writes {a,b} as @(a|b). A pattern that matches a folder matches all that is in it. */
static bool matches(const char *glob, const char *path)
{
    Bytes pattern = {0};
    int depth = 0;
    for (const char *at = glob; *at; at++) {
        if (*at == '{') {
            depth++;
            bytes_print(&pattern, "@(");
        } else if (depth && (*at == '}' || *at == ',')) {
            depth -= *at == '}';
            bytes_print(&pattern, *at == '}' ? ")" : "|");
        } else {
            bytes_append(&pattern, at, 1);
        }
    }
    bool is_match = !fnmatch(pattern.data, path, FNM_PATHNAME | FNM_LEADING_DIR | FNM_EXTMATCH);
    bytes_free(&pattern);
    return is_match;
}

/* `glob` is relative to the folder, or NULL. */
static bool add_folder(const Listing *listing, const char *folder, const char *glob, Error *error)
{
    StoredObjects all = {0};
    bool is_listed = object_store_list(
        folder, true, (Patience){listing->config->job.store_timeout, -1}, &all, error);
    for (size_t i = 0; is_listed && i < all.count; i++) {
        const StoredObject *object = &all.items[i];
        const char *path = object->url + MINIMUM(strlen(folder) + 1, strlen(object->url));
        if (object->status.is_folder || is_auxiliary_file(path) || is_marker(listing, object->url))
            continue;
        if (!glob && is_dataset_extra(strrchr(object->url, '/') + 1) &&
            has_beside(&all, object->url, DATASET_INFO))
            continue;
        if ((!glob || matches(glob, path)) && is_complete(listing, &all, object->url))
            add_object(listing, object->url, object->status)->may_be_empty = true;
    }
    stored_objects_free(&all);
    return is_listed;
}

static bool add_glob(const Listing *listing, const char *url, Error *error)
{
    const char *slash = memrchr(url, '/', strcspn(url, WILDCARDS));
    char *folder = string_slice(url, (size_t)(slash - url));
    bool is_listed = add_folder(listing, folder, slash + 1, error);
    free(folder);
    return is_listed;
}

static bool add_url(const Listing *listing, const char *url, Error *error)
{
    bool exists;
    ObjectStatus status;
    if (strpbrk(url, WILDCARDS))
        return add_glob(listing, url, error);
    if (!object_store_look_up(url, (Patience){listing->config->job.store_timeout, -1}, &exists,
                              &status, error))
        return false;
    if (!exists || status.is_folder)
        return add_folder(listing, url, NULL, error);
    add_object(listing, url, status);
    return true;
}

bool objects_expand(const char *name, const Config *config, bool training, Inputs *inputs,
                    Error *error)
{
    size_t size = url_size(name), before = inputs->count;
    Listing listing = {config, inputs, name + size, training && config->data.follow};
    if (!object_store_check_url(name, error))
        return false;
    while (name[size - 1] == '/')
        size--;
    char *url = string_slice(name, size);
    bool is_added = add_url(&listing, url, error) || error_prefix(error, "%s", url);
    if (is_added && inputs->count == before && !listing.following)
        is_added = error_set(error, "%s matches no object", url);
    free(url);
    return is_added;
}
