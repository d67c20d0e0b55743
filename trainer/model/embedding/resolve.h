/* Resolves a training batch's keys to rows: it evicts what is due, finds the keys, and admits new
 * ones.
 *
 * It decides from the keys and the clock alone, and never reads or writes the floats of a row that
 * an earlier batch uses. So it may run some batches ahead of the step, with the same result.
 *
 * Each of the table's lanes is resolved by itself, on any thread. A lane takes the batches in
 * order, and different lanes may be at different batches. */
#pragma once

#include "trainer/model/embedding/table.h"

/* Gives a new row its first weights. Its floats are zeros before. Any thread. */
typedef void RowInitialiser(const void *context, uint64_t key, float *floats);

/* One batch's keys for one table. Set the members down to `is_ahead`, and zero the rest. */
typedef struct KeyBatch {
    size_t count;
    const uint64_t *keys; /* all different */
    const uint32_t *uses; /* how often each was seen; may be NULL if admit_after is 1 */
    uint32_t *rows;       /* is given each key's row, or NO_ROW */
    uint32_t *fresh;      /* is given the indices of the keys whose row is new, in any order */
    uint64_t clock;
    RowInitialiser *initialise; /* may be NULL */
    const void *context;
    bool leaves_floats; /* the caller initialises the new rows, wherever their floats are */
    bool is_ahead;      /* earlier batches may not be trained yet */

    _Atomic size_t fresh_count, evicted_by_age, evicted_at_limit;
    _Atomic bool has_stale_rows; /* some new rows still have the floats of an evicted key */
} KeyBatch;

void resolve_lane(Table *table, size_t lane, KeyBatch *batch);

/* For the step, once all lanes have resolved the batch and all earlier batches are trained. It
 * initialises any stale rows, and brings the table's counts up to this batch. */
void resolve_finish(Table *table, KeyBatch *batch);

/* All of that at once. The pool shares out the lanes of a large batch. */
void resolve_now(Table *table, ThreadPool *pool, KeyBatch *batch);
