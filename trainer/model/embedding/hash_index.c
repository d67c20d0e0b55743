#include "trainer/model/embedding/hash_index.h"

#include "pipeline/base/memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* A shard grows when its buckets hold this many keys on average. */
enum { FULL_AT = 10, FIND_BLOCK = 1024, AHEAD = 32, QUADRUPLED_BELOW = 1024 };

static uint8_t key_tag(uint64_t key)
{
    return (uint8_t)((uint8_t)key + !(uint8_t)key);
}

static Bucket *home_of(const Shard *shard, uint64_t key)
{
    return shard->buckets + ((uint64_t)(uint32_t)(key >> 16) * shard->size >> 32);
}

static Bucket *next_of(const Shard *shard, Bucket *bucket)
{
    return bucket + 1 < shard->buckets + shard->size ? bucket + 1 : shard->buckets;
}

static uint32_t slots_tagged(const Bucket *bucket, uint8_t tag)
{
#ifdef __SSE2__
    __m128i equal =
        _mm_cmpeq_epi8(_mm_load_si128((const __m128i *)bucket), _mm_set1_epi8((char)tag));
    return (uint32_t)_mm_movemask_epi8(equal) & ((1U << BUCKET_SLOTS) - 1);
#else
    uint32_t slots = 0;
    for (int i = 0; i < BUCKET_SLOTS; i++)
        slots |= (uint32_t)(bucket->tags[i] == tag) << i;
    return slots;
#endif
}

static const char *row_at(const Index *index, uint32_t row)
{
    return index->rows + row * index->row_bytes;
}

static uint64_t key_at(const Index *index, uint32_t row)
{
    uint64_t key;
    memcpy(&key, row_at(index, row), sizeof key);
    return key;
}

static uint32_t search(const Index *index, uint64_t key)
{
    const Shard *shard = &index->shards[index_shard_of(key)];
    Bucket *bucket = home_of(shard, key);
    for (uint32_t left = shard->size; left; left--, bucket = next_of(shard, bucket)) {
        for (uint32_t slots = slots_tagged(bucket, key_tag(key)); slots; slots &= slots - 1)
            if (key_at(index, bucket->rows[__builtin_ctz(slots)]) == key)
                return bucket->rows[__builtin_ctz(slots)];
        if (!bucket->spilled)
            break;
    }
    return NO_ROW;
}

/* A software pipeline of three stages, each AHEAD keys behind the one before and with no branch
 * that depends on memory, so that cache misses overlap: prefetch the bucket; guess the row from
 * its tag and prefetch it; confirm the guess. The few keys that remain undecided get a full
 * search. */
static void find_block(const Index *index, const uint64_t *keys, size_t count,
                       uint32_t *restrict rows)
{
    const Bucket *homes[FIND_BLOCK];
    char is_undecided[FIND_BLOCK];
    for (size_t lead = 0; lead < count + 2 * (size_t)AHEAD; lead++) {
        size_t i = lead;
        if (i < count)
            __builtin_prefetch(homes[i] =
                                   home_of(&index->shards[index_shard_of(keys[i])], keys[i]));
        if ((i -= AHEAD) < count) {
            uint32_t slots = slots_tagged(homes[i], key_tag(keys[i]));
            uint32_t row = homes[i]->rows[__builtin_ctz(slots | 1U << (BUCKET_SLOTS - 1))];
            rows[i] = row & -(uint32_t)(slots != 0); /* row 0 is never used, so it matches no key */
            is_undecided[i] = (char)(((slots & (slots - 1)) | homes[i]->spilled) != 0);
            __builtin_prefetch(row_at(index, rows[i]));
            __builtin_prefetch(homes[i] + (!slots & (homes[i]->spilled != 0)));
        }
        if ((i -= AHEAD) < count) {
            bool found = (key_at(index, rows[i]) == keys[i]) & (rows[i] != 0);
            rows[i] |= -(uint32_t)!found;
            is_undecided[i] = (char)(is_undecided[i] & !found);
        }
    }
    const char *end = is_undecided + count;
    for (const char *at = is_undecided; (at = memchr(at, true, (size_t)(end - at))); at++)
        rows[at - is_undecided] = search(index, keys[at - is_undecided]);
}

void index_find(const Index *index, const uint64_t *keys, size_t count, uint32_t *rows)
{
    for (size_t at = 0; at < count; at += FIND_BLOCK)
        find_block(index, keys + at, MINIMUM(FIND_BLOCK, count - at), rows + at);
}

static void place(Shard *shard, uint64_t key, uint32_t row)
{
    Bucket *bucket = home_of(shard, key);
    uint32_t empty;
    for (; !(empty = slots_tagged(bucket, 0)); bucket = next_of(shard, bucket))
        bucket->spilled++;
    bucket->tags[__builtin_ctz(empty)] = key_tag(key);
    bucket->rows[__builtin_ctz(empty)] = row;
    shard->count++;
}

