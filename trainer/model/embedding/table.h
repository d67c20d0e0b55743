/* The embedding table: a row of floats for each key that has been admitted, with no vocabulary and
 * no sharing of rows. Rows never move. The contents depend only on the keys and the clock that the
 * table was given, never on row numbers, so saving and loading does not change later training.
 *
 * Any number of threads may find; whatever changes the table needs it alone. */
#pragma once

#include "trainer/model/embedding/hash_index.h"

#include <string.h>

/* Follows the key in each row, if the table keeps history. */
typedef struct RowHistory {
    uint32_t last;  /* the clock, in steps or seconds, when the row was last trained */
    uint32_t count; /* the number of steps that trained the row */
} RowHistory;

typedef struct TablePolicy {
    uint64_t max_memory;
    uint64_t evict_after; /* in the clock's unit; 0 for never */
    uint32_t admit_after;
    /* rows have a RowHistory; if not, the memory limit evicts by smallest first weight */
    bool history;
    bool by_score; /* the memory limit evicts by uses divided by age, not by age alone */
} TablePolicy;

/* Callbacks that run before rows are changed or removed, and before new rows are trained. The list
 * given to `changing` may contain NO_ROW. */
typedef struct TableWatcher TableWatcher;
struct TableWatcher {
    void (*changing)(TableWatcher *watcher, const uint32_t *rows, size_t count);
    void (*removing)(TableWatcher *watcher, uint32_t row);
    TableWatcher *next;
};

enum { CANDIDATE_WAYS = 16 };

typedef struct Table {
    TablePolicy policy;
    size_t floats, row_bytes, floats_at; /* a row is a key, perhaps a RowHistory, then the floats */
    char *rows;
    uint64_t *live; /* a bit for each row number below `end` */
    size_t count, end, capacity;
    uint32_t vacant; /* the first of a list of removed rows, linked through their keys; or 0 */
    Index index;
    size_t shard_quota;
    TableWatcher *watchers;

    uint64_t clock;
    /* keys that await admission: 24 bits of each key, and its count of uses */
    uint32_t *candidates;
    size_t candidate_count;
    uint64_t evicted_by_age, evicted_at_limit;
} Table;

Table *table_create(size_t floats, TablePolicy policy, Error *error);
void table_destroy(Table *table);

/* Notifies the watchers. Call it before changing rows that table_train has not just returned. */
void table_touch(const Table *table, const uint32_t *rows, size_t count);

/* A row number that is not in use, or NO_ROW if there is no room. The caller then gives that row
 * its key, which zeroes its floats, and adds it to the index. */
uint32_t table_take_row(Table *table);
void table_clear_row(const Table *table, uint32_t row, uint64_t key);

/* For loading: no policy applies. A new row is zeros; NO_ROW if there is no room for it. */
uint32_t table_add(Table *table, uint64_t key);
void table_remove(Table *table, uint32_t row);

/* Sets the clock, and treats every row as last used now. */
void table_restamp(Table *table, uint64_t clock);

void table_watch(Table *table, TableWatcher *watcher);
void table_unwatch(Table *table, const TableWatcher *watcher);

/* The memory in use. */
size_t table_bytes(const Table *table);

static inline void table_find(const Table *table, const uint64_t *keys, size_t count,
                              uint32_t *rows)
{
    index_find(&table->index, keys, count, rows);
}

static inline char *table_row(const Table *table, uint32_t row)
{
    return table->rows + row * table->row_bytes;
}

static inline uint64_t table_key(const Table *table, uint32_t row)
{
    uint64_t key;
    memcpy(&key, table_row(table, row), sizeof key);
    return key;
}

static inline RowHistory *table_history(const Table *table, uint32_t row)
{
    return (RowHistory *)(table_row(table, row) + sizeof(uint64_t));
}

static inline float *table_floats(const Table *table, uint32_t row)
{
    return (float *)(table_row(table, row) + table->floats_at);
}

static inline bool table_is_live(const Table *table, uint32_t row)
{
    return table->live[row / 64] >> row % 64 & 1;
}
