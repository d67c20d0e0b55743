#include "pipeline/base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

bool file_check_plain(const char *path, Error *error)
{
    struct stat status;
    return stat(path, &status) != 0 || S_ISREG(status.st_mode) ||
           error_set(error, "%s is not a plain file", path);
}

bool file_read(const char *path, size_t limit, Bytes *bytes, Error *error)
{
    enum { STEP = 64 << 10 };
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return error_system(error, "cannot open %s", path);
    size_t start = bytes->size;
    ssize_t got;
    do {
        got = read(descriptor, bytes_reserve(bytes, STEP), STEP);
        bytes->size += got > 0 ? (size_t)got : 0;
    } while ((got > 0 && bytes->size - start <= limit) || (got < 0 && errno == EINTR));
    if (got < 0)
        error_system(error, "cannot read %s", path);
    else if (got > 0)
        error_set(error, "%s is longer than the limit of %zu bytes", path, limit);
    close(descriptor);
    bytes_append(bytes, "", 0);
    return got == 0;
}

bool file_write_at(int descriptor, const char *path, const void *bytes, size_t size,
                   uint64_t offset, Error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t wrote =
            pwrite(descriptor, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (wrote < 0 && errno != EINTR)
            return error_system(error, "cannot write %s", path);
        done += wrote > 0 ? (size_t)wrote : 0;
    }
    return true;
}

int file_begin(const char *path, Error *error)
{
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0)
        error_system(error, "cannot create %s", path);
    return descriptor;
}

bool file_end(int descriptor, const char *path, bool written, Error *error)
{
    written = written && (fsync(descriptor) == 0 || error_system(error, "cannot write %s", path));
    if (descriptor >= 0)
        close(descriptor);
    return written;
}

bool file_create(const char *path, const void *bytes, size_t size, Error *error)
{
    int descriptor = file_begin(path, error);
    return file_end(descriptor, path,
                    descriptor >= 0 && file_write_at(descriptor, path, bytes, size, 0, error),
                    error);
}

bool file_copy(const char *from, const char *to, Error *error)
{
    int source = open(from, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return error_system(error, "cannot open %s", from);
    int target = file_begin(to, error);
    ssize_t sent = target;
    while (sent >= 0 && (sent = sendfile(target, source, NULL, 1 << 30)) > 0)
        ;
    if (target >= 0 && sent < 0)
        error_system(error, "cannot copy %s to %s", from, to);
    close(source);
    return file_end(target, to, sent == 0, error);
}

bool file_move(const char *from, const char *to, Error *error)
{
    return rename(from, to) == 0 || error_system(error, "cannot rename %s to %s", from, to);
}

bool file_replace(const char *path, const void *bytes, size_t size, Error *error)
{
    char *temporary = string_format("%s.partial", path);
    bool done = file_create(temporary, bytes, size, error) && file_move(temporary, path, error);
    if (!done)
        unlink(temporary);
    free(temporary);
    return done;
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool folder_create(const char *path, Error *error)
{
    char *partial = string_copy(path);
    bool created = true;
    for (size_t i = 1, size = strlen(path); created && i <= size; i++) {
        if (path[i] && path[i] != '/')
            continue;
        partial[i] = '\0';
        created = mkdir(partial, 0777) == 0 || errno == EEXIST ||
                  error_system(error, "cannot create the folder %s", partial);
        partial[i] = path[i];
    }
    free(partial);
    return created;
}

bool folder_sync(const char *path, Error *error)
{
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Some network file systems cannot sync a folder, and have no need to. */
    bool synced = (descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL)) ||
                  error_system(error, "cannot sync the folder %s", path);
    if (descriptor >= 0)
        close(descriptor);
    return synced;
}

static int compare_names(const void *one, const void *other)
{
    return strverscmp(*(char *const *)one, *(char *const *)other);
}

/* scandir's allocations would be unknown to a recovery point. */
bool folder_list(const char *path, Strings *names, Error *error)
{
    DIR *folder = opendir(path);
    if (!folder)
        return errno == ENOENT || error_system(error, "cannot list %s", path);
    size_t first = names->count;
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry)
            break;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            strings_add(names, entry->d_name);
    }
    bool listed = errno == 0 || error_system(error, "cannot list %s", path);
    closedir(folder);
    if (names->count > first)
        qsort(names->items + first, names->count - first, sizeof *names->items, compare_names);
    return listed;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

bool path_remove(const char *path, Error *error)
{
    return nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT ||
           error_system(error, "cannot remove %s", path);
}

Path path_parent(const char *path)
{
    Path parent = {"."};
    const char *slash = strrchr(path, '/');
    if (slash)
        snprintf(parent.text, sizeof parent.text, "%.*s", slash == path ? 1 : (int)(slash - path),
                 path);
    return parent;
}

Path path_join(const char *folder, const char *name)
{
    /* A path that is too long is replaced by one that cannot be opened. A truncated path could name
     * another file. */
    Path path;
    if ((size_t)snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= sizeof path.text)
        memset(path.text, '.', sizeof path.text - 1);
    return path;
}

Path temporary_template(void)
{
    const char *folder = getenv("TMPDIR");
    return path_join(folder && *folder ? folder : "/tmp", "pipeline-XXXXXX");
}
