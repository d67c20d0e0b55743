/* How several processes divide numbered items, such as inputs or keys, among themselves. */
#pragma once

#include "pipeline/base/random.h"

#include <stdbool.h>

/* One process's part of the items. A zeroed Partition contains every item. */
typedef struct Partition {
    uint32_t rank, size;
} Partition;

#define PARTITION_EMPTY ((Partition){1, 1})

static inline bool partition_has(Partition partition, uint64_t number)
{
    return partition.rank == (partition.size > 1 ? number % partition.size : 0);
}

/* The rank that owns a key. The key is hashed again, so that each rank's keys still spread over the
 * whole of its hash table. */
static inline uint32_t partition_of_key(uint64_t key, uint32_t owners)
{
    return random_below(random_mix(key), owners);
}