void index_list(const Index *index, size_t number, uint32_t *rows)
{
    const Shard *shard = &index->shards[number];
    for (const Bucket *bucket = shard->buckets; bucket < shard->buckets + shard->size; bucket++)
        for (uint32_t slots = slots_tagged(bucket, 0) ^ ((1U << BUCKET_SLOTS) - 1); slots;
             slots &= slots - 1)
            *rows++ = bucket->rows[__builtin_ctz(slots)];
}

static bool is_in_arena(const Index *index, const void *memory)
{
    return (uintptr_t)memory - (uintptr_t)index->arena < index->arena_size;
}

/* Shards grow in turn, so the arena is released in the order that it was allocated, and the part
 * in use stays on huge pages. The arena runs out only if the keys are concentrated in a few
 * shards; the heap is used then. */
static void resize(Index *index, size_t number, size_t size)
{
    Shard *shard = &index->shards[number], old = *shard;
    uint32_t *rows = memory_resize(NULL, old.count, sizeof *rows);
    if (old.count)
        index_list(index, number, rows);

    size_t bytes = size * sizeof(Bucket);
    size_t at = atomic_fetch_add_explicit(&index->arena_used, bytes, memory_order_relaxed);
    bool fits = at + bytes <= index->arena_size;
    *shard = (Shard){fits ? (Bucket *)(index->arena + at) : memory_allocate(1, bytes),
                     (uint32_t)size, 0};
    index->buckets += size - old.size;
    for (size_t i = 0; i < old.count; i++) {
        if (i + AHEAD < old.count)
            __builtin_prefetch(row_at(index, rows[i + AHEAD]));
        place(shard, key_at(index, rows[i]), rows[i]);
    }
    free(rows);
    if (!is_in_arena(index, old.buckets))
        free(old.buckets);
    else
        pages_discard(old.buckets, old.size * sizeof(Bucket));
}

/* Larger steps rebuild less often, but they must not take a shard past INDEX_BYTES_PER_ROW at the
 * limit. While the whole index is under about 20 MB, its unused part costs little. */
static size_t grown_size(const Index *index, size_t size)
{
    if (size >= index->full_size)
        return size + size / 2;
    return MINIMUM(size < QUADRUPLED_BELOW ? 4 * size : 2 * size, index->full_size);
}

void index_prefetch(const Index *index, uint64_t key)
{
    __builtin_prefetch(home_of(&index->shards[index_shard_of(key)], key), 1);
}

void index_make_room(Index *index, uint64_t key)
{
    const Shard *shard = &index->shards[index_shard_of(key)];
    if (shard->count >= (uint64_t)shard->size * FULL_AT)
        resize(index, index_shard_of(key), grown_size(index, shard->size));
}

void index_add(Index *index, uint64_t key, uint32_t row)
{
    place(&index->shards[index_shard_of(key)], key, row);
}

void index_remove(Index *index, uint64_t key, uint32_t row)
{
    Shard *shard = &index->shards[index_shard_of(key)];
    shard->count--;
    for (Bucket *bucket = home_of(shard, key);; bucket->spilled--, bucket = next_of(shard, bucket))
        for (uint32_t slots = slots_tagged(bucket, key_tag(key)); slots; slots &= slots - 1)
            if (bucket->rows[__builtin_ctz(slots)] == row) {
                bucket->tags[__builtin_ctz(slots)] = 0;
                return;
            }
}

/* Sizes are spread over one step of growth, so that the shards never all grow at once. */
void index_reserve(Index *index, size_t keys)
{
    size_t least = MAXIMUM(keys / INDEX_SHARDS / FULL_AT * 17 / 16, 8);
    for (size_t i = 0; i < INDEX_SHARDS; i++)
        if (index->shards[i].size < least)
            resize(index, i, least + least * i / (2 * (size_t)INDEX_SHARDS));
}

bool index_init(Index *index, const void *rows, size_t row_bytes, size_t most_rows)
{
    *index = (Index){.rows = rows,
                     .row_bytes = row_bytes,
                     .full_size = most_rows / INDEX_SHARDS / FULL_AT * 3 / 2};
    index->arena_size = 4 * most_rows * INDEX_BYTES_PER_ROW + HUGE_PAGE;
    if (!(index->arena = pages_reserve(index->arena_size)))
        return false;
    index_reserve(index, 0);
    return true;
}

void index_free(Index *index)
{
    for (size_t i = 0; i < INDEX_SHARDS; i++)
        if (!is_in_arena(index, index->shards[i].buckets))
            free(index->shards[i].buckets);
    pages_release(index->arena, index->arena_size);
}

size_t index_bytes(const Index *index)
{
    return index->buckets * sizeof(Bucket);
}
