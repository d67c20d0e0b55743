/* Which keys get a row, and which rows go. Evictions look at one shard at a time, so none stalls a
 * step for long. For table.c. */
#pragma once

#include "trainer/model/embedding/table.h"

/* Sets the clock, and drops rows that have passed evict_after. Each shard is looked at eight times
 * in that span, so a row may outstay it by an eighth. */
void eviction_advance(Table *table, uint64_t clock);

/* Evicts until each shard could take these keys, were they all new. */
void eviction_make_room(Table *table, const uint64_t *keys, size_t count);

/* Counts the sightings of the keys that `absent` picks out. Keeps there the ones that have now had
 * enough, and returns their count. */
size_t eviction_admit(Table *table, const uint64_t *keys, const uint32_t *uses, uint32_t *absent,
                      size_t count);
