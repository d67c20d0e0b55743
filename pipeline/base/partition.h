/* How several processes divide numbered things among themselves. */
#pragma once

#include "pipeline/base/random.h"

#include <stdbool.h>

/* Zeroed, it is everything. */
typedef struct Partition {
    uint32_t rank, size;
} Partition;

#define PARTITION_EMPTY ((Partition){1, 1})

static inline bool partition_has(Partition share, uint64_t number)
{
    return share.rank == (share.size > 1 ? number % share.size : 0);
}

/* Mixed again, so that each owner's keys still spread over all of its table. */
static inline uint32_t partition_of_key(uint64_t key, uint32_t owners)
{
    return random_below(random_mix(key), owners);
}
