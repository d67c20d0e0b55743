/* Requests to an object store, by s3://BUCKET/KEY. A request that breaks is repeated, with growing
 * pauses. Errors give only the cause; the caller adds the URL. Any thread may call. */
#pragma once

#include "pipeline/base/bytes.h"
#include "readers/arrow/plugin.h"

/* How long a broken request is repeated. A signal also ends that. */
typedef struct Patience {
    double seconds;
    int stop; /* a descriptor that ends it by turning readable, or -1 */
} Patience;

bool object_store_is_url(const char *name);

/* Refuses a URL that names no bucket or that holds credentials, without repeating it. */
bool object_store_check_url(const char *url, Error *error);

typedef struct StoredObject {
    char *url;
    ObjectStatus status;
} StoredObject;

typedef struct StoredObjects {
    StoredObject *items;
    size_t count, capacity;
} StoredObjects;

void stored_objects_free(StoredObjects *objects);

/* These two set `exists`; that the object is missing is no error. */
bool object_store_look_up(const char *url, Patience patience, bool *exists, ObjectStatus *status,
                          Error *error);
bool object_store_get_tag(const char *url, Patience patience, bool *exists, ObjectTag *tag,
                          Error *error);

/* Gives what is under a prefix, in the order of a local folder. */
bool object_store_list(const char *url, bool is_recursive, Patience patience,
                       StoredObjects *objects, Error *error);

/* The listed object with this URL, or NULL. */
const StoredObject *stored_objects_find(const StoredObjects *objects, const char *url);

bool object_store_read(const char *url, uint64_t offset, size_t size, void *to, Patience patience,
                       Error *error);
bool object_store_upload(const char *file, const char *url, Patience patience, Error *error);

/* Deletes all that is under a prefix. */
bool object_store_remove_folder(const char *url, Patience patience, Error *error);
