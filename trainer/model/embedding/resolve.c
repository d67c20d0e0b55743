#include "trainer/model/embedding/resolve.h"

#include "pipeline/base/memory.h"
#include "trainer/model/embedding/eviction.h"

/* Enough of a step's keys to repay handing them to another thread. */
enum { TILE_KEYS = 4096, TILE_FRESH_KEYS = 512, MOST_INDEXERS = 16 };

typedef struct Visit {
    Table *table;
    const KeyBatch *batch;
    size_t fresh;
} Visit;

static void find_rows(void *argument, size_t first, size_t end)
{
    const Visit *visit = argument;
    table_find(visit->table, visit->batch->keys + first, end - first, visit->batch->rows + first);
}

static void start_rows(void *argument, size_t first, size_t end)
{
    const Visit *visit = argument;
    const KeyBatch *batch = visit->batch;
    for (size_t i = first; i < end; i++)
        table_clear_row(visit->table, batch->rows[batch->fresh[i]], batch->keys[batch->fresh[i]]);
    if (batch->start)
        batch->start(batch->context, first, end);
}

/* Each caller has shards of its own, and looks through all the new keys for theirs. */
static void index_rows(void *argument, size_t first_shard, size_t end_shard)
{
    enum { BLOCK = 128 };
    const Visit *visit = argument;
    const KeyBatch *batch = visit->batch;
    uint32_t mine[BLOCK];
    for (size_t next = 0; next < visit->fresh;) {
        size_t count = 0;
        for (; next < visit->fresh && count < BLOCK; next++) {
            mine[count] = batch->fresh[next];
            count +=
                index_shard_of(batch->keys[mine[count]]) - first_shard < end_shard - first_shard;
        }
        for (size_t i = 0; i < count; i++)
            index_prefetch(&visit->table->index, batch->keys[mine[i]]);
        for (size_t i = 0; i < count; i++)
            index_add(&visit->table->index, batch->keys[mine[i]], batch->rows[mine[i]]);
    }
}

static void stamp_rows(void *argument, size_t first, size_t end)
{
    const Visit *visit = argument;
    for (const uint32_t *row = visit->batch->rows + first; first < end; first++, row++)
        if (*row != NO_ROW) {
            RowHistory *history = table_history(visit->table, *row);
            *history = (RowHistory){(uint32_t)visit->table->clock,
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
    Visit visit = {table, batch, 0};
    size_t tiles = thread_pool_tiles(pool, batch->count, TILE_KEYS);
    thread_pool_split(pool, batch->count, tiles, find_rows, &visit);
    visit.fresh = admit_absent(table, batch);
    size_t fresh_tiles = thread_pool_tiles(pool, visit.fresh, TILE_FRESH_KEYS);
    thread_pool_split(pool, visit.fresh, fresh_tiles, start_rows, &visit);
    thread_pool_split(pool, INDEX_SHARDS, MINIMUM(fresh_tiles, MOST_INDEXERS), index_rows, &visit);
    table_touch(table, batch->rows, batch->count);
    if (table->policy.history)
        thread_pool_split(pool, batch->count, tiles, stamp_rows, &visit);
    return visit.fresh;
}
