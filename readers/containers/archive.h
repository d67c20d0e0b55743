/* Reads tar and zip, and the compressors other than gzip, through libarchive. Nothing is unpacked
 * to disk. */
#pragma once

#include "readers/containers/stream.h"

/* Each borrows the stream below it. Reading an archive's stream gives its current member. */
Stream *stream_decompress(Stream *below, Error *error);
Stream *archive_open(Stream *below, Error *error);

/* Moves to the next member that is a regular file, and names it. After the last the name is NULL,
 * and the archive has been checked to its end. Concatenated tars count as one. */
bool archive_next(Stream *archive, const char **name, Error *error);
