#include "trainer/model/embedding/table.h"

#include "pipeline/base/memory.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Address space reserved beyond the memory limit: for a batch that is larger than the limit, and
 * for a saved table that was made under a higher limit. */
enum { SPARE_ROWS = 1 << 20, MOST_CANDIDATES = 16 << 20 };

static size_t live_bytes(const Table *table)
{
    return table->capacity / 8 + sizeof(uint64_t);
}

/* Admission depends on the order of the keys that share a set of candidates, and the keys of a set
 * may lie in two shards. So a table with candidates has one lane. Row 0 is never used. */
static void divide_into_lanes(Table *table)
{
    size_t count = table->policy.admit_after > 1 ? 1 : MAXIMUM(table->policy.lanes, 1);
    table->lane_count = count;
    for (size_t i = 0; i < count; i++)
        table->lanes[i] = (Lane){.first_shard = i * INDEX_SHARDS / count,
                                 .end_shard = (i + 1) * INDEX_SHARDS / count};
    table->lanes[0].next_row = 1;
    table->lanes[0].end_row = ROW_RUN;
}

Table *table_create(size_t floats, TablePolicy policy, Error *error)
{
    Table *table = memory_allocate(1, sizeof *table);
    *table = (Table){.policy = policy, .floats = floats, .end = ROW_RUN};
    pthread_mutex_init(&table->lock, NULL);
    divide_into_lanes(table);
    table->floats_at = sizeof(uint64_t) + (policy.history ? sizeof(RowHistory) : 0);
    table->row_bytes = table->floats_at + floats * sizeof(float);
    if (policy.admit_after > 1) {
        table->candidate_count =
            round_up(MINIMUM(policy.max_memory / 32, MOST_CANDIDATES) + 1, CANDIDATE_WAYS);
        table->candidates = pages_reserve(table->candidate_count * sizeof(uint32_t));
    }
    size_t for_rows =
        policy.max_memory - MINIMUM(table->candidate_count * sizeof(uint32_t), policy.max_memory);
    if (policy.row_share > 0)
        for_rows = (size_t)((double)for_rows * policy.row_share);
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
    for (Lane *lane = table->lanes; lane < table->lanes + table->lane_count; lane++) {
        free(lane->listed);
        free(lane->ranked);
    }
    index_free(&table->index);
    pages_release(table->rows, table->capacity * table->row_bytes);
    pages_release(table->live, live_bytes(table));
    pages_release(table->candidates, table->candidate_count * sizeof(uint32_t));
    free(table);
}

static bool take_run(Table *table, Lane *lane)
{
    size_t first = table->end;
    do {
        if (first + ROW_RUN > table->capacity)
            return false;
    } while (!atomic_compare_exchange_weak(&table->end, &first, first + ROW_RUN));
    lane->next_row = (uint32_t)first;
    lane->end_row = (uint32_t)(first + ROW_RUN);
    return true;
}

uint32_t lane_insert(Table *table, Lane *lane, uint64_t key, bool *reused)
{
    index_make_room(&table->index, key);
    uint32_t row = lane->vacant;
    *reused = row != 0;
    if (row) {
        lane->vacant = (uint32_t)table_key(table, row);
        __builtin_prefetch(table_row(table, lane->vacant), 1);
    } else if (lane->next_row < lane->end_row || take_run(table, lane)) {
        row = lane->next_row++;
    } else {
        return NO_ROW;
    }
    table->live[row / 64] |= (uint64_t)1 << row % 64;
    memcpy(table_row(table, row), &key, sizeof key);
    if (table->policy.history)
        *table_history(table, row) = (RowHistory){0};
    index_add(&table->index, key, row);
    return row;
}

void lane_remove(Table *table, Lane *lane, const uint32_t *rows, size_t count)
{
    pthread_mutex_lock(&table->lock);
    for (TableWatcher *watcher = table->watchers; watcher; watcher = watcher->next)
        for (size_t i = 0; i < count; i++)
            watcher->removing(watcher, rows[i]);
    pthread_mutex_unlock(&table->lock);

    for (size_t i = 0; i < count; i++) {
        uint32_t row = rows[i];
        index_remove(&table->index, table_key(table, row), row);
        memcpy(table_row(table, row), &(uint64_t){lane->vacant}, sizeof(uint64_t));
        lane->vacant = row;
        table->live[row / 64] &= ~((uint64_t)1 << row % 64);
    }
}

static Lane *lane_of(Table *table, uint64_t key)
{
    return &table->lanes[index_shard_of(key) * table->lane_count / INDEX_SHARDS];
}

uint32_t table_add(Table *table, uint64_t key)
{
    bool reused;
    uint32_t row = lane_insert(table, lane_of(table, key), key, &reused);
    if (reused)
        memset(table_floats(table, row), 0, table->floats * sizeof(float));
    table->count += row != NO_ROW;
    return row;
}

void table_remove(Table *table, uint32_t row)
{
    lane_remove(table, lane_of(table, table_key(table, row)), &row, 1);
    table->count--;
}

void table_touch(Table *table, const uint32_t *rows, size_t count)
{
    pthread_mutex_lock(&table->lock);
    for (TableWatcher *watcher = table->watchers; watcher; watcher = watcher->next)
        watcher->changing(watcher, rows, count);
    pthread_mutex_unlock(&table->lock);
}

void table_set_clock(Table *table, uint64_t clock)
{
    table->clock = clock;
    for (size_t i = 0; i < table->lane_count; i++)
        table->lanes[i].clock = clock;
}

void table_restamp(Table *table, uint64_t clock)
{
    table_set_clock(table, clock);
    for (uint32_t row = 1; table->policy.history && row < table->end; row++)
        table_history(table, row)->last = (uint32_t)clock;
}

void table_watch(Table *table, TableWatcher *watcher)
{
    pthread_mutex_lock(&table->lock);
    watcher->next = table->watchers;
    table->watchers = watcher;
    pthread_mutex_unlock(&table->lock);
}

void table_unwatch(Table *table, const TableWatcher *watcher)
{
    pthread_mutex_lock(&table->lock);
    TableWatcher **link = &table->watchers;
    while (*link && *link != watcher)
        link = &(*link)->next;
    if (*link)
        *link = watcher->next;
    pthread_mutex_unlock(&table->lock);
}

size_t table_bytes(const Table *table)
{
    return table->end * table->row_bytes + table->end / 8 + index_bytes(&table->index) +
           table->candidate_count * sizeof(uint32_t);
}
