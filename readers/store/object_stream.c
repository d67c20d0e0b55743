#include "readers/store/object_stream.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

/* The first request is small, since it may only serve to recognise a columnar file. */
enum { FIRST_BLOCK = 64 << 10, LARGEST_REQUEST = 8 << 20, BLOCK_GROWTH = 8 };

typedef struct ObjectFile {
    RandomFile base;
    char *url;
    ObjectTag tag;
    Patience patience;
} ObjectFile;

typedef struct ObjectStream {
    Stream stream;
    ObjectFile file;
    Bytes block; /* the object's bytes that end at `fetched`; those before `sent` have been read */
    size_t sent;
    uint64_t fetched;
} ObjectStream;

static bool report_change(bool exists, Error *error)
{
    error_set(error, "the object was %s after the job had listed it",
              exists ? "replaced" : "deleted");
    return error_hint(error, "Write new data under a new name.");
}

/* Arrow sends no If-Match, so the tag is compared after the bytes have arrived. A read that was
 * refused may have been of a shorter object, or of none. */
static bool read_same_version(const ObjectFile *file, uint64_t offset, size_t size, void *to,
                              Error *error)
{
    bool is_read = object_store_read(file->url, offset, size, to, file->patience, error), exists;
    ObjectTag tag;
    Error failure;
    if (!object_store_get_tag(file->url, is_read ? file->patience : (Patience){0, -1}, &exists,
                              &tag, is_read ? error : &failure))
        return false;
    if (!exists || strcmp(tag.text, file->tag.text) != 0)
        return report_change(exists, error);
    return is_read;
}

/* A long range takes several requests, so that one that breaks loses little. */
static ssize_t read_range(RandomFile *base, uint64_t offset, size_t size, void *to, Error *error)
{
    size = MINIMUM(size, base->size - MINIMUM(offset, base->size));
    for (size_t done = 0; done < size; done += LARGEST_REQUEST)
        if (!read_same_version((ObjectFile *)base, offset + done,
                               MINIMUM(size - done, LARGEST_REQUEST), (char *)to + done, error))
            return -1;
    return (ssize_t)size;
}

static ssize_t fill(Stream *stream, char *to, size_t size, Error *error)
{
    ObjectStream *self = (ObjectStream *)stream;
    Bytes *block = &self->block;
    if (self->sent == block->size) {
        size_t wanted = MINIMUM(MAXIMUM(BLOCK_GROWTH * block->size, FIRST_BLOCK), LARGEST_REQUEST);
        block->size = self->sent = 0;
        ssize_t got = read_range(&self->file.base, self->fetched, wanted,
                                 bytes_reserve(block, wanted), error);
        if (got < 0)
            return -1;
        block->size = (size_t)got;
        self->fetched += block->size;
    }
    size = MINIMUM(size, block->size - self->sent);
    memcpy(to, block->data + self->sent, size);
    self->sent += size;
    return (ssize_t)size;
}

static void close_object(Stream *stream)
{
    ObjectStream *self = (ObjectStream *)stream;
    free(self->file.url);
    bytes_free(&self->block);
}

/* The tag is taken first. If the object is replaced before the status is, the first read fails. */
Stream *stream_of_object(const char *url, ObjectStatus listed, Patience patience, bool *has_changed,
                         Error *error)
{
    ObjectTag tag;
    ObjectStatus status = {0};
    bool exists;
    if (!object_store_get_tag(url, patience, &exists, &tag, error) ||
        (exists && !object_store_look_up(url, patience, &exists, &status, error)))
        return NULL;
    if (!exists || status.modified_at != listed.modified_at ||
        (listed.size && status.size != listed.size)) {
        if (has_changed)
            *has_changed = true;
        report_change(exists, error);
        return NULL;
    }
    ObjectStream *self = stream_create(sizeof *self, fill, close_object);
    self->file = (ObjectFile){{read_range, status.size, true}, string_copy(url), tag, patience};
    self->stream.random = &self->file.base;
    return &self->stream;
}
