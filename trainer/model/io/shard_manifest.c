#include "trainer/model/io/shard_manifest.h"

#include "pipeline/base/files.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

ShardName shard_name(size_t shard, bool is_state)
{
    ShardName name;
    snprintf(name.text, sizeof name.text, "shard_%u.%s.safetensors", (uint32_t)shard,
             is_state ? "optimizer" : "model");
    return name;
}

json_t *shard_manifest_create(void)
{
    return json_pack("{si s[]}", "version", MANIFEST_VERSION, "shards");
}

size_t shard_manifest_count(const json_t *manifest)
{
    return json_array_size(json_object_get(manifest, "shards"));
}

void shard_manifest_add(json_t *manifest, const ShardSums *sums)
{
    size_t shard = shard_manifest_count(manifest);
    json_array_append_new(
        json_object_get(manifest, "shards"),
        json_pack("{so so}", shard_name(shard, false).text, file_sum_to_json(sums->files[false]),
                  shard_name(shard, true).text, file_sum_to_json(sums->files[true])));
}

static const json_t *find_entry(const json_t *manifest, size_t shard, bool is_state)
{
    return json_object_get(json_array_get(json_object_get(manifest, "shards"), shard),
                           shard_name(shard, is_state).text);
}

FileSum shard_manifest_sum(const json_t *manifest, size_t shard, bool is_state)
{
    return file_sum_of_json(find_entry(manifest, shard, is_state));
}

bool shard_manifest_check(const json_t *manifest, const char *path, Error *error)
{
    size_t count = shard_manifest_count(manifest);
    if (!count || count > MOST_SHARDS)
        return error_set(error, "%s is damaged: it must list from 1 to %d shards", path,
                         MOST_SHARDS);
    for (size_t shard = 0; shard < count; shard++)
        for (int is_state = 0; is_state < 2; is_state++)
            if (!json_is_object(find_entry(manifest, shard, is_state)))
                return error_set(error, "%s is damaged: it does not list %s", path,
                                 shard_name(shard, is_state).text);
    return true;
}

bool shard_manifest_verify(const json_t *manifest, int handle, const char *folder, bool is_state,
                           Partition summed, Error *error)
{
    bool is_intact = true;
    for (size_t shard = 0; is_intact && shard < shard_manifest_count(manifest); shard++) {
        ShardName name = shard_name(shard, is_state);
        Path path = path_join(folder, name.text);
        int descriptor = file_open_regular(handle, name.text, path.text, error);
        if (descriptor < 0 && errno == ENOENT)
            error_set(error, "%s is missing", path.text);
        if (descriptor < 0)
            return false;
        FileSum expected = shard_manifest_sum(manifest, shard, is_state);
        if (partition_has(summed, shard))
            is_intact = file_check_sum(descriptor, path.text, expected, error);
        else
            is_intact = file_check_size(descriptor, path.text, expected, error);
        close(descriptor);
    }
    return is_intact;
}
