#include "trainer/guard/row_undo.h"

#include "pipeline/base/memory.h"

enum { ROWS_AT_ONCE = 256 };

static bool has_bit(const uint64_t *bits, uint32_t row)
{
    return bits[row / 64] >> row % 64 & 1;
}

static void set_bit(uint64_t *bits, uint32_t row)
{
    bits[row / 64] |= (uint64_t)1 << row % 64;
}

static size_t bitmap_bytes(size_t rows)
{
    return (rows / 64 + 1) * sizeof(uint64_t);
}

/* No earlier batch that is yet to be trained uses a row that is not logged, so it can be copied.
 * The rows are first sorted into lists without a branch, since few outcomes could be predicted. */
static void log_rows(RowUndo *undo, const uint32_t *rows, size_t count)
{
    const Table *table = undo->embeddings->table;
    uint32_t old[ROWS_AT_ONCE] = {0}, added[ROWS_AT_ONCE] = {0};
    size_t old_count = 0, added_count = 0, size = table->row_bytes;
    for (const uint32_t *row = rows; row < rows + count; row++) {
        if (*row == NO_ROW)
            continue;
        bool is_wanted = !has_bit(undo->logged, *row), exists = has_bit(undo->existing, *row);
        old[old_count] = added[added_count] = *row;
        old_count += (size_t)(is_wanted & exists);
        added_count += (size_t)(is_wanted & !exists);
    }
    RowLog *log = &undo->logs[SNAPSHOTS - 1];
    char *copies = bytes_reserve(&log->rows, old_count * size);
    for (size_t i = 0; i < old_count; i++) {
        memcpy(copies + i * size, table_row(table, old[i]), size);
        set_bit(undo->logged, old[i]);
    }
    log->rows.size += old_count * size;
    char *keys = bytes_reserve(&log->added, added_count * sizeof(uint64_t));
    for (size_t i = 0; i < added_count; i++) {
        memcpy(keys + i * sizeof(uint64_t), table_row(table, added[i]), sizeof(uint64_t));
        set_bit(undo->existing, added[i]);
        set_bit(undo->logged, added[i]);
    }
    log->added.size += added_count * sizeof(uint64_t);
}

static void note_changing(TableWatcher *watcher, const uint32_t *rows, size_t count)
{
    for (size_t first = 0; first < count; first += ROWS_AT_ONCE)
        log_rows((RowUndo *)watcher, rows + first, MINIMUM(count - first, ROWS_AT_ONCE));
}

static void note_removing(TableWatcher *watcher, uint32_t row)
{
    RowUndo *undo = (RowUndo *)watcher;
    note_changing(watcher, &row, 1);
    undo->existing[row / 64] &= ~((uint64_t)1 << row % 64);
    undo->logged[row / 64] &= ~((uint64_t)1 << row % 64);
}

/* Reads a key from a log, and returns its row or NO_ROW. */
static uint32_t find_row(const Table *table, const char *logged_key, uint64_t *key)
{
    uint32_t row;
    memcpy(key, logged_key, sizeof *key);
    table_find(table, key, 1, &row);
    return row;
}

static void mark_logged(RowUndo *undo, const Bytes *items, size_t size)
{
    for (size_t at = 0; at < items->size; at += size) {
        uint32_t row = find_row(undo->embeddings->table, items->data + at, &(uint64_t){0});
        if (row != NO_ROW)
            set_bit(undo->logged, row);
    }
}

static void start_watching(RowUndo *undo)
{
    Table *table = undo->embeddings->table;
    memcpy(undo->existing, table->live, bitmap_bytes(table->end));
    memset(undo->logged, 0, bitmap_bytes(table->end));
    mark_logged(undo, &undo->logs[SNAPSHOTS - 1].rows, table->row_bytes);
    mark_logged(undo, &undo->logs[SNAPSHOTS - 1].added, sizeof(uint64_t));
    undo->watcher = (TableWatcher){note_changing, note_removing, NULL};
    table_watch(table, &undo->watcher);
}

bool row_undo_open(RowUndo *undo, Embeddings *embeddings, Error *error)
{
    undo->embeddings = embeddings;
    undo->existing = pages_reserve(bitmap_bytes(embeddings->table->capacity));
    undo->logged = pages_reserve(bitmap_bytes(embeddings->table->capacity));
    if (!undo->existing || !undo->logged)
        return error_system(error, "cannot reserve memory for the guard's undo log");
    start_watching(undo);
    return true;
}

void row_undo_close(RowUndo *undo)
{
    for (size_t i = 0; i < SNAPSHOTS; i++) {
        bytes_free(&undo->logs[i].rows);
        bytes_free(&undo->logs[i].added);
    }
    if (!undo->embeddings)
        return;
    Table *table = undo->embeddings->table;
    table_unwatch(table, &undo->watcher);
    pages_release(undo->existing, bitmap_bytes(table->capacity));
    pages_release(undo->logged, bitmap_bytes(table->capacity));
}

/* The changed rows are pulled from a GPU, so the host has every row as of the new snapshot. */
bool row_undo_advance(RowUndo *undo, Error *error)
{
    if (!embeddings_pull(undo->embeddings, undo->logged, error))
        return false;
    memset(undo->logged, 0, bitmap_bytes(undo->embeddings->table->end));
    RowLog spare = undo->logs[0];
    spare.rows.size = spare.added.size = 0;
    undo->logs[0] = undo->logs[1];
    undo->logs[1] = spare;
    return true;
}

/* A key that was evicted and then admitted again is in both lists, and gets its old row. */
static bool apply_log(Table *table, const RowLog *log, Error *error)
{
    uint64_t key;
    for (size_t at = 0; at < log->added.size; at += sizeof key) {
        uint32_t row = find_row(table, log->added.data + at, &key);
        if (row != NO_ROW)
            table_remove(table, row);
    }
    for (size_t at = 0; at < log->rows.size; at += table->row_bytes) {
        uint32_t row = find_row(table, log->rows.data + at, &key);
        if (row == NO_ROW)
            row = table_add(table, key);
        if (row == NO_ROW)
            return error_set(error, "the last good table does not fit in this machine's memory");
        memcpy(table_row(table, row), log->rows.data + at, table->row_bytes);
    }
    return true;
}

/* Table.count lacks the batches that were resolved and not trained, so it is counted again. */
bool row_undo_restore(RowUndo *undo, size_t snapshot, uint64_t clock, Error *error)
{
    Table *table = undo->embeddings->table;
    if (!embeddings_pull(undo->embeddings, undo->logged, error))
        return false;
    table_unwatch(table, &undo->watcher);
    for (size_t i = SNAPSHOTS; i-- > 0;) {
        if (i >= snapshot && !apply_log(table, &undo->logs[i], error))
            return false;
        undo->logs[i].rows.size = undo->logs[i].added.size = 0;
    }
    table->count = 0;
    for (size_t shard = 0; shard < INDEX_SHARDS; shard++)
        table->count += table->index.shards[shard].count;
    table_set_clock(table, clock);
    if (table->candidates)
        memset(table->candidates, 0, table->candidate_count * sizeof *table->candidates);
    start_watching(undo);
    return embeddings_push(undo->embeddings, error);
}
