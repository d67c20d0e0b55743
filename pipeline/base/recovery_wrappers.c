/* Records resources for recovery.h. With `--wrap=NAME`, the linker sends the calls
 * of NAME to __wrap_NAME, and __real_NAME is the original. That applies only to the objects being
 * linked, so the calls of a program that loads libpipeline are not affected. tools/rules.mk wraps
 * each function that is declared here with WRAPPED.
 *
 * Outside a recovery point, a wrapper behaves exactly as the original does. */
#include "pipeline/base/memory.h"
#include "pipeline/base/recovery.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name

WRAPPED(malloc);
WRAPPED(calloc);
WRAPPED(realloc);
WRAPPED(posix_memalign);
WRAPPED(aligned_alloc);
WRAPPED(free);
WRAPPED(open);
WRAPPED(openat);
WRAPPED(close);
WRAPPED(fopen);
WRAPPED(fclose);
WRAPPED(opendir);
WRAPPED(closedir);
WRAPPED(iconv_open);
WRAPPED(iconv_close);
WRAPPED(pages_reserve);
WRAPPED(pages_release);
WRAPPED(memory_exhausted);

// NOLINTBEGIN(performance-no-int-to-ptr)
static void release_block(uintptr_t handle, size_t size)
{
    (void)size;
    __real_free((void *)handle);
}

static void release_descriptor(uintptr_t handle, size_t size)
{
    (void)size;
    __real_close((int)handle - 1);
}

static void release_stream(uintptr_t handle, size_t size)
{
    (void)size;
    __real_fclose((FILE *)handle);
}

static void release_folder(uintptr_t handle, size_t size)
{
    (void)size;
    __real_closedir((DIR *)handle);
}

static void release_converter(uintptr_t handle, size_t size)
{
    (void)size;
    __real_iconv_close((iconv_t)handle);
}

static void release_pages(uintptr_t handle, size_t size)
{
    __real_pages_release((void *)handle, size);
}
// NOLINTEND(performance-no-int-to-ptr)

void __wrap_memory_exhausted(size_t bytes)
{
    if (!recovery_is_active())
        __real_memory_exhausted(bytes);
    Error error;
    error_out_of_memory(&error, bytes);
    recovery_interrupt(&error);
}

static void *record_block(void *block, size_t size)
{
    if (block)
        recovery_add((uintptr_t)block, size, release_block);
    else if (recovery_is_active())
        __wrap_memory_exhausted(size);
    return block;
}

void *__wrap_malloc(size_t size)
{
    recovery_prepare();
    return record_block(__real_malloc(size), size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    recovery_prepare();
    return record_block(__real_calloc(count, size), count * size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    recovery_prepare();
    return record_block(__real_aligned_alloc(alignment, size), size);
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t size)
{
    recovery_prepare();
    int status = __real_posix_memalign(block, alignment, size);
    record_block(status == 0 ? *block : NULL, size);
    return status;
}

void *__wrap_realloc(void *block, size_t size)
{
    if (!block) {
        recovery_prepare();
        return record_block(__real_realloc(NULL, size), size);
    }
    uintptr_t before = (uintptr_t)block;
    void *resized = __real_realloc(block, size);
    if (resized || !size)
        recovery_move(before, (uintptr_t)resized);
    else if (recovery_is_active())
        __wrap_memory_exhausted(size);
    return resized;
}

void __wrap_free(void *block)
{
    recovery_remove((uintptr_t)block);
    __real_free(block);
}

void *__wrap_pages_reserve(size_t bytes)
{
    recovery_prepare();
    void *pages = __real_pages_reserve(bytes);
    if (pages) {
        recovery_add((uintptr_t)pages, bytes, release_pages);
    } else if (recovery_is_active()) {
        Error error;
        error_set(&error,
                  "out of memory: cannot reserve %zu MB of address space (see ulimit -v and -d)",
                  bytes >> 20);
        recovery_interrupt(&error);
    }
    return pages;
}

void __wrap_pages_release(void *pages, size_t bytes)
{
    recovery_remove((uintptr_t)pages);
    __real_pages_release(pages, bytes);
}

/* `handle` is 0 if opening `name` failed. A caller might take that failure for a missing or damaged
 * file, so a lack of memory interrupts it. */
static void record_opened(uintptr_t handle, Release *release, const char *name)
{
    if (handle) {
        recovery_add(handle, 0, release);
    } else if (errno == ENOMEM && recovery_is_active()) {
        Error error;
        error_set(&error, "out of memory, opening %s", name);
        recovery_interrupt(&error);
    }
}

/* A descriptor's handle is one more than its number, so that of -1 is 0. */
static uintptr_t handle_of(int descriptor)
{
    return (uintptr_t)descriptor + 1;
}

static bool has_mode(int flags)
{
    return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
}

int __wrap_open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = has_mode(flags) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    recovery_prepare();
    int descriptor = __real_open(path, flags, mode);
    record_opened(handle_of(descriptor), release_descriptor, path);
    return descriptor;
}

int __wrap_openat(int folder, const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = has_mode(flags) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    recovery_prepare();
    int descriptor = __real_openat(folder, path, flags, mode);
    record_opened(handle_of(descriptor), release_descriptor, path);
    return descriptor;
}

int __wrap_close(int descriptor)
{
    recovery_remove(handle_of(descriptor));
    return __real_close(descriptor);
}

FILE *__wrap_fopen(const char *path, const char *mode)
{
    recovery_prepare();
    FILE *stream = __real_fopen(path, mode);
    record_opened((uintptr_t)stream, release_stream, path);
    return stream;
}

int __wrap_fclose(FILE *stream)
{
    recovery_remove((uintptr_t)stream);
    return __real_fclose(stream);
}

DIR *__wrap_opendir(const char *path)
{
    recovery_prepare();
    DIR *folder = __real_opendir(path);
    record_opened((uintptr_t)folder, release_folder, path);
    return folder;
}

int __wrap_closedir(DIR *folder)
{
    recovery_remove((uintptr_t)folder);
    return __real_closedir(folder);
}

/* If memory runs out while glibc loads an encoding's module, it reports an unknown encoding. A
 * second attempt then succeeds, or fails earlier with ENOMEM. */
iconv_t __wrap_iconv_open(const char *to, const char *from)
{
    recovery_prepare();
    iconv_t converter = __real_iconv_open(to, from);
    if ((intptr_t)converter == -1 && errno == EINVAL && recovery_is_active())
        converter = __real_iconv_open(to, from);
    record_opened((intptr_t)converter == -1 ? 0 : (uintptr_t)converter, release_converter, from);
    return converter;
}

int __wrap_iconv_close(iconv_t converter)
{
    recovery_remove((uintptr_t)converter);
    return __real_iconv_close(converter);
}
