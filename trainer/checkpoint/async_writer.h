/* Writes a model's tensors as they are at one moment, while training goes on.
 *
 * Each row to be saved has a bit. The trainer hands the writer's thread a few of those rows between
 * steps, and any that it is about to change or evict first. So there is no fork, no second copy of
 * the table and no lock on it. Rows reach the file in no particular order.
 *
 * Every call is for the trainer's thread. */
#pragma once

#include "trainer/model/io/tensor_manifest.h"

typedef struct WriteOptions {
    const char *folder; /* which exists and is empty */
    bool with_state;
    const ManifestEntry *extras; /* more whole arrays */
    size_t extra_count;

    /* Of a model that is spread over processes: what this one writes. */
    Partition layers;
    bool without_rows;

    /* For a delta: a bit for each row to save, and the keys to list as removed. */
    const uint64_t *changed[GROUPS];
    const Bytes *removed[GROUPS];

    /* Runs on the writer's thread once the tensors are durable. May be NULL. */
    bool (*conclude)(void *context, Error *error);
    void *context;
} WriteOptions;

typedef struct AsyncWriter AsyncWriter;

AsyncWriter *async_writer_begin(Model *model, const WriteOptions *options, Error *error);

/* Hands over some rows, if the writer has room. True once async_writer_finish would not wait. */
bool async_writer_pump(AsyncWriter *writer);

/* Waits for all of it, and frees it. A weight that has diverged is a failure. */
bool async_writer_finish(AsyncWriter *writer, Error *error);
