/* The decoded examples that all trials share. The inputs are read once, and data.test never. Once
 * it is filled the cache does not change, so any thread may read it. */
#pragma once

#include "pipeline/loader/examples.h"
#include "trainer/model/model.h"

typedef enum DevKind { DEV_INPUTS, DEV_SHARE, DEV_LATEST } DevKind;

/* Where a training example was in its input. Shuffling and negative sampling depend on it. */
typedef struct Origin {
    uint64_t key, ordinal; /* as in sampling.h */
} Origin;

/* Consecutive records of one input. Those of data.dev_share count as records, and have no row. */
typedef struct CachedRun {
    size_t input; /* its place among those that are listed */
    size_t first_row;
    uint64_t first_ordinal, records;
} CachedRun;

typedef struct DataCache {
    Examples train, dev;
    DevKind dev_kind;

    Origin *origins; /* for each row of `train` */
    size_t origin_count, origin_capacity;
    CachedRun *runs; /* in input order */
    size_t run_count, run_capacity;
    bool shuffles_runs; /* each is a whole input, and train.shuffle changes their order */

    bool is_partial;    /* a limit was reached before the end of the training inputs */
    bool is_repeatable; /* a job could shuffle them, and read them for several epochs */
    float largest_weight, largest_value;
} DataCache;

/* Reading stops at the first of these. Train and dev share the bytes, and each has the others. */
typedef struct CacheLimits {
    uint64_t rows, bytes;
    double seconds;
} CacheLimits;

/* Decodes as `model` does. Free the cache even after a failure. A stop signal is a failure without
 * a message. */
bool data_cache_fill(DataCache *cache, Model *model, CacheLimits limits, Error *error);
void data_cache_free(DataCache *cache);

/* Fills `earlier` from the training examples of `cache`, with the latest of those as its dev. */
void data_cache_split_again(DataCache *earlier, const DataCache *cache);
