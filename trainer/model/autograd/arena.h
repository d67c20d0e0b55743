/* Device memory that is taken piece by piece and given back all at once. Start from a zeroed
 * one. */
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

/* Also replaces several slabs by one that would have been enough, so that batches of many sizes
 * leave no holes. */
void arena_renew(Arena *arena, Device *device);
void arena_free(Arena *arena, Device *device);
