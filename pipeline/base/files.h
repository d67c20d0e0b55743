/* Whole files and folders, with errors that name the path. */
#pragma once

#include "pipeline/base/bytes.h"

#include <stdint.h>

/* Appends the file, and a NUL after it. A file longer than `limit` is an error. */
bool file_read(const char *path, size_t limit, Bytes *bytes, Error *error);

/* Fails if the path is a pipe, a device or a folder. Reading a pipe might never end. */
bool file_check_plain(const char *path, Error *error);

/* Writes all the bytes at this offset. `path` is used only in the error message. */
bool file_write_at(int descriptor, const char *path, const void *bytes, size_t size,
                   uint64_t offset, Error *error);

/* file_begin creates or truncates a file, and returns its descriptor or -1. file_end closes the
 * descriptor if it is not -1, and first syncs it to disk if `written` is true. */
int file_begin(const char *path, Error *error);
bool file_end(int descriptor, const char *path, bool written, Error *error);

/* Both functions sync the new file to disk. */
bool file_create(const char *path, const void *bytes, size_t size, Error *error);
bool file_copy(const char *from, const char *to, Error *error);

bool file_move(const char *from, const char *to, Error *error);

/* Replaces a file atomically and syncs it: a reader sees either the old file or the new one. */
bool file_replace(const char *path, const void *bytes, size_t size, Error *error);

bool file_exists(const char *path);

/* Creates the folder and its missing parents. */
bool folder_create(const char *path, Error *error);

/* Syncs the folder's entries to disk. */
bool folder_sync(const char *path, Error *error);

/* Adds the names in a folder, in natural order. A missing folder has none. */
bool folder_list(const char *path, Strings *names, Error *error);

/* Removes a file, or a folder and its contents, without following links. A missing path is no
 * error. */
bool path_remove(const char *path, Error *error);

/* Returns "folder/name" by value, so there is nothing to free. */
typedef struct Path {
    char text[4096];
} Path;
Path path_join(const char *folder, const char *name);

/* The path up to its last slash, or "." if it has none. */
Path path_parent(const char *path);

/* A name for mkstemp or mkdtemp, in TMPDIR or else in /tmp. */
Path temporary_template(void);
