#include "trainer/model/io/checked_file.h"

#include "pipeline/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_STATIC_LINKING_ONLY /* for the size of the state, in an error message */
#include <xxhash.h>

enum { PIECE = 256 << 10 };

int file_open_regular(int folder, const char *name, const char *path, Error *error)
{
    struct stat status;
    int descriptor = openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) {
        int cause = errno;
        error_system(error, "%s", path);
        errno = cause;
        return -1;
    }
    if (!fstat(descriptor, &status) && S_ISREG(status.st_mode))
        return descriptor;
    close(descriptor);
    error_set(error, "%s is not a plain file", path);
    errno = EINVAL;
    return -1;
}

/* A recovery point does not know of xxHash's state, so nothing is allocated while it exists. */
bool file_sum(int descriptor, const char *path, FileSum *sum, Error *error)
{
    char *piece = memory_resize(NULL, PIECE, 1);
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        memory_exhausted(sizeof(XXH3_state_t));
    XXH3_64bits_reset(state);
    off_t size = 0;
    ssize_t got;
    for (; (got = pread(descriptor, piece, PIECE, size)) > 0; size += got)
        XXH3_64bits_update(state, piece, (size_t)got);
    if (got < 0)
        error_system(error, "cannot read %s", path);
    *sum = (FileSum){(uint64_t)size, XXH3_64bits_digest(state)};
    XXH3_freeState(state);
    free(piece);
    return got == 0;
}

bool file_check_size(int descriptor, const char *path, FileSum expected, Error *error)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return error_system(error, "cannot read %s", path);
    if ((uint64_t)status.st_size != expected.size)
        return error_set(error, "%s is damaged: its size is wrong", path);
    return true;
}

bool file_check_sum(int descriptor, const char *path, FileSum expected, Error *error)
{
    FileSum found;
    if (!file_check_size(descriptor, path, expected, error) ||
        !file_sum(descriptor, path, &found, error))
        return false;
    if (found.xxh3 != expected.xxh3)
        return error_set(error, "%s is damaged: its checksum is wrong", path);
    return true;
}

json_t *file_sum_to_json(FileSum sum)
{
    return json_pack("{so so}", "size", json_count(sum.size), "xxh3", json_bits(sum.xxh3));
}

FileSum file_sum_of_json(const json_t *entry)
{
    return (FileSum){json_get_count(entry, "size"), json_get_bits(entry, "xxh3")};
}
