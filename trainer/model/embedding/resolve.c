#include "trainer/model/embedding/resolve.h"

#include "pipeline/base/memory.h"
#include "trainer/model/embedding/eviction.h"

/* The fewest keys that are worth handing to another thread. */
enum { TILE_KEYS = 4096, TILE_FRESH_KEYS = 512, MOST_INDEXERS = 16 };

typedef struct Resolution {
    Table *table;
    const KeyBatch *batch;
    size_t fresh;
} Resolution;

static void find_rows(void *argument, size_t first, size_t end)
{
    const Resolution *resolution = argument;
    table_find(resolution->table, resolution->batch->keys + first, end - first,
               resolution->batch->rows + first);
}

static void initialize_rows(void *argument, size_t first, size_t end)
{
    const Resolution *resolution = argument;
    const KeyBatch *batch = resolution->batch;
    for (size_t i = first; i < end; i++)
        table_clear_row(resolution->table, batch->rows[batch->fresh[i]],
                        batch->keys[batch->fresh[i]]);
    if (batch->start)
        batch->start(batch->context, first, end);
}

/* Each thread has its own range of shards, and scans all new keys for those in that range. */
static void index_rows(void *argument, size_t first_shard, size_t end_shard)
{
    enum { BLOCK = 128 };
    const Resolution *resolution = argument;
    const KeyBatch *batch = resolution->batch;
    uint32_t owned[BLOCK];
    for (size_t next = 0; next < resolution->fresh;) {
        size_t count = 0;
        for (; next < resolution->fresh && count < BLOCK; next++) {
            owned[count] = batch->fresh[next];
            count +=
                index_shard_of(batch->keys[owned[count]]) - first_shard < end_shard - first_shard;
        }
        for (size_t i = 0; i < count; i++)
            index_prefetch(&resolution->table->index, batch->keys[owned[i]]);
        for (size_t i = 0; i < count; i++)
            index_add(&resolution->table->index, batch->keys[owned[i]], batch->rows[owned[i]]);
    }
}

static void update_history(void *argument, size_t first, size_t end)
{
    const Resolution *resolution = argument;
    for (const uint32_t *row = resolution->batch->rows + first; first < end; first++, row++)
        if (*row != NO_ROW) {
            RowHistory *history = table_history(resolution->table, *row);
            *history = (RowHistory){(uint32_t)resolution->table->clock,
                                    history->count + (history->count < UINT32_MAX)};
        }
}

static size_t admit_absent(Table *table, const KeyBatch *batch)
{
    uint32_t *fresh = batch->fresh, *rows = batch->rows;
    size_t absent = 0, admitted = 0;
    for (size_t i = 0, count = batch->count; i < count; i++) {
        fresh[absent] = (uint32_t)i;
        absent += rows[i] == NO_ROW;
    }
    if (table->candidates)
        absent = eviction_admit(table, batch->keys, batch->uses, fresh, absent);
    while (admitted < absent && (rows[fresh[admitted]] = table_take_row(table)) != NO_ROW)
        admitted++;
    return admitted;
}

size_t table_train(Table *table, ThreadPool *pool, uint64_t clock, const KeyBatch *batch)
{
    eviction_advance(table, clock);
    eviction_make_room(table, batch->keys, batch->count);
    Resolution resolution = {table, batch, 0};
    size_t tiles = thread_pool_tiles(pool, batch->count, TILE_KEYS);
    thread_pool_split(pool, batch->count, tiles, find_rows, &resolution);
    resolution.fresh = admit_absent(table, batch);
    size_t fresh_tiles = thread_pool_tiles(pool, resolution.fresh, TILE_FRESH_KEYS);
    thread_pool_split(pool, resolution.fresh, fresh_tiles, initialize_rows, &resolution);
    thread_pool_split(pool, INDEX_SHARDS, MINIMUM(fresh_tiles, MOST_INDEXERS), index_rows,
                      &resolution);
    table_touch(table, batch->rows, batch->count);
    if (table->policy.history)
        thread_pool_split(pool, batch->count, tiles, update_history, &resolution);
    return resolution.fresh;
}
