#include "trainer/model/embedding/table.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

/* Address space reserved beyond the memory limit: for a batch that is larger than the limit, and
 * for a saved table that was made under a higher limit. */
enum { SPARE_ROWS = 1 << 20, MOST_CANDIDATES = 16 << 20 };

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

/* The returned row is live, but its contents are undefined and it is not yet in the index. */
uint32_t table_take_row(Table *table)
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

void table_clear_row(const Table *table, uint32_t row, uint64_t key)
{
    memset(table_row(table, row), 0, table->row_bytes);
    memcpy(table_row(table, row), &key, sizeof key);
}

uint32_t table_add(Table *table, uint64_t key)
{
    uint32_t row = table_take_row(table);
    if (row != NO_ROW) {
        table_clear_row(table, row, key);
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

void table_touch(const Table *table, const uint32_t *rows, size_t count)
{
    for (TableWatcher *watcher = table->watchers; watcher; watcher = watcher->next)
        watcher->changing(watcher, rows, count);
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
