/* What the Arrow plugin gives the program: readers of columnar files, a Parquet writer, and single
 * requests to S3. The plugin is the C++ files of this folder. It knows no field and no config, and
 * never retries. Errors give only the cause; the caller adds the file's name. */
#pragma once

#include "pipeline/base/error.h"
#include "readers/containers/random_file.h"
#include "readers/formats/arrow_c_data.h"

#define ARROW_PLUGIN_FILE "pipeline-arrow.so"
#define ARROW_PLUGIN_ENTRY "pipeline_arrow"
enum { ARROW_PLUGIN_VERSION = 1 };

typedef enum TableKind { TABLE_PARQUET, TABLE_ORC, TABLE_ARROW_FILE, TABLE_ARROW_STREAM } TableKind;

typedef struct TableReader TableReader;
typedef struct TableCalls {
    /* Reads the schema, for the caller to release. An Arrow stream is read in order, and `groups`
     * is then UINT64_MAX. No call of this reader holds more than `most_bytes` in Arrow's buffers.
     */
    TableReader *(*open)(TableKind kind, RandomFile *file, uint64_t most_bytes, ArrowSchema *schema,
                         uint64_t *groups, Error *error);

    /* Any number of threads may call at once, except for a stream. Every call needs the same
     * projection. After a stream's last group, the array's `release` is NULL. The result may
     * outlive the reader. */
    bool (*read)(TableReader *reader, uint64_t group, const Projection *projection,
                 RowGroup *result, Error *error);
    void (*close)(TableReader *reader);
} TableCalls;

typedef struct ParquetWriter ParquetWriter;
typedef struct WriterCalls {
    /* These two release the schema and the array. Each array becomes a row group. */
    ParquetWriter *(*open)(const char *path, ArrowSchema *schema, Error *error);
    bool (*write)(ParquetWriter *writer, ArrowArray *rows, Error *error);

    /* Writes the footer, and frees the writer. */
    bool (*close)(ParquetWriter *writer, Error *error);
} WriterCalls;

typedef enum Reply {
    REPLY_DONE,
    REPLY_BROKEN,  /* the same request may succeed later */
    REPLY_REFUSED, /* it will not */
    REPLY_MISSING, /* there is no such object */
} Reply;

typedef struct ObjectStatus {
    uint64_t size;
    int64_t modified_at; /* in seconds since 1970 */
    bool is_folder;
} ObjectStatus;

typedef struct ObjectTag {
    char text[128];
} ObjectTag;

typedef void ObjectVisitor(void *context, const char *path, ObjectStatus status);

/* A path is BUCKET/KEY. Any thread may call. */
typedef struct StoreCalls {
    Reply (*look_up)(const char *path, ObjectStatus *status, Error *error);

    /* The object's ETag, which changes with its content. */
    Reply (*get_tag)(const char *path, ObjectTag *tag, Error *error);

    /* A missing folder is empty. The visitor is called only if the whole listing has succeeded. */
    Reply (*list)(const char *path, bool is_recursive, ObjectVisitor *visit, void *context,
                  Error *error);
    Reply (*read)(const char *path, uint64_t offset, size_t size, void *to, Error *error);

    /* The object appears whole, or not at all. */
    Reply (*upload)(const char *file, const char *path, Error *error);
    Reply (*remove_folder)(const char *path, Error *error);

    /* After any request, this must be called before the process exits; `atexit` is too late. */
    void (*disconnect)(void);
} StoreCalls;

typedef struct ArrowPlugin {
    int version;
    const char *arrow_version;
    const TableCalls *tables;
    const WriterCalls *writer;
    const StoreCalls *store;
} ArrowPlugin;
