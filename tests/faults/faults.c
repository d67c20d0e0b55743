/* A library to preload, which makes one call of the C library fail. FAULT=KIND:N picks the Nth call
 * of a kind since the program started, and says on stderr when that has come. Calls that came by
 * the same chain of callers count once.
 *
 *   allocation   the heap, mappings and threads
 *   write        writing to a file, and making a file, a symbolic link or a folder
 *   sync         fsync and fdatasync
 *   rename       renaming, linking and removing
 *   full         as write, but all later ones fail too
 *
 * With FAULT=stall:TEXT nothing fails. An fsync of a file whose path has TEXT waits for as long as
 * the working directory has a file named "stall", and makes one named "stalled".
 *
 * With FAULT=count:0 nothing fails, and the number of allocations is printed at exit.
 */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

/* Defines `name`, which either fails or is the C library's own. */
#define WRAP(kind, number, failure, name, parameters, ...)                \
    EXPORTED __typeof__(failure) name parameters                          \
    {                                                                     \
        return fails(kind, number) ? (failure) : REAL(name)(__VA_ARGS__); \
    }

static const char *chosen;
static bool lasts;
static atomic_long left, allocations;
static atomic_bool is_spared;

__attribute__((constructor)) static void start(void)
{
    const char *fault = getenv("FAULT"), *colon = fault ? strchr(fault, ':') : NULL;
    if (!colon)
        return;
    backtrace(&(void *){NULL}, 1); /* which allocates, the first time */
    left = strtol(colon + 1, NULL, 10);
    lasts = !strncmp(fault, "full", 4);
    chosen = lasts ? "write" : fault;
}

__attribute__((destructor)) static void finish(void)
{
    if (chosen && !strcmp(chosen, "count:0"))
        dprintf(STDERR_FILENO, "(%ld allocations)\n", allocations);
}

static bool is_new_chain(void)
{
    enum { DEPTH = 16, ALLOCATION_DEPTH = 6, BITS = 22 };
    static atomic_bool seen[1 << BITS];
    void *callers[DEPTH];
    uint64_t hash = 0;
    for (int i = backtrace(callers, *chosen == 'a' ? ALLOCATION_DEPTH : DEPTH); i-- > 0;)
        hash = (hash ^ (uintptr_t)callers[i]) * 0x9e3779b97f4a7c15;
    return !atomic_exchange(&seen[hash >> (64 - BITS)], true);
}

static bool fails(const char *kind, int number)
{
    static const char NOTE[] = "(the fault has come)\n";
    allocations += *kind == 'a';
    if (!chosen || is_spared || strncmp(chosen, kind, strlen(kind)) != 0)
        return false;
    if (left <= 0 ? !lasts : !is_new_chain() || --left != 0)
        return false;
    if (write(STDERR_FILENO, NOTE, sizeof NOTE - 1) < 0)
        abort();
    errno = number;
    return true;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
WRAP("allocation", ENOMEM, NULL, malloc, (size_t size), size)
WRAP("allocation", ENOMEM, NULL, calloc, (size_t count, size_t size), count, size)
WRAP("allocation", ENOMEM, NULL, realloc, (void *old, size_t size), old, size)
WRAP("allocation", ENOMEM, ENOMEM, posix_memalign, (void **to, size_t align, size_t size), to,
     align, size)
WRAP("allocation", ENOMEM, MAP_FAILED, mmap,
     (void *at, size_t size, int access, int flags, int file, off_t offset), at, size, access,
     flags, file, offset)
WRAP("allocation", ENOMEM, ENOMEM, pthread_create,
     (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *argument), thread,
     how, run, argument)

WRAP("write", ENOSPC, (ssize_t)-1, pwrite, (int file, const void *bytes, size_t size, off_t offset),
     file, bytes, size, offset)
WRAP("write", ENOSPC, (ssize_t)-1, sendfile, (int to, int from, off_t *offset, size_t size), to,
     from, offset, size)
WRAP("write", ENOSPC, -1, symlink, (const char *target, const char *path), target, path)
WRAP("write", ENOSPC, -1, truncate, (const char *path, off_t size), path, size)
WRAP("write", ENOSPC, -1, ftruncate, (int file, off_t size), file, size)

WRAP("sync", EIO, -1, fdatasync, (int file), file)

WRAP("rename", EIO, -1, rename, (const char *from, const char *to), from, to)
WRAP("rename", EIO, -1, renameat2,
     (int here, const char *from, int there, const char *to, unsigned flags), here, from, there, to,
     flags)
WRAP("rename", EIO, -1, link, (const char *from, const char *to), from, to)
WRAP("rename", EIO, -1, unlink, (const char *path), path)
WRAP("rename", EIO, -1, remove, (const char *path), path)

/* Within these, glibc and OpenSSL crash if they get no memory. */
#define SPARE(type, name, parameters, ...)     \
    EXPORTED type name parameters;             \
    EXPORTED type name parameters              \
    {                                          \
        is_spared = true;                      \
        type result = REAL(name)(__VA_ARGS__); \
        is_spared = false;                     \
        return result;                         \
    }
SPARE(void *, zmq_ctx_new, (void), )
SPARE(int, curl_global_init, (long flags), flags)

static void stall_if_chosen(int file)
{
    static const char STALL[] = "stall:";
    if (!chosen || strncmp(chosen, STALL, strlen(STALL)) != 0)
        return;
    char entry[32], path[4096] = "";
    snprintf(entry, sizeof entry, "/proc/self/fd/%d", file);
    if (readlink(entry, path, sizeof path - 1) < 0 || !strstr(path, chosen + strlen(STALL)))
        return;
    if (access("stall", F_OK) == 0)
        close(creat("stalled", 0666));
    while (access("stall", F_OK) == 0)
        usleep(2000);
}

EXPORTED int fsync(int file)
{
    stall_if_chosen(file);
    return fails("sync", EIO) ? -1 : REAL(fsync)(file);
}

EXPORTED int mkdir(const char *path, mode_t mode)
{
    return access(path, F_OK) != 0 && fails("write", ENOSPC) ? -1 : REAL(mkdir)(path, mode);
}

EXPORTED int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return flags & O_CREAT && fails("write", ENOSPC) ? -1 : REAL(open)(path, flags, mode);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
