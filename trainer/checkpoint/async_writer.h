/* Writes a model's tensors as they are at one moment, while training goes on.
 *
 * Each row to be saved has a bit. The trainer hands the writer's thread a few of those rows between
 * steps, and any that it is about to change or evict first. So there is no fork, no second copy of
 * the table and no lock on it. Rows reach the file in no particular order.
 *
 * Every call is for the trainer's thread. */
#pragma once

#include "trainer/model/io/tensor_manifest.h"

typedef struct Exporting {
    const char *folder; /* which exists and is empty */
    bool with_state;
    const Content *extras; /* more whole arrays */
    size_t extra_count;

    /* Of a model that is spread over processes: what this one writes. */
    Share layers;
    bool without_rows;

    /* For a delta: a bit for each row to save, and the keys to list as removed. */
    const uint64_t *changed[GROUPS];
    const Bytes *removed[GROUPS];

    /* Runs on the writer's thread once the tensors are durable. May be NULL. */
    bool (*conclude)(void *context, Error *error);
    void *context;
} Exporting;

typedef struct Export Export;

Export *export_begin(Model *model, const Exporting *exporting, Error *error);

/* Hands over some rows, if the writer has room. True once export_finish would not wait. */
bool export_pump(Export *export);

/* Waits for all of it, and frees it. A weight that has diverged is a failure. */
bool export_finish(Export *export, Error *error);
