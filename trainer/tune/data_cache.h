/* The decoded examples that all trials share. The inputs are read once, and data.test never. Once
 * it is filled the cache does not change, so any thread may read it. */
#pragma once

#include "pipeline/loader/examples.h"
#include "trainer/model/model.h"

typedef enum DevKind { DEV_INPUTS, DEV_SHARE, DEV_LATEST } DevKind;

typedef struct DataCache {
    Examples train; /* with data.dev_share it has dev's examples too, as the inputs do */
    Examples dev;
    DevKind dev_kind;

    size_t *input_ends; /* where each training input ends in `train` */
    size_t input_count;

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
