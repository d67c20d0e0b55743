#include "tests/fuzz/samples.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/model/io/model_dir.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <xxhash.h>

static const char ODD_VALUES[] =
    "[0, 1, 2, 3, 8, -1, 255, 4096, 65536, 1048576, 4294967295, 9223372036854775807, 0.5, 1e300,"
    " true, false, null, [], {}, \"\", \"0\", \"1\", \"65536\", \"18446744073709551615\", \"F16\"]";

/* Nothing here has to last, and waiting for the disk would take most of a run. */
int fsync(int descriptor)
{
    (void)descriptor;
    return 0;
}

static json_t *all_samples(void)
{
    static json_t *samples;
    if (samples)
        return samples;
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* tiny tables would each clear a huge page */
    samples = json_object();
    Strings folders = {0}, names = {0};
    Error error;
    folder_list("samples", &folders, &error);
    assert(folders.count && folders.count <= MOST_SAMPLES);
    for (size_t i = 0; i < folders.count; i++, strings_free(&names)) {
        Path folder = path_join("samples", folders.items[i]);
        json_t *files = json_object();
        folder_list(folder.text, &names, &error);
        for (size_t j = 0; j < names.count; j++)
            hf_files_add(files, names.items[j], path_join(folder.text, names.items[j]).text,
                         &error);
        json_object_set_new(samples, folders.items[i], files);
    }
    strings_free(&folders);
    return samples;
}

/* The tensors are those of the sound file. */
static void splice(Bytes *out, const char *sound, size_t size, Slice tensor, Slice given)
{
    uint64_t header_size, start = sizeof header_size;
    memcpy(&header_size, sound, sizeof header_size);
    if (!tensor.size) {
        bytes_append(out, &given.size, sizeof given.size);
        bytes_append(out, given.text, given.size);
        bytes_append(out, sound + start + header_size, size - start - header_size);
        return;
    }
    json_t *header = json_loadb(sound + start, header_size, 0, NULL),
           *offsets =
               json_object_get(json_object_getn(header, tensor.text, tensor.size), "data_offsets");
    size_t first = (size_t)json_integer_value(json_array_get(offsets, 0)),
           end = (size_t)json_integer_value(json_array_get(offsets, 1));
    bytes_append(out, sound, size);
    memcpy(out->data + start + header_size + first, given.text, MINIMUM(given.size, end - first));
    json_decref(header);
}

bool damage_take(Damage *damage, const uint8_t *data, size_t size)
{
    Slice given = {(const char *)data, size}, line = slice_take(&given, '\n'),
          sample = slice_take(&line, '/'), file = slice_take(&line, '/');
    json_t *files = json_object_getn(all_samples(), sample.text, sample.size),
           *sound = json_object_getn(files, file.text, file.size);
    if (!sound)
        return false;
    snprintf(damage->sample, sizeof damage->sample, "%.*s", (int)sample.size, sample.text);
    snprintf(damage->file, sizeof damage->file, "%.*s", (int)file.size, file.text);
    damage->number = 0;
    for (void *at = json_object_iter(all_samples()); json_object_iter_value(at) != files;
         at = json_object_iter_next(all_samples(), at))
        damage->number++;
    Bytes content = {0};
    if (strstr(damage->file, ".safetensors"))
        splice(&content, json_string_value(sound), json_string_length(sound), line, given);
    else
        bytes_append(&content, given.text, given.size);
    hf_files_set(damage->files = json_copy(files), damage->file, content.data, content.size);
    bytes_free(&content);
    return true;
}

void damage_read(const Damage *damage, const char *name, Bytes *content)
{
    const json_t *file = json_object_get(damage->files, name);
    bytes_append(content, json_string_value(file), json_string_length(file));
}

static json_t *sum_of(const json_t *content)
{
    size_t size = json_string_length(content);
    return file_sum_to_json((FileSum){size, XXH3_64bits(json_string_value(content), size)});
}

/* Gives the manifest the true checksum of a damaged shard. */
static void seal_manifest(const Damage *damage)
{
    const json_t *text = json_object_get(damage->files, MANIFEST_JSON);
    if (!text || !strcmp(damage->file, MANIFEST_JSON))
        return;
    json_t *manifest = json_loadb(json_string_value(text), json_string_length(text), 0, NULL),
           *shard;
    size_t index;
    json_array_foreach(json_object_get(manifest, "shards"), index,
                       shard) if (json_object_get(shard, damage->file))
        json_object_set_new(shard, damage->file,
                            sum_of(json_object_get(damage->files, damage->file)));
    Bytes sealed = {0};
    json_append(&sealed, manifest, false);
    hf_files_set(damage->files, MANIFEST_JSON, sealed.data, sealed.size);
    bytes_free(&sealed);
    json_decref(manifest);
}

