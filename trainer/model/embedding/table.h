/* The embedding table: a row of floats for each key that has been admitted, with no vocabulary and
 * no sharing of rows. Rows never move. The contents depend only on the keys and the clock that the
 * table was given, never on row numbers, so saving and loading does not change later training.
 *
 * The keys are divided among lanes, by their shard of the index. Each lane has row numbers of its
 * own, so different threads may resolve different lanes at once (see resolve.h). Otherwise any
 * number of threads may find, and whatever changes the table needs it alone. */
#pragma once

#include "trainer/model/embedding/hash_index.h"

#include <string.h>

/* Follows the key in each row, if the table keeps history. */
typedef struct RowHistory {
    uint32_t last;  /* the clock, in steps or seconds, of the last batch that had the row */
    uint32_t count; /* the number of batches that had it */
} RowHistory;

typedef struct TablePolicy {
    uint64_t max_memory;
    double
        row_share; /* if not 0, rows get only this share of their memory; admission is as before */
    uint64_t evict_after; /* in the clock's unit; 0 for never */
    uint32_t admit_after;
    /* rows have a RowHistory; if not, the memory limit evicts by a hash of the key */
    bool history;
    bool by_score;  /* the memory limit evicts by uses divided by age, not by age alone */
    uint32_t lanes; /* a power of two, up to MOST_LANES; 0 for one. It changes no result */
} TablePolicy;

/* Callbacks that run before rows are changed or removed, and before new rows are trained. The list
 * given to `changing` may contain NO_ROW. They run with the table's lock held, on any thread. */
typedef struct TableWatcher TableWatcher;
struct TableWatcher {
    void (*changing)(TableWatcher *watcher, const uint32_t *rows, size_t count);
    void (*removing)(TableWatcher *watcher, uint32_t row);
    TableWatcher *next;
};

enum { CANDIDATE_WAYS = 16, MOST_LANES = 16 };

/* A lane takes row numbers in runs of this many, so no word of a bitmap of rows is in two lanes. */
enum { ROW_RUN = 64 };

typedef struct Lane {
    _Alignas(64) size_t first_shard;
    size_t end_shard;
    uint64_t clock;
    uint32_t vacant; /* the first of a list of removed rows, linked through their keys; or 0 */
    uint32_t next_row, end_row; /* the rest of its run, which has never been used */

    /* Scratch for evictions. */
    uint32_t *listed;
    struct Ranked *ranked;
    size_t listed_capacity, ranked_capacity;
} Lane;

typedef struct Table {
    TablePolicy policy;
    size_t floats, row_bytes, floats_at; /* a row is a key, perhaps a RowHistory, then the floats */
    char *rows;
    uint64_t *live; /* a bit for each row number below `end` */
    _Atomic size_t end;
    size_t capacity;
    Index index;
    size_t shard_quota;
    Lane lanes[MOST_LANES];
    size_t lane_count;

    pthread_mutex_t lock; /* guards the watchers, and what they record */
    TableWatcher *watchers;

    /* keys that await admission: 24 bits of each key, and its count of uses */
    uint32_t *candidates;
    size_t candidate_count;

    /* As of the last batch that was trained, however far ahead the lanes are. */
    uint64_t clock;
    size_t count;
    uint64_t evicted_by_age, evicted_at_limit;
} Table;

Table *table_create(size_t floats, TablePolicy policy, Error *error);
void table_destroy(Table *table);

/* Notifies the watchers. Call it before changing rows that have not just been resolved. */
void table_touch(Table *table, const uint32_t *rows, size_t count);

/* These two are for whoever resolves the lane, and leave Table.count alone. `insert` gives an
 * absent key a row, or NO_ROW if there is no room. It says whether the row is `reused`, and so has
 * another key's floats in place of zeros. */
uint32_t lane_insert(Table *table, Lane *lane, uint64_t key, bool *reused);
void lane_remove(Table *table, Lane *lane, const uint32_t *rows, size_t count);

/* For loading: no policy applies. A new row is zeros; NO_ROW if there is no room for it. */
uint32_t table_add(Table *table, uint64_t key);
void table_remove(Table *table, uint32_t row);

/* Both set the clock. `restamp` also treats every row as last used now. */
void table_set_clock(Table *table, uint64_t clock);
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
