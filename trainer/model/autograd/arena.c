#include "trainer/model/autograd/arena.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

enum { SMALLEST_SLAB = 1 << 20 };

typedef struct Slab {
    char *memory;
    size_t size, used;
} Slab;

void *arena_take(Arena *arena, Device *device, size_t bytes, Error *error)
{
    size_t enough = arena->count ? 0 : arena->peak + arena->peak / 8;
    bytes = round_up(bytes, CACHE_LINE);
    arena->used += bytes;
    arena->peak = MAXIMUM(arena->peak, arena->used);
    Slab *slab = arena->slabs;
    for (size_t i = 0; i < arena->count; i++, slab++)
        if (slab->size - slab->used >= bytes)
            return slab->memory + (slab->used += bytes) - bytes;

    size_t size = MAXIMUM(MAXIMUM(bytes, enough), SMALLEST_SLAB);
    char *memory = error->kind ? NULL : device->allocate(device, size, error);
    if (!memory)
        return NULL;
    ARRAY_RESERVE(arena->slabs, arena->capacity, arena->count + 1);
    arena->slabs[arena->count++] = (Slab){memory, size, bytes};
    return memory;
}

void arena_clear(Arena *arena)
{
    arena->used = 0;
    for (size_t i = 0; i < arena->count; i++)
        arena->slabs[i].used = 0;
}

static void release_slabs(Arena *arena, Device *device)
{
    while (arena->count)
        device->release(device, arena->slabs[--arena->count].memory);
}

void arena_renew(Arena *arena, Device *device)
{
    if (arena->count > 1)
        release_slabs(arena, device);
    arena_clear(arena);
}

void arena_free(Arena *arena, Device *device)
{
    release_slabs(arena, device);
    free(arena->slabs);
}
