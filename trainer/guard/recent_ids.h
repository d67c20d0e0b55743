/* Remembers the recent ids of one field, and the block of records in which each first came. It is a
 * cache of fixed size in which frequent ids stay. Unlike the embedding table it needs no training,
 * and does not depend on admission, on eviction or on which process holds a row. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* An id is known once this many blocks have passed since its first. So a field whose few values
 * have all changed looks new for long enough to trip the guard. */
enum { BLOCKS_UNTIL_KNOWN = 7 };

typedef struct RecentId {
    uint16_t tag_and_uses; /* 14 bits of the key, and a count that collisions wear down */
    uint16_t first_block;
} RecentId;

/* Returns whether the key is known in this block, and remembers it if `learns`. `size` is a power
 * of two, and the ids start as zeros. */
static inline bool recent_ids_use(RecentId *ids, size_t size, uint64_t key, uint16_t block,
                                  bool learns)
{
    enum { USES = 3, OLDEST = 1000, MOST_AHEAD = 4096 };
    RecentId *id = &ids[key & (size - 1)];
    unsigned tag = (uint16_t)(key >> 32) & ~(unsigned)USES, uses = id->tag_and_uses & USES;
    unsigned is_there = (uses != 0) & ((id->tag_and_uses ^ tag) <= USES);

    /* The count of blocks wraps around, so the age of an id that is in use is limited. It is
     * negative after the guard has set the count back to the start of a fault. */
    int age = (uint16_t)(block - id->first_block + MOST_AHEAD) - MOST_AHEAD;
    uint16_t first = age > OLDEST ? (uint16_t)(block - OLDEST) : id->first_block;

    /* Whether an id is there cannot be predicted, so the outcome is chosen by an index. */
    enum { REPLACED, WORN, USED };
    RecentId outcomes[] = {[REPLACED] = {(uint16_t)(tag | 1), block},
                           [WORN] = {(uint16_t)(id->tag_and_uses - 1), id->first_block},
                           [USED] = {(uint16_t)(id->tag_and_uses + (uses < USES)), first}};
    if (learns)
        *id = outcomes[is_there * USED + (!is_there & (uses > 1))];
    return is_there & (age >= BLOCKS_UNTIL_KNOWN);
}
