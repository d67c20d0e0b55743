/* Filters that bring text into the one form that formats read: UTF-8, with LF ending each line. */
#include "readers/containers/stream.h"

#include "pipeline/base/encoding.h"
#include "pipeline/base/memory.h"

#include <string.h>

typedef struct Utf8Filter {
    Stream stream;
    Stream *below;
    Transcoder transcoder;
    uint64_t end;    /* the offset in `below` at which to stop */
    bool is_flushed; /* `converted` holds the last of the output */
    Bytes converted; /* those from `sent` on have not been read yet */
    size_t sent;
} Utf8Filter;

/* Waits until there is output, or the input has ended. */
static bool convert_more(Utf8Filter *self, Error *error)
{
    Stream *below = self->below;
    self->sent = self->converted.size = 0;
    for (size_t wanted = 1; !self->converted.size && !self->is_flushed;) {
        if (!stream_peek(below, wanted, error))
            return false;
        size_t size = MINIMUM(stream_ahead_size(below), self->end - below->offset);
        self->is_flushed = size < wanted;
        if (self->is_flushed && size && self->transcoder.surrogates != SURROGATES_INVALID)
            return error_set(error, "truncated: the UTF-16 text stops within a character");
        size_t consumed = transcoder_feed(&self->transcoder, stream_ahead(below), size,
                                          self->is_flushed, &self->converted);
        stream_drop(below, consumed);
        wanted = size - consumed + 1;
    }
    return true;
}

static ssize_t read_utf8(Stream *stream, char *to, size_t size, Error *error)
{
    Utf8Filter *self = (Utf8Filter *)stream;
    if (self->sent == self->converted.size && !convert_more(self, error))
        return -1;
    size = MINIMUM(size, self->converted.size - self->sent);
    memcpy(to, self->converted.data + self->sent, size);
    self->sent += size;
    return (ssize_t)size;
}

static void close_utf8(Stream *stream)
{
    Utf8Filter *self = (Utf8Filter *)stream;
    transcoder_close(&self->transcoder);
    bytes_free(&self->converted);
}

Stream *stream_to_utf8(Stream *below, const char *encoding, Error *error)
{
    Transcoder transcoder;
    if (!transcoder_open(&transcoder, encoding, error))
        return NULL;
    Utf8Filter *self = stream_create(sizeof *self, read_utf8, close_utf8);
    self->below = below;
    self->transcoder = transcoder;
    self->end = UINT64_MAX;
    bytes_reserve(&self->converted, 0);
    return &self->stream;
}

Stream *stream_from_assumed_utf16(Stream *below, const char *encoding, Error *error)
{
    Utf8Filter *self = (Utf8Filter *)stream_to_utf8(below, encoding, error);
    if (!self)
        return NULL;
    self->transcoder.surrogates =
        strcmp(encoding, "UTF-16BE") ? SURROGATES_KEPT_LE : SURROGATES_KEPT_BE;
    return &self->stream;
}

bool stream_is_converted_file(const Stream *stream)
{
    return stream->fill == read_utf8 && ((const Utf8Filter *)stream)->below->file >= 0;
}

bool stream_convert_range(Stream *stream, uint64_t first, uint64_t end, Error *error)
{
    Utf8Filter *self = (Utf8Filter *)stream;
    /* This returns iconv to its initial state. The output is discarded below. */
    transcoder_feed(&self->transcoder, "", 0, true, &self->converted);
    self->transcoder.ends_with_mark = self->is_flushed = stream->ended = false;
    self->sent = self->converted.size = stream->ahead.size = stream->taken = stream->offset = 0;
    self->end = end;
    return stream_seek(self->below, first, error);
}

typedef struct NewlineFilter {
    Stream stream;
    Stream *below;
} NewlineFilter;

static ssize_t read_returns(Stream *stream, char *to, size_t size, Error *error)
{
    ssize_t got = stream_read(((NewlineFilter *)stream)->below, to, size, error);
    for (ssize_t i = 0; i < got; i++)
        if (to[i] == '\r')
            to[i] = '\n';
    return got;
}

Stream *stream_from_carriage_returns(Stream *below)
{
    NewlineFilter *self = stream_create(sizeof *self, read_returns, NULL);
    self->below = below;
    return &self->stream;
}
