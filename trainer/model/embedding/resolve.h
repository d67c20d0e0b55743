/* Resolves a training batch's keys to rows: it evicts, finds and admits. */
#pragma once

#include "trainer/model/embedding/table.h"

/* A training step's keys, which are all different. */
typedef struct KeyBatch {
    size_t count;
    const uint64_t *keys;
    const uint32_t *uses; /* how often each was seen; may be NULL if admit_after is 1 */
    uint32_t *rows;       /* is given each key's row, or NO_ROW */
    uint32_t *fresh;      /* is given a list of the keys whose row is new */
    PoolRange *start;     /* if set, gives ranges of that list their first weights; any thread */
    void *context;
} KeyBatch;

/* Evicts what is due, finds the keys, and gives rows of zeros to those that are now admitted.
 * Returns how many those are. The pool shares out a large batch, which changes no result. */
size_t table_train(Table *table, ThreadPool *pool, uint64_t clock, const KeyBatch *batch);
