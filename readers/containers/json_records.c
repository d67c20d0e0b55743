/* A filter that turns JSON arrays, indented records and nested documents into JSON Lines. */
#include "readers/containers/stream.h"

#include "pipeline/base/memory.h"
#include "readers/formats/flatten.h"

typedef struct JsonRecords {
    Stream stream;
    Stream *below;
    Flattener flattener;
    Bytes lines; /* converted; those from `sent` on have not been read yet */
    size_t sent;
} JsonRecords;

static ssize_t read_flattened(Stream *stream, char *to, size_t size, Error *error)
{
    JsonRecords *self = (JsonRecords *)stream;
    while (self->sent == self->lines.size) {
        self->sent = self->lines.size = 0;
        if (!stream_peek(self->below, 1, error))
            return -1;
        Slice bytes = {stream_ahead(self->below), stream_ahead_size(self->below)};
        if (!flatten_feed(&self->flattener, bytes, &self->lines, error))
            return -1;
        if (!bytes.size)
            return 0;
        stream_drop(self->below, bytes.size);
    }
    size = MINIMUM(size, self->lines.size - self->sent);
    memcpy(to, self->lines.data + self->sent, size);
    self->sent += size;
    return (ssize_t)size;
}

static void close_flattened(Stream *stream)
{
    JsonRecords *self = (JsonRecords *)stream;
    bytes_free(&self->lines);
    flatten_free(&self->flattener);
}

Stream *stream_flatten(Stream *below, const Config *config)
{
    JsonRecords *self = stream_create(sizeof *self, read_flattened, close_flattened);
    self->below = below;
    self->flattener = flatten_begin(config, config->data.max_record);
    return &self->stream;
}