/* A + in a file's name stands for a slash. */
void damage_write(const Damage *damage, const char *folder)
{
    Error error;
    json_t *sums = json_object(), *file;
    const char *name;
    if (!path_remove(folder, &error) || !folder_create(folder, &error))
        abort();
    seal_manifest(damage);
    json_object_foreach (damage->files, name, file) {
        const char *content = json_string_value(file);
        size_t size = json_string_length(file);
        char *nested = string_copy(name), *plus = strchr(nested, '+');
        if (plus)
            *plus = '/';
        Path path = path_join(folder, nested);
        if (plus && !folder_create(path_parent(path.text).text, &error))
            abort();
        FILE *stream = fopen(path.text, "w");
        fwrite(content, 1, size, stream);
        fclose(stream);
        json_object_set_new(sums, nested, sum_of(file));
        free(nested);
    }
    if (strcmp(damage->file, CHECKSUMS_JSON) != 0)
        json_dump_file(sums, path_join(folder, CHECKSUMS_JSON).text, 0);
    json_decref(sums);
}

bool explained(bool succeeded, Error *error)
{
    assert(succeeded || (error->kind && *error->message));
    *error = (Error){0};
    return succeeded;
}

/* A new reference to what takes the place of this value, or NULL for nothing. */
static json_t *mutate_value(json_t *value, uint64_t seed)
{
    static json_t *odd;
    odd = odd ? odd : json_loads(ODD_VALUES, 0, NULL);
    uint64_t choice = random_at(seed, 0) % 16, pick = random_at(seed, 1), next = random_at(seed, 2);
    if (choice && json_array_size(value)) {
        size_t at = pick % json_array_size(value);
        json_t *item = mutate_value(json_array_get(value, at), next);
        item ? (choice == 1 ? json_array_append_new(value, item)
                            : json_array_set_new(value, at, item))
             : json_array_remove(value, at);
        return json_incref(value);
    }
    if (choice && json_object_size(value)) {
        void *at = json_object_iter(value);
        for (pick %= json_object_size(value); pick; pick--)
            at = json_object_iter_next(value, at);
        json_t *item = mutate_value(json_object_iter_value(at), next);
        item ? json_object_iter_set_new(value, at, item)
             : json_object_del(value, json_object_iter_key(at));
        return json_incref(value);
    }
    if (choice > 8 && json_is_integer(value))
        return json_count(((uint64_t)json_integer_value(value) << pick % 2) + next % 5 - 2);
    if (choice > 8 && json_is_string(value)) {
        char text[128] = "";
        snprintf(text, sizeof text, "%s", json_string_value(value));
        return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, strlen(text), sizeof text));
    }
    return pick % 8 ? json_deep_copy(json_array_get(odd, next % json_array_size(odd))) : NULL;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    uint8_t *end = memchr(data, '\n', size);
    size_t head = end && end + 1 < data + most ? (size_t)(end + 1 - data) : 0;
    json_t *value = seed % 8 ? json_loadb((char *)data + head, size - head, 0, NULL) : NULL,
           *mutated = value ? mutate_value(value, seed) : NULL;
    Bytes text = {0};
    if (mutated)
        json_append(&text, mutated, false);
    if (text.size && text.size <= most - head)
        memcpy(data + head, text.data, size = text.size);
    else
        size = LLVMFuzzerMutate(data + head, MINIMUM(size, most) - head, most - head);
    json_decref(value);
    json_decref(mutated);
    bytes_free(&text);
    return head + size;
}

Scorer *damage_scorer(const Damage *damage)
{
    static Scorer *scorers[MOST_SAMPLES];
    if (scorers[damage->number])
        return scorers[damage->number];
    Error error;
    HotReload *reload = hot_reload_create(path_join("samples", damage->sample).text,
                                          (LoadOptions){.single_thread = true}, false, 0);
    hot_reload_poll(reload, true, &error);
    return scorers[damage->number] = scorer_create(reload, &error);
}
