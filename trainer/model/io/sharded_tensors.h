/* Reads a tensor file and its shards (shard_manifest.h) as one file. Arrays of the same name are
 * concatenated: first that of the file itself, and then each shard's in order. So the code that
 * loads a model needs no notion of shards. Only the headers are held in memory. */
#pragma once

#include "pipeline/base/partition.h"
#include "trainer/model/io/safetensors.h"

/* Makes an open file also hold the arrays of the first `count` shards of a folder. `handle` is the
 * folder's descriptor, which stays the caller's. Afterwards only one thread may read the file. */
bool sharded_tensors_attach(TensorFile *file, int handle, const char *folder, size_t count,
                            bool is_state, Error *error);

typedef struct RowRange {
    size_t first, end;
} RowRange;

/* For an array with a row for each key: the rows that hold all the keys of this partition. They may
 * hold other keys too, and in a file without shards they are all the rows. */
RowRange sharded_tensors_rows_of(const TensorFile *file, Array array, Partition keys);
