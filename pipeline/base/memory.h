/* Allocation. Small requests do not return failure. When the heap is exhausted, they return to the
 * thread's recovery point if it has one (recovery.h), as in libpipeline and `serve`. Otherwise they
 * call the handler that `main` installed, which ends the process. That loses nothing, since a job
 * may be killed at any moment. Sizes that come from a file or a config are checked against a limit
 * first, and what grows with the model comes from pages_reserve. Release with free(). */
#pragma once

#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define MINIMUM(a, b) ((a) < (b) ? (a) : (b))
#define MAXIMUM(a, b) ((a) > (b) ? (a) : (b))

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

/* The handler must not return. Without one, exhaustion aborts. */
void memory_on_exhaustion(void (*handler)(size_t bytes));

/* Does what a failed request does. Call it when another library finds no memory. */
_Noreturn void memory_exhausted(size_t bytes);

/* Zeroed, and aligned to a cache line. */
void *memory_allocate(size_t count, size_t size) __attribute__((returns_nonnull));
void *memory_resize(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));

/* Makes room for `needed` elements in a growing array. New elements are not initialised. */
#define ARRAY_RESERVE(array, capacity, needed)                                \
    do {                                                                      \
        if ((needed) > (capacity)) {                                          \
            (capacity) = MAXIMUM((needed), (capacity) + (capacity) / 2 + 8);  \
            (array) = memory_resize((array), (capacity), sizeof((array)[0])); \
        }                                                                     \
    } while (0)

/* Zeroed address space on huge pages, which costs memory only once touched. A refusal returns to
 * the recovery point, or returns NULL if there is none. */
void *pages_reserve(size_t bytes);
void pages_release(void *pages, size_t bytes);

/* Hands the whole pages within a reserved range back to the system. They read as zeros again. */
void pages_discard(void *start, size_t bytes);

static inline size_t divide_up(size_t size, size_t divisor)
{
    return (size + divisor - 1) / divisor;
}

static inline size_t round_up(size_t size, size_t multiple)
{
    return divide_up(size, multiple) * multiple;
}
