/* RecordIO: Paddle's Fluid and Go dialects, pyrecordio's, and MXNet's unrelated one. */
#pragma once

#include "readers/formats/scan.h"
#include "readers/containers/stream.h"

/* The most that a chunk may hold, stored or expanded. */
enum { RECORDIO_LARGEST_CHUNK = 256 << 20 };

/* Start from a zeroed one. */
typedef struct RecordChunk {
    uint64_t offset; /* in the stream */
    size_t count;    /* of the records left in it; 0 at the stream's end */
    Slice rest;      /* lasts until the stream is next used */
    Bytes expanded;
    Bytes damage;                  /* if not empty, why none of its records can be used */
    const struct Dialect *dialect; /* of the last sound chunk */
} RecordChunk;

bool recordio_recognise(const char *bytes, size_t size);

/* Reads and checks the next chunk, or for MXNet the next record. A wrong checksum is only
 * `damage` if the chunk is not the first, and its end is certain. */
bool recordio_read(Stream *stream, RecordChunk *chunk, Error *error);

/* Takes the next of the chunk's `count` records. It is padded like Bytes. Those of a damaged
 * chunk are even shares of its stored bytes. */
Slice recordio_take(RecordChunk *chunk);

/* Appends an uncompressed chunk in the Fluid dialect that holds one record. */
void recordio_append(Bytes *out, const void *record, size_t size);
