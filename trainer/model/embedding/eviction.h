/* Admission and eviction: which keys get a row, and which rows are removed. Eviction scans one
 * shard at a time, so it never stalls a step for long. Called by resolve.c. */
#pragma once

#include "trainer/model/embedding/table.h"

/* Sets the clock, and removes rows that are older than evict_after. Each shard is scanned eight
 * times in that span, so a row may stay up to an eighth longer. */
void eviction_advance(Table *table, uint64_t clock);

/* Evicts until each shard has room for these keys, even if all of them are new. */
void eviction_make_room(Table *table, const uint64_t *keys, size_t count);

/* Counts the uses of the keys whose indexes are in `absent`. Leaves in `absent` those that have
 * now reached admit_after, and returns how many they are. */
size_t eviction_admit(Table *table, const uint64_t *keys, const uint32_t *uses, uint32_t *absent,
                      size_t count);
