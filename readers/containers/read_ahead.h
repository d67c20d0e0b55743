/* Reads a file's row groups on several threads, and hands them over in order. */
#pragma once

#include "readers/arrow/plugin.h"

typedef struct ReadAhead ReadAhead;

typedef struct ReadAheadOptions {
    const TableCalls *calls;
    TableReader *reader;
    const Projection *projection;
    uint64_t first, end; /* of the row groups */
    size_t threads;      /* also the most groups that are held ahead. It may be 0 */
} ReadAheadOptions;

ReadAhead *read_ahead_create(ReadAheadOptions options);

/* Waits for the reads in progress. */
void read_ahead_destroy(ReadAhead *ahead);

/* Starts the threads. Until then, read_ahead_take reads on the caller's thread. */
bool read_ahead_start(ReadAhead *ahead, Error *error);

/* Gives the next row group, as TableCalls.read does. */
bool read_ahead_take(ReadAhead *ahead, RowGroup *group, Error *error);
