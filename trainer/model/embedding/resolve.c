#include "trainer/model/embedding/resolve.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/model/embedding/eviction.h"

#include <stdatomic.h>

/* A lane takes its keys in blocks, whose buckets are still in the cache when new keys are added. */
enum { BLOCK_KEYS = 1024 };

/* Enough keys to repay handing them to another thread. */
enum { TILE_KEYS = 2048 };

/* Up to BLOCK_KEYS of a batch's keys, all of one lane. */
typedef struct KeyBlock {
    size_t count;
    uint64_t *keys;
    uint32_t *indices; /* in the batch */
    uint32_t *rows;
} KeyBlock;

/* Where the CPU may not run a load before an earlier store's address is known, as on hosts that
 * mitigate Spectre variant 4, each store at a computed place delays the next load. So the loops
 * that make such stores load this many items first. */
enum { LOADED_FIRST = 8 };

/* Every key is written, and only the lane's own are counted, so there is no branch to mispredict.
 */
static inline size_t take_keys(const Lane *lane, const uint64_t *keys, size_t next, size_t some,
                               KeyBlock block)
{
    uint64_t loaded[LOADED_FIRST];
    size_t first = lane->first_shard, shards = lane->end_shard - first;
    for (size_t i = 0; i < some; i++)
        loaded[i] = keys[next + i];
    for (size_t i = 0; i < some; i++) {
        block.keys[block.count] = loaded[i];
        block.indices[block.count] = (uint32_t)(next + i);
        block.count += index_shard_of(loaded[i]) - first < shards;
    }
    return block.count;
}

/* Fills the block from the batch's key `next` on, and returns where it stopped. */
static size_t take_block(const Lane *given, const KeyBatch *batch, size_t next, KeyBlock *filled)
{
    const Lane lane = *given;
    const uint64_t *keys = batch->keys;
    size_t end = batch->count;
    KeyBlock block = *filled;
    block.count = 0;
    for (; next + LOADED_FIRST <= end && block.count + LOADED_FIRST <= BLOCK_KEYS;
         next += LOADED_FIRST)
        block.count = take_keys(&lane, keys, next, LOADED_FIRST, block);
    for (; next < end && block.count < BLOCK_KEYS; next++)
        block.count = take_keys(&lane, keys, next, 1, block);
    *filled = block;
    return next;
}

static void initialise_row(const Table *table, const KeyBatch *batch, uint64_t key, uint32_t row,
                           bool is_reused)
{
    float *floats = table_floats(table, row);
    if (is_reused)
        memset(floats, 0, table->floats * sizeof *floats);
    if (batch->initialise)
        batch->initialise(batch->context, key, floats);
}

/* Leaves in `absent` the places in the block of the keys that are to get a row, and counts them. */
static size_t choose_new_keys(Table *table, const KeyBatch *batch, const KeyBlock *block,
                              uint32_t *absent)
{
    size_t count = 0;
    for (uint32_t i = 0; i < block->count; i++) {
        absent[count] = i;
        count += block->rows[i] == NO_ROW;
    }
    if (!table->candidates || !count)
        return count;
    /* A table with candidates has one lane, so the block is a stretch of the batch. */
    return eviction_admit(table, block->keys, batch->uses + block->indices[0], absent, count);
}

static void admit_keys(Table *table, Lane *lane, KeyBatch *batch, KeyBlock *block)
{
    uint32_t absent[BLOCK_KEYS];
    size_t wanted = choose_new_keys(table, batch, block, absent), admitted = 0;
    for (; admitted < wanted; admitted++) {
        uint32_t at = absent[admitted];
        bool is_reused;
        block->rows[at] = lane_insert(table, lane, block->keys[at], &is_reused);
        if (block->rows[at] == NO_ROW)
            break;
        if (batch->leaves_floats)
            continue;
        if (is_reused && batch->is_ahead)
            atomic_store_explicit(&batch->has_stale_rows, true, memory_order_relaxed);
        else
            initialise_row(table, batch, block->keys[at], block->rows[at], is_reused);
    }
    uint32_t *fresh = batch->fresh + atomic_fetch_add(&batch->fresh_count, admitted);
    for (size_t i = 0; i < admitted; i++)
        fresh[i] = block->indices[absent[i]];
}

static void stamp_rows(const Table *table, const KeyBlock *block, uint32_t clock)
{
    for (const uint32_t *row = block->rows; row < block->rows + block->count; row++) {
        if (*row == NO_ROW)
            continue;
        RowHistory *history = table_history(table, *row);
        *history = (RowHistory){clock, history->count + (history->count < UINT32_MAX)};
    }
}

void resolve_lane(Table *table, size_t number, KeyBatch *batch)
{
    Lane *lane = &table->lanes[number];
    batch->evicted_by_age += eviction_advance(table, lane, batch->clock);
    batch->evicted_at_limit += eviction_make_room(table, lane, batch->keys, batch->count);

    uint64_t keys[BLOCK_KEYS];
    uint32_t indices[BLOCK_KEYS], rows[BLOCK_KEYS];
    KeyBlock block = {0, keys, indices, rows};
    for (size_t next = 0; next < batch->count;) {
        next = take_block(lane, batch, next, &block);
        table_find(table, block.keys, block.count, block.rows);
        admit_keys(table, lane, batch, &block);
        table_touch(table, block.rows, block.count);
        if (table->policy.history)
            stamp_rows(table, &block, (uint32_t)batch->clock);
        for (size_t i = 0; i < block.count; i++)
            batch->rows[block.indices[i]] = block.rows[i];
    }
}

static const char *describe_evicted(const TablePolicy *policy)
{
    if (!policy->history)
        return "ids by their hash";
    return policy->by_score ? "the ids with the fewest uses for their age"
                            : "the least recently used ids";
}

/* A later batch may have evicted a row again and given it to another key, so the key of a stale row
 * is taken from the batch. */
void resolve_finish(Table *table, KeyBatch *batch)
{
    size_t fresh = batch->fresh_count;
    for (size_t i = 0; batch->has_stale_rows && i < fresh; i++)
        initialise_row(table, batch, batch->keys[batch->fresh[i]], batch->rows[batch->fresh[i]],
                       true);

    if (batch->evicted_at_limit && !table->evicted_at_limit)
        log_warning("the table has reached its memory limit at %zu ids, and now evicts %s; "
                    "table.max_memory sets the limit",
                    table->count, describe_evicted(&table->policy));
    table->clock = batch->clock;
    table->count += fresh - batch->evicted_by_age - batch->evicted_at_limit;
    table->evicted_by_age += batch->evicted_by_age;
    table->evicted_at_limit += batch->evicted_at_limit;
}

typedef struct LaneTiles {
    Table *table;
    KeyBatch *batch;
} LaneTiles;

static void resolve_lanes(void *argument, size_t first, size_t end)
{
    const LaneTiles *tiles = argument;
    for (size_t lane = first; lane < end; lane++)
        resolve_lane(tiles->table, lane, tiles->batch);
}

void resolve_now(Table *table, ThreadPool *pool, KeyBatch *batch)
{
    size_t tiles = MINIMUM(thread_pool_tiles(pool, batch->count, TILE_KEYS), table->lane_count);
    thread_pool_split(pool, table->lane_count, tiles, resolve_lanes, &(LaneTiles){table, batch});
    resolve_finish(table, batch);
}
