#include "trainer/model/io/model_dir.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "readers/tokenizers/stated_settings.h"
#include "trainer/model/io/module_files.h"
#include "trainer/model/io/sharded_tensors.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { MODEL_FILES = 2, ALL_FILES = 4, PIECE = 256 << 10, LARGEST_JSON = 1 << 30, MOST_TRIES = 5 };

static const char *const FILES[ALL_FILES + 1] = {MODEL_JSON, MODEL_TENSORS, STATE_JSON,
                                                 STATE_TENSORS, CHECKSUMS_JSON};

static uint64_t model_checksum(const json_t *sums)
{
    return random_at(json_get_bits(json_object_get(sums, MODEL_JSON), "xxh3"),
                     json_get_bits(json_object_get(sums, MODEL_TENSORS), "xxh3"));
}

static json_t *read_json(int descriptor, const char *path, Error *error)
{
    if (lseek(descriptor, 0, SEEK_END) > LARGEST_JSON) {
        error_set(error, "%s is longer than the limit of %d bytes", path, LARGEST_JSON);
        return NULL;
    }
    Bytes text = {0};
    ssize_t got;
    while ((got = pread(descriptor, bytes_reserve(&text, PIECE), PIECE, (off_t)text.size)) > 0)
        text.size += (size_t)got;
    json_t *value = NULL;
    if (got < 0)
        error_system(error, "cannot read %s", path);
    else
        value = json_parse_object(path, text.data, text.size, error);
    bytes_free(&text);
    return value;
}

json_t *model_dir_read_json(const char *folder, const char *name)
{
    Error ignored;
    int descriptor = file_open_regular(AT_FDCWD, path_join(folder, name).text, name, &ignored);
    if (descriptor < 0)
        return NULL;
    json_t *value = read_json(descriptor, name, &ignored);
    close(descriptor);
    return value;
}

/* Without `sums`, nothing is checked. */
static bool check_file(int descriptor, const char *folder, const char *name, const json_t *sums,
                       Error *error)
{
    return !sums || file_check_sum(descriptor, path_join(folder, name).text,
                                   file_sum_of_json(json_object_get(sums, name)), error);
}

static bool is_sharded(const json_t *model)
{
    return json_get_count(model, "version") == MODEL_DIR_SHARDED_VERSION;
}

bool model_dir_has_shards(const char *folder)
{
    return file_exists(path_join(folder, MANIFEST_JSON).text);
}

static bool check_version(const json_t *value, unsigned newest, const char *path, Error *error)
{
    uint64_t version = json_get_count(value, "version");
    if (version > newest)
        return error_usage(error, "%s has format version %zu, and this release reads up to %u",
                           path, (size_t)version, newest);
    if (!version)
        return error_set(error, "%s was not written by pipeline", path);
    return true;
}

void model_dir_set_precision(json_t *model, RowPrecision precision)
{
    if (precision == ROW_PRECISION_FP32)
        return;
    json_object_set_new(model, "version", json_count(MODEL_DIR_QUANTIZED_VERSION));
    json_object_set_new(model, "row_precision",
                        json_string(CHOICE_NAME(ROW_PRECISION_CHOICES, precision)));
}

static bool read_precision(ModelDir *dir, const char *path, Error *error)
{
    if (json_get_count(dir->model, "version") != MODEL_DIR_QUANTIZED_VERSION)
        return true;
    const char *name = json_get_string(dir->model, "row_precision");
    for (dir->precision = 0; dir->precision <= ROW_PRECISION_INT8; dir->precision++)
        if (!strcmp(name, CHOICE_NAME(ROW_PRECISION_CHOICES, dir->precision)))
            return true;
    return error_set(error, "%s is damaged: \"row_precision\" is not fp32, fp16 or int8", path);
}

static bool check_hf_file(const json_t *content, const json_t *expected, const char *path,
                          Error *error)
{
    if (!content)
        return error_set(error, "%s is missing", path);
    uint64_t checksum = XXH3_64bits(json_string_value(content), json_string_length(content));
    if (checksum != json_get_bits(expected, "xxh3"))
        return error_set(error, "%s is damaged: its checksum is wrong", path);
    return true;
}

