#include "trainer/checkpoint/parts.h"

#include "pipeline/base/files.h"
#include "trainer/model/io/model_dir.h"
#include "trainer/model/io/sharded_tensors.h"

#include <fcntl.h>
#include <unistd.h>

uint32_t parts_count_shards(const ProcessGroup *processes, const Model *model)
{
    if (!processes)
        return 0;
    bool is_spread = processes->launch.servers || model_has_sparse_features(model);
    for (size_t i = 0; i < model->buffer_count; i++)
        is_spread |= model->buffers[i].all_rows > 0;
    return is_spread ? processes->holders.end : 0;
}

WrittenPart parts_own(const ProcessGroup *processes, const Model *model, ShardSums *sums)
{
    if (!processes)
        return (WrittenPart){0};
    return (WrittenPart){.layers = processes->layers,
                         .without_rows = !process_group_holds_rows(processes),
                         .has_shard = processes->launch.rank < parts_count_shards(processes, model),
                         .is_follower = !process_group_is_leader(processes),
                         .shard = processes->launch.rank,
                         .sums = sums};
}

static int open_folder(const char *folder, Error *error)
{
    int handle = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (handle < 0)
        error_system(error, "%s", folder);
    return handle;
}

/* A checkpoint is not committed unless the leader sees every file that the holders reported. */
static bool check_sizes(const char *folder, const json_t *manifest, Error *error)
{
    int handle = open_folder(folder, error);
    if (handle < 0)
        return false;
    bool are_there =
        shard_manifest_verify(manifest, handle, folder, false, PARTITION_EMPTY, error) &&
        shard_manifest_verify(manifest, handle, folder, true, PARTITION_EMPTY, error);
    close(handle);
    return are_there;
}

bool parts_write_manifest(const char *folder, const HolderSums *holders, uint32_t shards,
                          size_t number, json_t *metadata, Error *error)
{
    if (!shards)
        return true;
    json_t *manifest = shard_manifest_create();
    for (uint32_t shard = 0; shard < shards; shard++)
        shard_manifest_add(manifest, &holders[shard].models[number]);
    bool written = check_sizes(folder, manifest, error) &&
                   model_dir_add_manifest(folder, manifest, metadata, error);
    json_decref(manifest);
    return written;
}

static bool copy_joined(const char *folder, uint32_t shards, const char *to, Error *error)
{
    int handle = open_folder(folder, error);
    if (handle < 0)
        return false;
    TensorFile whole = {0};
    Path path = path_join(folder, MODEL_TENSORS);
    int descriptor = file_open_regular(handle, MODEL_TENSORS, path.text, error);
    bool copied = descriptor >= 0 && tensors_open(&whole, descriptor, path.text, error) &&
                  sharded_tensors_attach(&whole, handle, folder, shards, false, error) &&
                  tensors_copy(&whole, to, NULL, error);
    tensors_close(&whole);
    close(handle);
    return copied;
}

bool parts_join(const char *folder, uint32_t shards, Error *error)
{
    if (!shards)
        return true;
    Path whole = path_join(folder, "joined");
    bool joined = copy_joined(folder, shards, whole.text, error) &&
                  file_move(whole.text, path_join(folder, MODEL_TENSORS).text, error);
    for (uint32_t shard = 0; joined && shard < shards; shard++)
        joined = path_remove(path_join(folder, shard_name(shard, false).text).text, error);
    return joined;
}
