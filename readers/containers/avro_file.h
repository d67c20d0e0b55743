/* Avro's object container files, and files of single-object messages. */
#pragma once

#include "readers/containers/recordio.h"
#include "readers/formats/avro_schema.h"

enum { AVRO_SYNC_SIZE = 16 };

/* Start from a zeroed one. */
typedef struct AvroFile {
    Bytes schema_text; /* the writer's */
    AvroSchema schema;
    const struct AvroCodec *codec;
    char sync[AVRO_SYNC_SIZE];
    Bytes marker; /* that starts each single-object message; empty for a container */
    Bytes block;  /* decompressed */
} AvroFile;

bool avro_file_recognise(const char *bytes, size_t size);

/* Whether the bytes start as a single-object message does. */
bool avro_object_recognise(const char *bytes, size_t size);

/* As recordio_read, for the next block that has records. The first call reads the header, and the
 * stream may then be moved to any block. A block has at most data.max_record bytes. */
bool avro_file_read(AvroFile *file, const Config *config, Stream *stream, RecordChunk *chunk,
                    Error *error);
void avro_file_free(AvroFile *file);
