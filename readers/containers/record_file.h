/* The files that hold binary records: recordio, Avro, TFRecord, and Protobuf messages that each
 * follow their length. All are read from front to back, so they may come from any stream. */
#pragma once

#include "readers/containers/avro_file.h"
#include "readers/containers/messages.h"

typedef enum RecordFileKind {
    RECORDS_NONE,
    RECORDS_RECORDIO,
    RECORDS_AVRO,
    RECORDS_TFRECORD,
    RECORDS_DELIMITED,
} RecordFileKind;

/* Zero it, and set `kind` and the first members of `messages`. */
typedef struct RecordFile {
    RecordFileKind kind;
    MessageReader messages;
    AvroFile avro;
    const Decoder *decoder; /* if the file's kind settles it */
} RecordFile;

RecordFileKind record_file_by_magic(const char *bytes, size_t size);

/* Also recognises the files of messages that have no magic number. Those are looked for only if the
 * config has a schema for them, and then this may peek further. */
bool record_file_recognise(Stream *stream, const Config *config, RecordFileKind *kind,
                           Error *error);

/* As recordio_read. */
bool record_file_read(RecordFile *file, Stream *stream, RecordChunk *chunk, Error *error);

/* As message_unwrap, for a record of the file. */
bool record_file_unwrap(RecordFile *file, const Envelope *envelope, Unwrapped *record,
                        Error *error);
void record_file_free(RecordFile *file);
