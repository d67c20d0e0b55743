/* Filters that bring text into the one form that formats read: UTF-8, with LF ending each line. */
#include "readers/containers/stream.h"

#include "pipeline/base/memory.h"
#include "readers/formats/key.h"

typedef struct Transcoder {
    Stream stream;
    Stream *below;
    bool big_endian;
    Bytes ready;
    size_t sent;
} Transcoder;

static uint32_t unit_at(const Transcoder *self, size_t at)
{
    const uint8_t *bytes = (const uint8_t *)stream_ahead(self->below) + at;
    return (uint32_t)(bytes[self->big_endian] | bytes[!self->big_endian] << 8);
}

/* Converts what has been peeked at, short of a character that is not all there. */
static void convert_utf16(Transcoder *self)
{
    size_t at = 0, size = stream_ahead_size(self->below);
    for (; at + 2 <= size; at += 2) {
        uint32_t code = unit_at(self, at);
        bool is_lead = code >> 10 == 0xd800 >> 10;
        if (is_lead && at + 4 > size)
            break;
        if (is_lead && unit_at(self, at + 2) >> 10 == 0xdc00 >> 10)
            code = 0x10000 + ((code & 0x3ff) << 10 | (unit_at(self, at += 2) & 0x3ff));
        text_append_code_point(&self->ready, code);
    }
    stream_drop(self->below, at);
}

static ssize_t send_ready(Transcoder *self, char *to, size_t size)
{
    size = MINIMUM(size, self->ready.size - self->sent);
    memcpy(to, self->ready.data + self->sent, size);
    self->sent += size;
    return (ssize_t)size;
}

static ssize_t read_utf16(Stream *stream, char *to, size_t size, Error *error)
{
    Transcoder *self = (Transcoder *)stream;
    for (size_t wanted = 2; self->sent == self->ready.size; wanted = 4) {
        self->sent = self->ready.size = 0;
        if (!stream_peek(self->below, wanted, error))
            return -1;
        if (!stream_ahead_size(self->below))
            return 0;
        if (stream_ahead_size(self->below) < wanted)
            return error_set(error, "truncated: the UTF-16 text stops within a character"), -1;
        convert_utf16(self);
    }
    return send_ready(self, to, size);
}

static void close_transcoder(Stream *stream)
{
    bytes_free(&((Transcoder *)stream)->ready);
}

Stream *stream_from_utf16(Stream *below, bool big_endian)
{
    Transcoder *self = stream_create(sizeof *self, read_utf16, close_transcoder);
    self->below = below;
    self->big_endian = big_endian;
    return &self->stream;
}

static ssize_t read_returns(Stream *stream, char *to, size_t size, Error *error)
{
    ssize_t got = stream_read(((Transcoder *)stream)->below, to, size, error);
    for (ssize_t i = 0; i < got; i++)
        if (to[i] == '\r')
            to[i] = '\n';
    return got;
}

Stream *stream_from_carriage_returns(Stream *below)
{
    Transcoder *self = stream_create(sizeof *self, read_returns, NULL);
    self->below = below;
    return &self->stream;
}
