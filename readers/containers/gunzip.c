/* gzip through ISA-L, which is faster than zlib and, unlike libarchive, checks each member's
 * CRC. */
#include "readers/containers/stream.h"

#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <isa-l/igzip_lib.h>
#include <string.h>

/* ISA-L needs a member's whole header in one buffer. Real headers are far shorter than this. */
enum { LONGEST_HEADER = 128 << 10 };

typedef struct Gunzip {
    Stream stream;
    Stream *below;
    bool in_member;
    struct inflate_state state;
} Gunzip;

static bool truncated(const Gunzip *self, Error *error)
{
    return error_set(error, "truncated: the gzip data end early, after %" PRIu64 " bytes",
                     self->below->offset + stream_ahead_size(self->below));
}

/* Zeros may pad the end, as on tape. */
static bool skip_padding(Stream *below, Error *error)
{
    while (stream_peek(below, 1, error)) {
        if (!stream_ahead_size(below) || *stream_ahead(below))
            return true;
        stream_drop(below, 1);
    }
    return false;
}

static bool begin_member(Gunzip *self, Error *error)
{
    Stream *below = self->below;
    for (int result = ISAL_END_INPUT; result != ISAL_DECOMP_OK;) {
        size_t size = MINIMUM(stream_ahead_size(below), LONGEST_HEADER);
        struct isal_gzip_header header;
        isal_gzip_header_init(&header);
        isal_inflate_init(&self->state);
        self->state.next_in = (uint8_t *)stream_ahead(below);
        self->state.avail_in = (uint32_t)size;
        result = isal_read_gzip_header(&self->state, &header);
        if (result == ISAL_DECOMP_OK)
            stream_drop(below, size - self->state.avail_in);
        else if (result != ISAL_END_INPUT || *stream_ahead(below) != 0x1f)
            return error_set(error, "damaged: no gzip member starts at byte %" PRIu64,
                             below->offset);
        else if (size == LONGEST_HEADER)
            return error_set(error,
                             "damaged: the gzip header at byte %" PRIu64 " is longer than %d bytes",
                             below->offset, LONGEST_HEADER);
        else if (below->ended)
            return truncated(self, error);
        else if (!stream_peek(below, size + 1, error))
            return false;
    }
    self->state.crc_flag = ISAL_GZIP_NO_HDR_VER;
    return self->in_member = true;
}

static ssize_t inflate_some(Stream *stream, char *to, size_t size, Error *error)
{
    Gunzip *self = (Gunzip *)stream;
    Stream *below = self->below;
    struct inflate_state *state = &self->state;
    size = MINIMUM(size, INT32_MAX);
    for (;;) {
        if (!self->in_member && !skip_padding(below, error))
            return -1;
        if (!self->in_member && !stream_ahead_size(below))
            return 0;
        if (!self->in_member && !begin_member(self, error))
            return -1;

        size_t offered = stream_ahead_size(below);
        state->next_in = (uint8_t *)stream_ahead(below);
        state->avail_in = (uint32_t)offered;
        state->next_out = (uint8_t *)to;
        state->avail_out = (uint32_t)size;
        int result = isal_inflate(state);
        stream_drop(below, offered - state->avail_in);
        if (result != ISAL_DECOMP_OK)
            return error_set(error, "damaged: %s before byte %" PRIu64,
                             result == ISAL_INCORRECT_CHECKSUM ? "the gzip checksum is wrong"
                                                               : "the gzip data are invalid",
                             below->offset),
                   -1;
        self->in_member = state->block_state != ISAL_BLOCK_FINISH;
        if (state->avail_out < size)
            return (ssize_t)(size - state->avail_out);
        if (self->in_member && below->ended)
            return truncated(self, error), -1;
        if (self->in_member && !stream_peek(below, stream_ahead_size(below) + 1, error))
            return -1;
    }
}

Stream *stream_gunzip(Stream *below)
{
    Gunzip *self = stream_create(sizeof *self, inflate_some, NULL);
    self->below = below;
    return &self->stream;
}
