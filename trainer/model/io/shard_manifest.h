/* manifest.json, which lists the shards of a checkpoint that several processes have written.
 *
 * Shard N is what the holder of rank N had: shard_N.model.safetensors and
 * shard_N.optimizer.safetensors. Its rows are those of the keys that partition_of_key gives to N.
 * The manifest has the size and XXH3 of each of these files. */
#pragma once

#include "pipeline/base/partition.h"
#include "trainer/model/io/checked_file.h"

#define MANIFEST_JSON "manifest.json"

enum { MANIFEST_VERSION = 1, MOST_SHARDS = 1 << 16 };

typedef struct ShardName {
    char text[48];
} ShardName;

/* `is_state` chooses the optimiser's file, here and below. */
ShardName shard_name(size_t shard, bool is_state);

typedef struct ShardSums {
    FileSum files[2]; /* by is_state */
} ShardSums;

/* A manifest without shards, and adding the next one to it. */
json_t *shard_manifest_create(void);
void shard_manifest_add(json_t *manifest, const ShardSums *sums);

/* Fails unless it lists both files of each shard, in order. `path` is for the message. */
bool shard_manifest_check(const json_t *manifest, const char *path, Error *error);

/* 0 for a NULL manifest. */
size_t shard_manifest_count(const json_t *manifest);
FileSum shard_manifest_sum(const json_t *manifest, size_t shard, bool is_state);

/* Checks that one file of each shard is there and has its size. Of the shards in `summed`, it also
 * checks the checksum. `handle` is the folder's descriptor. */
bool shard_manifest_verify(const json_t *manifest, int handle, const char *folder, bool is_state,
                           Partition summed, Error *error);
