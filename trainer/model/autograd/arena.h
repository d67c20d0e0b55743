/* A bump allocator for device memory: allocations are freed all at once. Start from a zeroed one.
 */
#pragma once

#include "kernels/device.h"

typedef struct Arena {
    struct Slab *slabs;
    size_t count, capacity;
    size_t used, peak; /* in bytes */
} Arena;

/* Uninitialised, and aligned to a cache line. NULL once `error` is set. */
void *arena_take(Arena *arena, Device *device, size_t bytes, Error *error);
void arena_clear(Arena *arena);

/* Like arena_clear. If there are several slabs it also frees them, and the next allocation gets one
 * slab that is large enough for the peak. So batches of many sizes cause no fragmentation. */
void arena_renew(Arena *arena, Device *device);
void arena_free(Arena *arena, Device *device);
