/* Finds a table's rows by key. The index is 256 separate hash tables, called shards. Each grows by
 * itself, so a step never waits for more than a small part to be rehashed. A bucket is one cache
 * line of row numbers, with one byte of each key as a tag. The whole key is stored only in the
 * row, which the caller is about to read anyway. */
#pragma once

#include "kernels/device.h"

enum { INDEX_SHARDS = 256, BUCKET_SLOTS = 12 };

/* The index's bytes for each row at worst, which is just after a shard has grown. */
enum { INDEX_BYTES_PER_ROW = 10 };

typedef struct Bucket {
    uint8_t tags[BUCKET_SLOTS]; /* 0 where empty */
    uint32_t spilled;           /* how many keys overflowed into a later bucket */
    uint32_t rows[BUCKET_SLOTS];
} Bucket;

typedef struct Shard {
    Bucket *buckets;
    uint32_t size, count; /* of buckets, and of keys */
} Shard;

typedef struct Index {
    Shard shards[INDEX_SHARDS];
    const char *rows; /* each starts with its key */
    size_t row_bytes;
    char *arena;
    size_t arena_size;
    _Atomic size_t arena_used, buckets;
    size_t full_size; /* the most buckets that a shard needs within the table's memory limit */
} Index;

/* False if the address space for this many rows is refused. */
bool index_init(Index *index, const void *rows, size_t row_bytes, size_t most_rows);
void index_free(Index *index);

/* Gives NO_ROW for a key that is absent. Prefetches the buckets and the rows. */
void index_find(const Index *index, const uint64_t *keys, size_t count, uint32_t *rows);

/* Prefetches the bucket that index_add will write for this key. */
void index_prefetch(const Index *index, uint64_t key);

/* Comes before each index_add. If it runs out of memory, the index is as it was. */
void index_make_room(Index *index, uint64_t key);

/* The key must be absent for `add`, with its row written, and present for `remove`. Different
 * threads may change different shards at once. */
void index_add(Index *index, uint64_t key, uint32_t row);
void index_remove(Index *index, uint64_t key, uint32_t row);

/* Makes room for about this many keys in all. */
void index_reserve(Index *index, size_t keys);

/* Writes the shard's `count` row numbers, in no useful order. */
void index_list(const Index *index, size_t shard, uint32_t *rows);

size_t index_bytes(const Index *index);

static inline size_t index_shard_of(uint64_t key)
{
    return key >> 56;
}
