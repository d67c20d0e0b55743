#include "trainer/checkpoint/dirty_rows.h"

#include "pipeline/base/memory.h"

static void note_changing(TableWatcher *watcher, const uint32_t *rows, size_t count)
{
    DirtyRows *changes = (DirtyRows *)watcher;
    for (size_t i = 0; i < count; i++) {
        uint32_t row = rows[i] == NO_ROW ? 0 : rows[i];
        changes->changed_count += !(changes->changed[row / 64] >> row % 64 & 1);
        changes->changed[row / 64] |= (uint64_t)1 << row % 64;
    }
}

static void note_removing(TableWatcher *watcher, uint32_t row)
{
    DirtyRows *changes = (DirtyRows *)watcher;
    bytes_append(&changes->removed, table_row(changes->table, row), sizeof(uint64_t));
}

static size_t bitmap_bytes(const Table *table)
{
    return table->capacity / 8 + sizeof(uint64_t);
}

bool dirty_rows_open(DirtyRows changes[GROUPS], Model *model, Error *error)
{
    for (Group group = 0; group < GROUPS; group++) {
        Table *table = model->embeddings[group].table;
        uint64_t *changed = table ? pages_reserve(bitmap_bytes(table)) : NULL;
        if (table && !changed)
            return error_system(error, "cannot reserve memory to note the table's changes");
        changes[group] = (DirtyRows){{note_changing, note_removing, NULL}, table, changed, 0, {0}};
        if (table)
            table_watch(table, &changes[group].watcher);
    }
    return true;
}

void dirty_rows_clear(DirtyRows changes[GROUPS])
{
    for (DirtyRows *at = changes; at < changes + GROUPS; at++) {
        if (at->table)
            memset(at->changed, 0, (at->table->end + 63) / 64 * sizeof(uint64_t));
        at->changed_count = at->removed.size = 0;
    }
}

void dirty_rows_close(DirtyRows changes[GROUPS])
{
    for (DirtyRows *at = changes; at < changes + GROUPS; at++) {
        if (!at->table)
            continue;
        table_unwatch(at->table, &at->watcher);
        pages_release(at->changed, bitmap_bytes(at->table));
        bytes_free(&at->removed);
    }
}