static bool read_hf_files(ModelDir *dir, const char *folder, const json_t *sums, Error *error)
{
    /* A model that has any Hugging Face files has config.json. */
    const char *config = "config.json";
    bool has_files =
        sums ? json_object_get(sums, config) != NULL : file_exists(path_join(folder, config).text);
    if (!has_files)
        return true;
    dir->files = hf_files_read(folder, error);
    if (!dir->files)
        return false;
    for (size_t i = 0; sums && hf_file_name(i); i++) {
        const char *name = hf_file_name(i);
        const json_t *expected = json_object_get(sums, name);
        if (!expected)
            json_object_del(dir->files, name);
        else if (!check_hf_file(json_object_get(dir->files, name), expected,
                                path_join(folder, name).text, error))
            return false;
    }
    tokenizer_state_first_rules(dir->files);
    return true;
}

/* Reads FILES[index]. A tensor file takes over its descriptor, which is then set to -1. */
static bool read_file(ModelDir *dir, const char *folder, size_t index, int *descriptor,
                      const json_t *sums, Error *error)
{
    Path path = path_join(folder, FILES[index]);
    if (!check_file(*descriptor, folder, FILES[index], sums, error))
        return false;
    bool is_model = index < MODEL_FILES, is_json = index % 2 == 0;
    if (is_json) {
        json_t **value = is_model ? &dir->model : &dir->state;
        *value = read_json(*descriptor, path.text, error);
        unsigned newest = is_model ? MODEL_DIR_SHARDED_VERSION : MODEL_DIR_VERSION;
        if (!*value || !check_version(*value, newest, path.text, error))
            return false;
        return !is_model || read_precision(dir, path.text, error);
    }
    int taken = *descriptor;
    *descriptor = -1;
    return tensors_open(is_model ? &dir->weights : &dir->optimizer, taken, path.text, error);
}

/* What to open of a folder. */
typedef struct Opening {
    const char *folder;
    int handle; /* the folder's descriptor */
    bool whole;
    Partition summed; /* the shards whose checksums are verified */
} Opening;

static json_t *read_manifest(const Opening *opening, const json_t *sums, Error *error)
{
    Path path = path_join(opening->folder, MANIFEST_JSON);
    int descriptor = file_open_regular(opening->handle, MANIFEST_JSON, path.text, error);
    if (descriptor < 0)
        return NULL;
    json_t *manifest = NULL;
    if (check_file(descriptor, opening->folder, MANIFEST_JSON, sums, error))
        manifest = read_json(descriptor, path.text, error);
    close(descriptor);
    if (manifest && check_version(manifest, MANIFEST_VERSION, path.text, error) &&
        shard_manifest_check(manifest, path.text, error))
        return manifest;
    json_decref(manifest);
    return NULL;
}

static bool attach_shards(ModelDir *dir, const Opening *opening, const json_t *sums, Error *error)
{
    json_t *manifest = read_manifest(opening, sums, error);
    bool attached = manifest;
    for (int is_state = 0; attached && is_state <= opening->whole; is_state++) {
        if (sums)
            attached = shard_manifest_verify(manifest, opening->handle, opening->folder, is_state,
                                             opening->summed, error);
        attached =
            attached && sharded_tensors_attach(is_state ? &dir->optimizer : &dir->weights,
                                               opening->handle, opening->folder,
                                               shard_manifest_count(manifest), is_state, error);
    }
    for (size_t shard = 0; shard < shard_manifest_count(manifest); shard++)
        dir->checksum = random_at(dir->checksum, shard_manifest_sum(manifest, shard, false).xxh3);
    json_decref(manifest);
    json_object_set_new(dir->model, "version", json_count(MODEL_DIR_VERSION));
    return attached;
}

