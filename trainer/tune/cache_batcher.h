/* Cuts the cached training examples into the batches that the data loader would cut from the
 * inputs: with the same order of inputs, negative sampling and shuffle windows. So a job
 * with a trial's settings learns the trial's weights. It runs on the caller's thread. */
#pragma once

#include "pipeline/loader/sampling.h"
#include "pipeline/loader/shuffle_window.h"
#include "trainer/tune/data_cache.h"

typedef struct CacheBatcher {
    const DataCache *cache;
    const Config *config;
    Sampling sampling;
    ShuffleWindow window;
    Batch batch; /* only its examples and `ends_epoch` are of use */

    uint64_t epoch;    /* from 0 */
    size_t *order;     /* of the cache's runs in this epoch */
    size_t run, taken; /* a place in `order`, and the rows that were read from that run */
    uint64_t records, records_before_run; /* read, over all epochs */
    uint64_t rows;                        /* the same, without the records of data.dev_share */
} CacheBatcher;

void cache_batcher_init(CacheBatcher *batcher, const DataCache *cache, const Config *config,
                        const Schema *schema);
void cache_batcher_free(CacheBatcher *batcher);

/* Epochs follow one another without end. The last batch of one may be empty. A batch is valid until
 * the next call. */
const Batch *cache_batcher_next(CacheBatcher *batcher);

/* How many epochs have been emitted. It is a whole number only just after the end of one. */
double cache_batcher_epochs(const CacheBatcher *batcher);
