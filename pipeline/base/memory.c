#include "pipeline/base/memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void (*exhaustion_handler)(size_t bytes);

void memory_on_exhaustion(void (*handler)(size_t bytes))
{
    exhaustion_handler = handler;
}

_Noreturn void memory_exhausted(size_t bytes)
{
    if (exhaustion_handler)
        exhaustion_handler(bytes);
    abort();
}

/* A product that overflows becomes a size that no allocator grants. */
static size_t product(size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes))
        return PTRDIFF_MAX;
    return bytes ? bytes : 1;
}

void *memory_allocate(size_t count, size_t size)
{
    size_t bytes = product(count, size);
    void *memory;
    if (posix_memalign(&memory, CACHE_LINE, bytes) != 0)
        memory_exhausted(bytes);
    return memset(memory, 0, bytes);
}

void *memory_resize(void *memory, size_t count, size_t size)
{
    size_t bytes = product(count, size);
    void *resized = realloc(memory, bytes);
    if (!resized)
        memory_exhausted(bytes);
    return resized;
}

void *pages_reserve(size_t bytes)
{
    size_t size = round_up(bytes, HUGE_PAGE);
    char *mapped = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    size_t slack = round_up((uintptr_t)mapped, HUGE_PAGE) - (uintptr_t)mapped;
    if (slack)
        munmap(mapped, slack);
    munmap(mapped + slack + size, HUGE_PAGE - slack);
    madvise(mapped + slack, size, MADV_HUGEPAGE);
    return mapped + slack;
}

void pages_release(void *pages, size_t bytes)
{
    if (pages)
        munmap(pages, round_up(bytes, HUGE_PAGE));
}

void pages_discard(void *start, size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t slack = round_up((uintptr_t)start, page) - (uintptr_t)start;
    if (bytes >= slack + page)
        madvise((char *)start + slack, (bytes - slack) / page * page, MADV_DONTNEED);
}