static bool read_files(ModelDir *dir, const Opening *opening, int *descriptors, Error *error)
{
    const char *folder = opening->folder;
    size_t count = opening->whole ? ALL_FILES : MODEL_FILES;
    json_t *sums = NULL;
    if (descriptors[ALL_FILES] >= 0) {
        sums = read_json(descriptors[ALL_FILES], path_join(folder, CHECKSUMS_JSON).text, error);
        if (!sums)
            return false;
    }
    bool valid = true;
    for (size_t i = 0; valid && i < count; i++)
        valid = read_file(dir, folder, i, &descriptors[i], sums, error);
    if (valid)
        valid = read_hf_files(dir, folder, sums, error);
    dir->checksum = model_checksum(sums);
    if (valid && is_sharded(dir->model))
        valid = attach_shards(dir, opening, sums, error);
    json_decref(sums);
    return valid;
}

static bool open_files(const Opening *opening, int *descriptors, Error *error)
{
    for (size_t i = 0; i <= ALL_FILES; i++)
        descriptors[i] = -1;
    for (size_t i = 0; i <= ALL_FILES; i++) {
        bool is_checksums = i == ALL_FILES;
        if (!opening->whole && i >= MODEL_FILES && !is_checksums)
            continue;
        Error problem;
        Path path = path_join(opening->folder, FILES[i]);
        descriptors[i] = file_open_regular(opening->handle, FILES[i], path.text, &problem);
        bool is_optional = is_checksums && !opening->whole;
        if (descriptors[i] < 0 && !(is_optional && errno == ENOENT)) {
            *error = problem;
            return false;
        }
    }
    return true;
}

static bool is_replaced(const Opening *opening)
{
    struct stat before, after;
    return fstat(opening->handle, &before) == 0 && stat(opening->folder, &after) == 0 &&
           before.st_ino != after.st_ino;
}

/* Opens all files through one descriptor of the folder, so that they come from the same save even
 * if the folder is replaced meanwhile. A failure in a folder that was replaced is retried. */
