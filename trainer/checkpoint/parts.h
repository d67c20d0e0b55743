/* In a job of several processes, each one writes its own part of a model into the same folder. The
 * leader's part is the folder's own two tensor files. Each holder's is a shard (shard_manifest.h).
 * A checkpoint stays that way, and a base or a delta is joined into one file. */
#pragma once

#include "pipeline/config/challenger_config.h"
#include "trainer/checkpoint/async_writer.h"
#include "trainer/distributed/process_group.h"

/* How many shards this model is written as. It is 0 if the leader has all of the model, as it has
 * where trainers without servers train one without tables. `processes` may be NULL, here and in the
 * next function. */
uint32_t parts_count_shards(const ProcessGroup *processes, const Model *model);

/* This process's part. `sums` is as in WrittenPart. */
WrittenPart parts_own(const ProcessGroup *processes, const Model *model, ShardSums *sums);

/* What one holder has written of a checkpoint. */
typedef struct HolderSums {
    ShardSums models[1 + MOST_CHALLENGERS]; /* the champion's, and then each challenger's */
} HolderSums;

/* The last two are for the leader, once every part is durable, on any thread. They do nothing if
 * there are no shards. */

/* Writes the manifest of model `number`, and changes its `metadata` to match. */
bool parts_write_manifest(const char *folder, const HolderSums *holders, uint32_t shards,
                          size_t number, json_t *metadata, Error *error);

/* Streams the weights of the shards into the folder's own file, and removes the shards. */
bool parts_join(const char *folder, uint32_t shards, Error *error);
