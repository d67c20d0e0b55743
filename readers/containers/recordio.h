/* RecordIO: Paddle's Fluid and Go dialects, pyrecordio's, and MXNet's unrelated one. */
#pragma once

#include "readers/containers/stream.h"
#include "readers/formats/scan.h"

/* The most that a chunk may hold, stored or expanded. */
enum { RECORDIO_LARGEST_CHUNK = 256 << 20 };

/* One chunk of records. Zero it before the first recordio_read. */
typedef struct RecordChunk {
    uint64_t offset; /* in the stream */
    size_t count;    /* of the records left in it; 0 at the stream's end */
    Slice rest;      /* lasts until the stream is next used */
    Bytes expanded;
    Bytes damage;                  /* if not empty, why none of its records can be used */
    const struct Dialect *dialect; /* of the last undamaged chunk */
} RecordChunk;

bool recordio_recognise(const char *bytes, size_t size);

/* Reads and checks the next chunk, or for MXNet the next record. A wrong checksum sets `damage` if
 * the chunk is not the first and its end can be found. Otherwise it is an error. */
bool recordio_read(Stream *stream, RecordChunk *chunk, Error *error);

/* Takes the next of the chunk's `count` records, padded like Bytes. For a damaged chunk, it returns
 * equal slices of the stored bytes, so that each can be counted as a bad record. */
Slice recordio_take(RecordChunk *chunk);

/* For the other files of records, which fill a chunk with these. */
void record_chunk_begin(RecordChunk *chunk, uint64_t offset);
void record_chunk_add(RecordChunk *chunk, Slice record);

/* Appends an uncompressed chunk in the Fluid dialect that holds one record. */
void recordio_append(Bytes *out, const void *record, size_t size);
