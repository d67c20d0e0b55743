#include "trainer/model/embedding/table.h"

#include "pipeline/base/memory.h"
#include "trainer/model/embedding/eviction.h"

#include <stdlib.h>

/* Room beyond the limit, which is only address space: for a batch that is larger than the limit,
 * and for a saved table that was made under a higher one. */
enum { SPARE_ROWS = 1 << 20, MOST_CANDIDATES = 16 << 20 };

/* Enough of a step's keys to repay handing them to another thread. */
enum { TILE_KEYS = 4096, TILE_FRESH_KEYS = 512, MOST_INDEXERS = 16 };

static size_t live_bytes(const Table *table)
{
    return table->capacity / 8 + sizeof(uint64_t);
}

Table *table_create(size_t floats, TablePolicy policy, Error *error)
{
    Table *table = memory_allocate(1, sizeof *table);
    *table = (Table){.policy = policy, .floats = floats, .end = 1};
    table->floats_at = sizeof(uint64_t) + (policy.history ? sizeof(RowHistory) : 0);
    table->row_bytes = table->floats_at + floats * sizeof(float);
    if (policy.admit_after > 1) {
        table->candidate_count =
            round_up(MINIMUM(policy.max_memory / 32, MOST_CANDIDATES) + 1, CANDIDATE_WAYS);
        table->candidates = pages_reserve(table->candidate_count * sizeof(uint32_t));
    }
    size_t for_rows =
        policy.max_memory - MINIMUM(table->candidate_count * sizeof(uint32_t), policy.max_memory);
    size_t most =
        MINIMUM(for_rows / (table->row_bytes + INDEX_BYTES_PER_ROW + 1), NO_ROW - 64 * SPARE_ROWS);
    table->shard_quota = MAXIMUM(most / INDEX_SHARDS, 1);
    table->capacity =
        MINIMUM(MAXIMUM(most, machine_memory() / table->row_bytes) + SPARE_ROWS, NO_ROW);
    table->rows = pages_reserve(table->capacity * table->row_bytes);
    table->live = pages_reserve(live_bytes(table));
    if (table->rows && table->live && (table->candidates || !table->candidate_count) &&
        index_init(&table->index, table->rows, table->row_bytes, most))
        return table;
    error_system(error, "cannot reserve %zu MB of address space for the table",
                 table->capacity * table->row_bytes >> 20);
    error_hint(error, "Lift the limit on virtual memory (ulimit -v or -d). table.max_memory bounds "
                      "what is used.");
    table_destroy(table);
    return NULL;
}

void table_destroy(Table *table)
{
    if (!table)
        return;
    index_free(&table->index);
    pages_release(table->rows, table->capacity * table->row_bytes);
    pages_release(table->live, live_bytes(table));
    pages_release(table->candidates, table->candidate_count * sizeof(uint32_t));
    free(table);
}

/* The row is live, but holds anything, and the index does not know of it. */
static uint32_t take_row(Table *table)
{
    uint32_t row = table->vacant;
    if (row) {
        table->vacant = (uint32_t)table_key(table, row);
        __builtin_prefetch(table_row(table, table->vacant), 1);
    } else if (table->end < table->capacity) {
        row = (uint32_t)table->end++;
    } else {
        return NO_ROW;
    }
    table->live[row / 64] |= (uint64_t)1 << row % 64;
    table->count++;
    return row;
}

static void clear_row(const Table *table, uint32_t row, uint64_t key)
{
    memset(table_row(table, row), 0, table->row_bytes);
    memcpy(table_row(table, row), &key, sizeof key);
}

uint32_t table_add(Table *table, uint64_t key)
{
    uint32_t row = take_row(table);
    if (row != NO_ROW) {
        clear_row(table, row, key);
        index_add(&table->index, key, row);
    }
    return row;
}

void table_remove(Table *table, uint32_t row)
{
    for (TableWatcher *watcher = table->watchers; watcher; watcher = watcher->next)
        watcher->removing(watcher, row);
    index_remove(&table->index, table_key(table, row), row);
    memcpy(table_row(table, row), &(uint64_t){table->vacant}, sizeof(uint64_t));
    table->vacant = row;
    table->live[row / 64] &= ~((uint64_t)1 << row % 64);
    table->count--;
}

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
        clear_row(visit->table, batch->rows[batch->fresh[i]], batch->keys[batch->fresh[i]]);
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
    while (admitted < absent && (rows[fresh[admitted]] = take_row(table)) != NO_ROW)
        admitted++;
    return admitted;
}

void table_touch(const Table *table, const uint32_t *rows, size_t count)
{
    for (TableWatcher *watcher = table->watchers; watcher; watcher = watcher->next)
        watcher->changing(watcher, rows, count);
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

void table_restamp(Table *table, uint64_t clock)
{
    table->clock = clock;
    for (uint32_t row = 1; table->policy.history && row < table->end; row++)
        table_history(table, row)->last = (uint32_t)clock;
}

void table_watch(Table *table, TableWatcher *watcher)
{
    watcher->next = table->watchers;
    table->watchers = watcher;
}

void table_unwatch(Table *table, const TableWatcher *watcher)
{
    TableWatcher **link = &table->watchers;
    while (*link && *link != watcher)
        link = &(*link)->next;
    if (*link)
        *link = watcher->next;
}

size_t table_bytes(const Table *table)
{
    return table->end * table->row_bytes + table->end / 8 + index_bytes(&table->index) +
           table->candidate_count * sizeof(uint32_t);
}
