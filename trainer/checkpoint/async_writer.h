/* Writes a model's tensors as they are at one moment, while training goes on.
 *
 * Each row to be saved has a pending bit. Between steps the training thread copies some pending
 * rows to the writer thread. The resolve stage copies any pending row before a step changes it, or
 * before it is evicted. So there is no fork and no second copy of the table. Rows reach the file in
 * no particular order.
 *
 * Only the training thread may call these functions. */
#pragma once

#include "trainer/model/io/shard_manifest.h"
#include "trainer/model/io/tensor_manifest.h"

/* The part of a model that one process writes. Zeroed, it is the whole model. */
typedef struct WrittenPart {
    Partition layers;
    bool without_rows;

    /* With `has_shard`, the rows and all else that is OF_TABLE go into the files of that shard. So
     * do all other tensors of a follower, since the folder's own two files are the leader's. */
    bool has_shard, is_follower;
    uint32_t shard;
    ShardSums *sums; /* if not NULL, the writer's thread sets it once the shard is durable */
} WrittenPart;

typedef struct WriteOptions {
    const char *folder; /* which exists, and has none of the files yet */
    bool with_state;
    RowPrecision precision;      /* of the weights in the tables */
    const ManifestEntry *extras; /* further tensors to write */
    size_t extra_count;
    WrittenPart part;

    /* For a delta: a bit for each row to save, and the keys to list as removed. */
    const uint64_t *changed[GROUPS];
    const Bytes *removed[GROUPS];

    /* If not NULL, it is set when the writer fails because a weight has diverged. */
    bool *has_diverged;

    /* Runs on the writer's thread once the tensors are durable. May be NULL. */
    bool (*on_durable)(void *context, Error *error);
    void *context;
} WriteOptions;

typedef struct AsyncWriter AsyncWriter;

AsyncWriter *async_writer_begin(Model *model, const WriteOptions *options, Error *error);

/* Copies some rows to the writer thread, if it has room. Returns true once async_writer_finish
 * would not wait. */
bool async_writer_pump(AsyncWriter *writer);

/* Waits until everything is written, and frees the writer. Fails if a weight has diverged. */
bool async_writer_finish(AsyncWriter *writer, Error *error);
