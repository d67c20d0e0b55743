/* A stream of bytes, read from a descriptor or from a filter over another stream. A filter borrows
 * the stream below it. Errors give only the cause; the caller adds the input's name. */
#pragma once

#include "pipeline/base/bytes.h"
#include "pipeline/config/config.h"

#include <stdint.h>
#include <sys/types.h>

typedef struct Stream Stream;
struct Stream {
    /* Blocks until at least one byte is available. Returns the number read, 0 at the end, or -1. */
    ssize_t (*fill)(Stream *stream, char *to, size_t size, Error *error);
    void (*close)(Stream *stream); /* releases all but the struct itself; may be NULL */

    int file; /* if these are exactly the bytes of a regular file, its descriptor; else -1 */
    struct RandomFile *random; /* if they are exactly those of a stored object; else NULL */
    Bytes ahead;               /* bytes that were peeked at, from `taken` on */
    size_t taken;
    uint64_t offset; /* of the next byte to be read */
    bool ended;
};

/* Allocates `size` zeroed bytes that start with a Stream. */
void *stream_create(size_t size, ssize_t (*fill)(Stream *, char *, size_t, Error *),
                    void (*close)(Stream *));
void stream_close(Stream *stream);

/* Reads like `fill`, starting with any bytes that were peeked at. */
ssize_t stream_read(Stream *stream, char *to, size_t size, Error *error);

/* Looks ahead by at least `size` bytes, or to the end. Memory grows only as bytes arrive. */
bool stream_peek(Stream *stream, size_t size, Error *error);

/* What has been peeked at, padded like Bytes. */
static inline const char *stream_ahead(const Stream *stream)
{
    return stream->ahead.data + stream->taken;
}

static inline size_t stream_ahead_size(const Stream *stream)
{
    return stream->ahead.size - stream->taken;
}

/* Consumes bytes that have been peeked at. */
void stream_drop(Stream *stream, size_t size);

/* Only for a stream whose `file` is not -1. */
bool stream_seek(Stream *stream, uint64_t offset, Error *error);

/* Owns the descriptor. A read fails once `stop` is readable. */
Stream *stream_of_descriptor(int descriptor, int stop);

/* Decompresses gzip with any number of members, and verifies their checksums. */
Stream *stream_gunzip(Stream *below);

/* UTF-8 from text in the named encoding, with INVALID_MARK (encoding.h) for invalid bytes. */
Stream *stream_to_utf8(Stream *below, const char *encoding, Error *error);

/* UTF-8 from the UTF-16 that encoding_assumed has recognised. Unpaired surrogates are kept. */
Stream *stream_from_assumed_utf16(Stream *below, const char *encoding, Error *error);

/* Whether the stream converts a regular file to UTF-8, with no other filter between them. */
bool stream_is_converted_file(const Stream *stream);

/* Restarts such a stream on the file's bytes from `first` to `end`, with an offset of 0. */
bool stream_convert_range(Stream *stream, uint64_t first, uint64_t end, Error *error);

/* Lines that end in LF, from lines that end in a lone CR. */
Stream *stream_from_carriage_returns(Stream *below);

/* JSON Lines, from the layouts of flatten.h. */
Stream *stream_flatten(Stream *below, const Config *config);
