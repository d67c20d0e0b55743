#include "readers/store/object_store.h"

#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "readers/arrow/load.h"

#include <stdlib.h>
#include <string.h>

static const char SCHEME[] = "s3://";
enum { FIRST_PAUSE = 100, LONGEST_PAUSE = 5000 }; /* in milliseconds */

/* One request, through all its attempts. */
typedef struct Request {
    const StoreCalls *calls;
    const char *url, *path;
    Patience patience;
    Error *error;
    Reply reply;
    double broken_since;
    int pause;
    Reminder reminder;
} Request;

bool object_store_is_url(const char *name)
{
    return !strncmp(name, SCHEME, strlen(SCHEME));
}

/* A secret key may hold a slash, so a colon alone shows credentials too. */
bool object_store_check_url(const char *url, Error *error)
{
    const char *bucket = url + strlen(SCHEME);
    size_t size = strcspn(bucket, "/");
    if (size && strcspn(bucket, ":@*?[{") >= size)
        return true;
    error_usage(error, "an s3:// address must start with a bucket's name, and hold no credentials");
    return error_hint(error, "Set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL.");
}

static bool begin(Request *request, const char *url, Patience patience, Error *error)
{
    const ArrowPlugin *plugin = arrow_load("S3", error);
    *request = (Request){.calls = plugin ? plugin->store : NULL,
                         .url = url,
                         .path = url + strlen(SCHEME),
                         .patience = patience,
                         .error = error};
    return plugin;
}

/* Takes an attempt's reply. If there is to be another attempt, it first pauses. */
static bool should_repeat(Request *request, Reply reply)
{
    request->reply = reply;
    if (reply != REPLY_BROKEN)
        return false;
    if (!request->pause)
        request->broken_since = clock_seconds();
    if (clock_seconds() - request->broken_since >= request->patience.seconds) {
        if (request->patience.seconds > 0)
            error_hint(request->error, "It was tried again for the %g s of job.store_timeout.",
                       request->patience.seconds);
        return false;
    }
    if (reminder_is_due(&request->reminder))
        log_warning("%s: %s; trying again", request->url, request->error->message);
    request->pause = MINIMUM(MAXIMUM(2 * request->pause, FIRST_PAUSE), LONGEST_PAUSE);
    for (int waited = 0; waited < request->pause; waited += FIRST_PAUSE)
        if (signals_received() || await_readable(request->patience.stop, FIRST_PAUSE))
            return false;
    return true;
}

/* `exists` is NULL if a missing object is an error. */
static bool end(const Request *request, bool *exists)
{
    if (exists)
        *exists = request->reply == REPLY_DONE;
    return request->reply == REPLY_DONE || (exists && request->reply == REPLY_MISSING);
}

bool object_store_look_up(const char *url, Patience patience, bool *exists, ObjectStatus *status,
                          Error *error)
{
    Request request;
    if (!begin(&request, url, patience, error))
        return false;
    while (should_repeat(&request, request.calls->look_up(request.path, status, error)))
        continue;
    return end(&request, exists);
}

bool object_store_get_tag(const char *url, Patience patience, bool *exists, ObjectTag *tag,
                          Error *error)
{
    Request request;
    if (!begin(&request, url, patience, error))
        return false;
    while (should_repeat(&request, request.calls->get_tag(request.path, tag, error)))
        continue;
    return end(&request, exists);
}

static void add_object(void *context, const char *path, ObjectStatus status)
{
    StoredObjects *objects = context;
    ARRAY_RESERVE(objects->items, objects->capacity, objects->count + 1);
    objects->items[objects->count++] = (StoredObject){string_format("%s%s", SCHEME, path), status};
}

/* Compares the first step of the paths in which they differ. */
static int compare_naturally(const void *one, const void *other)
{
    const char *a = ((const StoredObject *)one)->url, *b = ((const StoredObject *)other)->url;
    size_t start = 0;
    for (size_t at = 0; a[at] && a[at] == b[at]; at++)
        start = a[at] == '/' ? at + 1 : start;
    char *first = string_slice(a + start, strcspn(a + start, "/"));
    char *second = string_slice(b + start, strcspn(b + start, "/"));
    int order = strverscmp(first, second);
    free(first);
    free(second);
    return order ? order : strcmp(a, b);
}

bool object_store_list(const char *url, bool is_recursive, Patience patience,
                       StoredObjects *objects, Error *error)
{
    Request request;
    if (!begin(&request, url, patience, error))
        return false;
    while (should_repeat(
        &request, request.calls->list(request.path, is_recursive, add_object, objects, error)))
        continue;
    if (objects->count)
        qsort(objects->items, objects->count, sizeof(StoredObject), compare_naturally);
    return end(&request, NULL);
}

const StoredObject *stored_objects_find(const StoredObjects *objects, const char *url)
{
    if (!objects->count)
        return NULL;
    return bsearch(&(StoredObject){.url = (char *)url}, objects->items, objects->count,
                   sizeof(StoredObject), compare_naturally);
}

void stored_objects_free(StoredObjects *objects)
{
    for (size_t i = 0; i < objects->count; i++)
        free(objects->items[i].url);
    free(objects->items);
    *objects = (StoredObjects){0};
}

bool object_store_read(const char *url, uint64_t offset, size_t size, void *to, Patience patience,
                       Error *error)
{
    Request request;
    if (!begin(&request, url, patience, error))
        return false;
    while (should_repeat(&request, request.calls->read(request.path, offset, size, to, error)))
        continue;
    return end(&request, NULL);
}

bool object_store_upload(const char *file, const char *url, Patience patience, Error *error)
{
    Request request;
    if (!begin(&request, url, patience, error))
        return false;
    while (should_repeat(&request, request.calls->upload(file, request.path, error)))
        continue;
    return end(&request, NULL);
}

bool object_store_remove_folder(const char *url, Patience patience, Error *error)
{
    Request request;
    bool existed;
    if (!begin(&request, url, patience, error))
        return false;
    while (should_repeat(&request, request.calls->remove_folder(request.path, error)))
        continue;
    return end(&request, &existed);
}
