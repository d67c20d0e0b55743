/* Bytes that can be read at any offset, as a columnar file needs. */
#pragma once

#include "pipeline/base/error.h"

#include <stdint.h>
#include <sys/types.h>

typedef struct RandomFile RandomFile;
struct RandomFile {
    /* Returns fewer than `size` bytes only at the end, or -1. Any number of threads may call. */
    ssize_t (*read)(RandomFile *file, uint64_t offset, size_t size, void *to, Error *error);
    uint64_t size;
    bool is_remote; /* each read is a request, so reads should be few and large */
};