static bool open_folder(ModelDir *dir, Opening opening, Error *error)
{
    bool opened = false, replaced = true;
    for (int tries = 0; !opened && replaced && tries < MOST_TRIES; tries++) {
        opening.handle = open(opening.folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (opening.handle < 0)
            return error_system(error, "%s", opening.folder);
        int descriptors[ALL_FILES + 1];
        opened = open_files(&opening, descriptors, error) &&
                 read_files(dir, &opening, descriptors, error);
        replaced = is_replaced(&opening);
        close(opening.handle);
        for (size_t i = 0; i <= ALL_FILES; i++)
            if (descriptors[i] >= 0)
                close(descriptors[i]);
        if (!opened)
            model_dir_close(dir);
    }
    return opened;
}

bool model_dir_open(ModelDir *dir, const char *folder, bool whole, Error *error)
{
    return open_folder(dir, (Opening){.folder = folder, .whole = whole}, error);
}

bool model_dir_open_share(ModelDir *dir, const char *folder, Partition summed, Error *error)
{
    return open_folder(dir, (Opening){.folder = folder, .whole = true, .summed = summed}, error);
}

void model_dir_close(ModelDir *dir)
{
    json_decref(dir->model);
    json_decref(dir->state);
    json_decref(dir->files);
    tensors_close(&dir->weights);
    tensors_close(&dir->optimizer);
    *dir = (ModelDir){0};
}

size_t model_dir_most_floats(const ModelDir *dir)
{
    enum { SPARE = 1 << 22 };
    return dir->weights.data_size / sizeof(uint16_t) + SPARE;
}

bool model_dir_write_json(const char *folder, const char *name, const json_t *value, Error *error)
{
    Bytes text = {0};
    json_append(&text, value, true);
    bool written = file_create(path_join(folder, name).text, text.data, text.size, error);
    bytes_free(&text);
    return written;
}

bool model_dir_add_checksum(json_t *sums, const char *folder, const char *name, Error *error)
{
    Path path = path_join(folder, name);
    int descriptor = file_open_regular(AT_FDCWD, path.text, path.text, error);
    if (descriptor < 0)
        return false;
    FileSum sum;
    bool added = file_sum(descriptor, path.text, &sum, error);
    close(descriptor);
    if (added)
        json_object_set_new(sums, name, file_sum_to_json(sum));
    return added;
}

bool model_dir_add_manifest(const char *folder, const json_t *manifest, json_t *model, Error *error)
{
    json_object_set_new(model, "version", json_count(MODEL_DIR_SHARDED_VERSION));
    return model_dir_write_json(folder, MANIFEST_JSON, manifest, error);
}

static bool write_files(const char *folder, const json_t *model, const json_t *state,
                        const json_t *files, Error *error)
{
    if (!model_dir_write_json(folder, MODEL_JSON, model, error))
        return false;
    if (state && !model_dir_write_json(folder, STATE_JSON, state, error))
        return false;
    return hf_files_write(files, folder, error);
}

bool model_dir_finish(const char *folder, const json_t *model, const json_t *state,
                      const json_t *files, uint64_t *checksum, Error *error)
{
    json_t *sums = json_object();
    bool sealed = write_files(folder, model, state, files, error);
    for (size_t i = 0; sealed && i < (state ? ALL_FILES : MODEL_FILES); i++)
        sealed = model_dir_add_checksum(sums, folder, FILES[i], error);
    for (size_t i = 0; sealed && hf_file_name(i); i++)
        if (json_object_get(files, hf_file_name(i)))
            sealed = model_dir_add_checksum(sums, folder, hf_file_name(i), error);
    if (sealed && is_sharded(model))
        sealed = model_dir_add_checksum(sums, folder, MANIFEST_JSON, error);
    *checksum = model_checksum(sums);
    if (sealed)
        sealed = model_dir_write_json(folder, CHECKSUMS_JSON, sums, error);
    json_decref(sums);
    return sealed && folder_sync(folder, error);
}

static void list_shards(const char *folder, Strings *names)
{
    json_t *manifest = model_dir_read_json(folder, MANIFEST_JSON);
    if (manifest)
        strings_add(names, MANIFEST_JSON);
    for (size_t shard = 0; shard < shard_manifest_count(manifest); shard++) {
        strings_add(names, shard_name(shard, false).text);
        strings_add(names, shard_name(shard, true).text);
    }
    json_decref(manifest);
}

/* checksums.json is first in the list, so that it is removed last: it says which Hugging Face files
 * belong to the model. */
static Strings list_files(const char *folder, bool whole)
{
    json_t *sums = model_dir_read_json(folder, CHECKSUMS_JSON);
    Strings names = {0};
    strings_add(&names, CHECKSUMS_JSON);
    for (size_t i = 0; i < (whole ? ALL_FILES : MODEL_FILES); i++)
        strings_add(&names, FILES[i]);
    for (size_t i = 0; hf_file_name(i); i++)
        if (json_object_get(sums, hf_file_name(i)))
            strings_add(&names, hf_file_name(i));
    for (const char *const *name = MODULE_WEIGHT_FILES; *name; name++)
        if (json_object_get(sums, *name))
            strings_add(&names, *name);
    json_decref(sums);
    if (whole)
        list_shards(folder, &names);
    return names;
}

static bool link_file(const char *from, const char *to, const char *name, Error *error)
{
    Path source = path_join(from, name), target = path_join(to, name),
         parent = path_parent(target.text);
    bool is_nested = strchr(name, '/');
    if (is_nested && !folder_create(parent.text, error))
        return false;
    if (link(source.text, target.text) != 0 && !file_copy(source.text, target.text, error))
        return false;
    return !is_nested || folder_sync(parent.text, error);
}

bool model_dir_link(const char *from, const char *to, bool whole, Error *error)
{
    Strings names = list_files(from, whole);
    bool linked = folder_create(to, error);
    for (size_t i = 0; linked && i < names.count; i++) {
        linked = link_file(from, to, names.items[i], error);
    }
    strings_free(&names);
    return linked && folder_sync(to, error);
}

bool model_dir_remove(const char *folder, Error *error)
{
    Strings names = list_files(folder, true);
    json_t *sums = model_dir_read_json(folder, CHECKSUMS_JSON);
    bool may_have_modules = !sums || json_object_get(sums, MODULE_LIST);
    json_decref(sums);
    bool removed = !may_have_modules || module_folders_remove(folder, error);
    for (size_t i = names.count; removed && i-- > 0;)
        removed = path_remove(path_join(folder, names.items[i]).text, error);
    strings_free(&names);
    rmdir(folder);
    return removed;
}
