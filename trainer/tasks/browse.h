/* Reads inputs with no model, for the commands that look at data. */
#pragma once

#include "pipeline/loader/data_loader.h"
#include "readers/formats/key_names.h"

typedef struct Browsing {
    Decoding decoding;
    FeatureOptions features;
    const Strings *names;
    uint64_t most;    /* examples; the last batch may run over */
    bool as_training; /* read data.train in training batches, but keep all negatives */
    bool (*each)(void *context, const Batch *batch, Error *error);
    void *context;

    /* Results, which browsing_free releases. */
    InputLayout layout;
    ValueCounts values;
    Totals totals;
    bool synthetic;
} Browsing;

bool browse(Browsing *browsing, Error *error);

/* For `inspect -n 0`: gives the warnings about the values that were read, and returns their counts
 * as "values", beside those of the dropped records. */
json_t *browsing_account(const Browsing *browsing);
void browsing_free(Browsing *browsing);
