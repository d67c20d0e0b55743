/* A binary heap of numbers, smallest first, in a Bytes. */
#pragma once

#include "pipeline/base/bytes.h"

#include <stdint.h>

static inline void heap_push(Bytes *heap, uint64_t item)
{
    bytes_reserve(heap, sizeof item);
    uint64_t *items = (uint64_t *)heap->data;
    size_t at = heap->size / sizeof item;
    for (; at && items[(at - 1) / 2] > item; at = (at - 1) / 2)
        items[at] = items[(at - 1) / 2];
    items[at] = item;
    heap->size += sizeof item;
}

static inline uint64_t heap_pop(Bytes *heap)
{
    uint64_t *items = (uint64_t *)heap->data, least = items[0];
    size_t count = (heap->size -= sizeof least) / sizeof least, at = 0;
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && items[child + 1] < items[child];
        if (items[child] >= items[count])
            break;
        items[at] = items[child];
    }
    items[at] = items[count];
    return least;
}
