/* Decides which keys get a row, and which rows are evicted. An eviction looks at one shard at a
 * time, so none stalls a step for long. The two functions that evict work on one lane, and return
 * how many rows they have removed. */
#pragma once

#include "trainer/model/embedding/table.h"

/* Sets the clock, and removes rows that are older than evict_after. Each shard is scanned eight
 * times in that span, so a row may stay up to an eighth longer. */
size_t eviction_advance(Table *table, Lane *lane, uint64_t clock);

/* Evicts until each shard has room for these keys, even if all of them are new. */
size_t eviction_make_room(Table *table, Lane *lane, const uint64_t *keys, size_t count);

/* Counts the uses of the keys whose indexes are in `absent`. Leaves in `absent` those that have
 * now reached admit_after, and returns how many they are. */
size_t eviction_admit(Table *table, const uint64_t *keys, const uint32_t *uses, uint32_t *absent,
                      size_t count);
