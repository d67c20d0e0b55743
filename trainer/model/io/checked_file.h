/* Opens the files of a model's folder, and checks them against their recorded sizes and XXH3s. */
#pragma once

#include "pipeline/base/json.h"

typedef struct FileSum {
    uint64_t size, xxh3;
} FileSum;

/* Opens `name` in the folder with this descriptor. Anything but a regular file is refused, since
 * reading a named pipe or a device might never end. On failure it returns -1, and errno is ENOENT
 * only if the file is missing. `path` is for error messages, here and below. */
int file_open_regular(int folder, const char *name, const char *path, Error *error);

/* Both read the whole file. */
bool file_sum(int descriptor, const char *path, FileSum *sum, Error *error);
bool file_check_sum(int descriptor, const char *path, FileSum expected, Error *error);

bool file_check_size(int descriptor, const char *path, FileSum expected, Error *error);

/* A file's entry in checksums.json or manifest.json. A missing entry matches no file. */
json_t *file_sum_to_json(FileSum sum);
FileSum file_sum_of_json(const json_t *entry);
