#include "trainer/model/io/hf_shards.h"

#include "pipeline/base/memory.h"
#include "trainer/model/io/model_dir.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST_INDEX = 1 << 24, MOST_FILES = 256 };

/* The joined file's data is that of each shard in turn. */
typedef struct Shards {
    TensorReader reader;
    TensorFile files[MOST_FILES];
    size_t count;
} Shards;

Path hf_weights_path(const char *folder)
{
    Path whole = path_join(folder, MODEL_TENSORS), index = path_join(folder, HF_SHARD_INDEX);
    return !file_exists(whole.text) && file_exists(index.text) ? index : whole;
}

static bool add_name(Strings *names, const char *name, Error *error)
{
    if (!name || !*name || *name == '.' || strchr(name, '/'))
        return error_set(error, "its weight_map must give the name of a file in the same folder");
    for (size_t i = 0; i < names->count; i++)
        if (!strcmp(names->items[i], name))
            return true;
    if (names->count == MOST_FILES)
        return error_set(error, "it lists more than %d files", MOST_FILES);
    strings_add(names, name);
    return true;
}

bool hf_shards_list(const char *folder, Strings *names, Error *error)
{
    Path path = path_join(folder, HF_SHARD_INDEX);
    Bytes text = {0};
    json_t *index = NULL, *name;
    if (file_read(path.text, LARGEST_INDEX, &text, error))
        index = json_parse_object(path.text, text.data, text.size, error);
    bytes_free(&text);
    if (!index)
        return false;
    json_t *map = json_object_get(index, "weight_map");
    bool is_listed = json_object_size(map) || error_set(error, "it has no weight_map");
    const char *tensor;
    json_object_foreach (map, tensor, name)
        is_listed = is_listed && add_name(names, json_string_value(name), error);
    json_decref(index);
    return is_listed || error_prefix(error, "%s", path.text);
}

static bool read_joined(const TensorFile *file, void *to, size_t size, uint64_t offset,
                        Error *error)
{
    const Shards *shards = (const Shards *)file->reader;
    const TensorFile *shard = shards->files;
    for (; shard + 1 < shards->files + shards->count && offset >= shard->data_size; shard++)
        offset -= shard->data_size;
    return tensors_read_bytes(shard, to, size, shard->data_start + offset, error);
}

static void close_shards(TensorReader *reader)
{
    Shards *shards = (Shards *)reader;
    for (size_t i = 0; i < shards->count; i++)
        tensors_close(&shards->files[i]);
    free(shards);
}

static bool join(TensorFile *file, const TensorFile *shard, Error *error)
{
    const char *name;
    json_t *entry;
    json_object_foreach (shard->header, name, entry) {
        if (!strcmp(name, "__metadata__"))
            continue;
        if (tensors_has(file, name))
            return error_set(error, "%s: the tensor %.200s is also in another file", shard->path,
                             name);
        json_t *offsets = json_object_get(entry, "data_offsets");
        for (size_t i = 0; i < 2; i++) {
            json_t *offset = json_array_get(offsets, i);
            if (!json_is_integer(offset) || (uint64_t)json_integer_value(offset) > shard->data_size)
                return error_set(error, "%s: the tensor %.200s lies outside the file", shard->path,
                                 name);
            json_integer_set(offset, json_integer_value(offset) + (json_int_t)file->data_size);
        }
        json_object_set(file->header, name, entry);
    }
    file->data_size += shard->data_size;
    return true;
}

static bool open_shard(TensorFile *file, const char *path, Error *error)
{
    Shards *shards = (Shards *)file->reader;
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return error_system(error, "cannot open %s", path);
    TensorFile *shard = &shards->files[shards->count++];
    return tensors_open(shard, descriptor, path, error) && join(file, shard, error);
}

bool hf_shards_open(TensorFile *file, const char *folder, Error *error)
{
    Shards *shards = memory_allocate(1, sizeof *shards);
    shards->reader = (TensorReader){read_joined, close_shards};
    *file = (TensorFile){string_copy(path_join(folder, HF_SHARD_INDEX).text), -1, json_object(),
                         .reader = &shards->reader};
    Strings names = {0};
    bool is_open = hf_shards_list(folder, &names, error);
    for (size_t i = 0; is_open && i < names.count; i++)
        is_open = open_shard(file, path_join(folder, names.items[i]).text, error);
    strings_free(&names);
    return is_open;
}
