/* Whole files and folders, with errors that name the path. */
#pragma once

#include "pipeline/base/bytes.h"

#include <stdint.h>

/* Appends the file, and a NUL after it. A file longer than `limit` is an error. */
bool file_read(const char *path, size_t limit, Bytes *bytes, Error *error);

/* Writes all of it at this offset. `path` is for the error. */
bool file_write_at(int descriptor, const char *path, const void *bytes, size_t size,
                   uint64_t offset, Error *error);

/* Creates or empties a file; -1 on failure. `end` closes it, if it is open, and makes it durable if
 * it was `written`. */
int file_begin(const char *path, Error *error);
bool file_end(int descriptor, const char *path, bool written, Error *error);

/* Both are durable. */
bool file_create(const char *path, const void *bytes, size_t size, Error *error);
bool file_copy(const char *from, const char *to, Error *error);

bool file_move(const char *from, const char *to, Error *error);

/* Puts the bytes under this name, durably and at once: a reader sees the old file or the new. */
bool file_replace(const char *path, const void *bytes, size_t size, Error *error);

bool file_exists(const char *path);

/* Creates the folder and its missing parents. */
bool folder_create(const char *path, Error *error);

/* Makes the folder's entries durable. */
bool folder_sync(const char *path, Error *error);

/* Adds the names in a folder, in natural order. A missing folder has none. */
bool folder_list(const char *path, Strings *names, Error *error);

/* Removes a file, or a folder and all in it, without following links. It may be missing. */
bool path_remove(const char *path, Error *error);

/* "folder/name" in a buffer of the caller's, for use within one expression or block. */
typedef struct Path {
    char text[4096];
} Path;
Path path_join(const char *folder, const char *name);
