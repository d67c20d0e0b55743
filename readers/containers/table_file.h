/* A Parquet, ORC or Arrow file that is open in the Arrow plugin. */
#pragma once

#include "readers/arrow/plugin.h"
#include "readers/containers/stream.h"

/* Whether a file with this start is columnar. */
bool table_recognise(const char *bytes, size_t size, TableKind *kind);

/* It must not move while it is open. */
typedef struct TableFile {
    RandomFile own; /* over `descriptor`, or for an Arrow stream over `stream` */
    Stream *stream;
    int descriptor;
    bool is_copy; /* `descriptor` is a temporary file */

    TableKind kind;
    const char *format;     /* parquet, orc or arrow */
    const char *group_noun; /* row group, stripe or record batch */
    const TableCalls *calls;
    TableReader *reader;
    ArrowSchema schema;
    uint64_t size, groups; /* `groups` is UINT64_MAX for an Arrow stream */

    /* A hash of the size and of both ends of the file, where its footer describes every row group.
     * For an Arrow stream, a hash of all the bytes read so far. */
    uint64_t fingerprint;
} TableFile;

/* The stream's start must have been recognised. One that cannot seek is first copied to a temporary
 * file, unless it is an Arrow stream. Close the table even after a failure. */
bool table_file_open(TableFile *table, Stream *stream, const Config *config, Error *error);
void table_file_close(TableFile *table);
