/* Resolves a training batch's keys to rows: it evicts, finds and admits. */
#pragma once

#include "trainer/model/embedding/table.h"

/* A training step's keys, which are all different. */
typedef struct KeyBatch {
    size_t count;
    const uint64_t *keys;
    const uint32_t *uses; /* how often each was seen; may be NULL if admit_after is 1 */
    uint32_t *rows;       /* output: each key's row, or NO_ROW */
    uint32_t *fresh;      /* output: the indexes of the keys whose row is new */
    PoolRange *start;     /* if set, initialises the weights of a range of `fresh`; any thread */
    void *context;
} KeyBatch;

/* Evicts what is due, finds the keys, and gives rows of zeros to the keys that are now admitted.
 * Returns the number of new rows. A large batch is divided among the pool's threads, which does
 * not change the result. */
size_t table_train(Table *table, ThreadPool *pool, uint64_t clock, const KeyBatch *batch);
