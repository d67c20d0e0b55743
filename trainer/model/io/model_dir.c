#include "trainer/model/io/model_dir.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_STATIC_LINKING_ONLY /* for the size of the state, in an error message */
#include <xxhash.h>

enum { MODEL_FILES = 2, ALL_FILES = 4, PIECE = 256 << 10, LARGEST_JSON = 1 << 30, MOST_TRIES = 5 };

static const char *const FILES[ALL_FILES + 1] = {MODEL_JSON, MODEL_TENSORS, STATE_JSON,
                                                 STATE_TENSORS, CHECKSUMS_JSON};

/* The file's entry for checksums.json. A recovery point does not know of xxHash's state, so nothing
 * is allocated while the state exists. */
static json_t *checksum_file(int descriptor, const char *path, Error *error)
{
    char *piece = memory_resize(NULL, PIECE, 1);
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        memory_exhausted(sizeof(XXH3_state_t));
    XXH3_64bits_reset(state);
    off_t size = 0;
    ssize_t got;
    for (; (got = pread(descriptor, piece, PIECE, size)) > 0; size += got)
        XXH3_64bits_update(state, piece, (size_t)got);
    if (got < 0)
        error_system(error, "cannot read %s", path);
    uint64_t digest = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    free(piece);
    if (got < 0)
        return NULL;
    return json_pack("{so so}", "size", json_count((uint64_t)size), "xxh3", json_bits(digest));
}

static uint64_t model_checksum(const json_t *sums)
{
    return random_at(json_get_bits(json_object_get(sums, MODEL_JSON), "xxh3"),
                     json_get_bits(json_object_get(sums, MODEL_TENSORS), "xxh3"));
}

/* Opens a regular file. Anything else is refused, since reading a named pipe or a device might
 * never end. On failure, errno is ENOENT only if the file is missing. */
static int open_regular(int folder, const char *name, const char *path, Error *error)
{
    struct stat status;
    int descriptor = openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) {
        int cause = errno;
        error_system(error, "%s", path);
        errno = cause;
        return -1;
    }
    if (!fstat(descriptor, &status) && S_ISREG(status.st_mode))
        return descriptor;
    close(descriptor);
    error_set(error, "%s is not a plain file", path);
    errno = EINVAL;
    return -1;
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
    int descriptor = open_regular(AT_FDCWD, path_join(folder, name).text, name, &ignored);
    if (descriptor < 0)
        return NULL;
    json_t *value = read_json(descriptor, name, &ignored);
    close(descriptor);
    return value;
}

static bool check_file(int descriptor, const char *path, const json_t *expected, Error *error)
{
    json_t *found = checksum_file(descriptor, path, error);
    bool intact = found && json_equal(found, expected);
    if (found && !intact)
        error_set(error, "%s is damaged: its %s is wrong", path,
                  json_get_count(found, "size") == json_get_count(expected, "size") ? "checksum"
                                                                                    : "size");
    json_decref(found);
    return intact;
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
    if (json_get_count(dir->model, "version") < MODEL_DIR_QUANTIZED_VERSION)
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
    return true;
}

/* Reads FILES[index]. A tensor file takes over its descriptor, which is then set to -1. */
static bool read_file(ModelDir *dir, const char *folder, size_t index, int *descriptor,
                      const json_t *sums, Error *error)
{
    Path path = path_join(folder, FILES[index]);
    if (sums && !check_file(*descriptor, path.text, json_object_get(sums, FILES[index]), error))
        return false;
    bool is_model = index < MODEL_FILES, is_json = index % 2 == 0;
    if (is_json) {
        json_t **value = is_model ? &dir->model : &dir->state;
        *value = read_json(*descriptor, path.text, error);
        unsigned newest = is_model ? MODEL_DIR_QUANTIZED_VERSION : MODEL_DIR_VERSION;
        if (!*value || !check_version(*value, newest, path.text, error))
            return false;
        return !is_model || read_precision(dir, path.text, error);
    }
    int taken = *descriptor;
    *descriptor = -1;
    return tensors_open(is_model ? &dir->weights : &dir->optimizer, taken, path.text, error);
}

static bool read_files(ModelDir *dir, const char *folder, int *descriptors, size_t count,
                       Error *error)
{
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
    json_decref(sums);
    return valid;
}

/* Opens all files through one descriptor of the folder, so that they come from the same save even
 * if the folder is replaced meanwhile. `replaced` says whether that happened. */
static bool open_files(const char *folder, bool whole, int *descriptors, bool *replaced,
                       Error *error)
{
    *replaced = false;
    for (size_t i = 0; i <= ALL_FILES; i++)
        descriptors[i] = -1;
    int handle = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (handle < 0)
        return error_system(error, "%s", folder);
    bool opened = true;
    for (size_t i = 0; opened && i <= ALL_FILES; i++) {
        bool is_checksums = i == ALL_FILES;
        if (!whole && i >= MODEL_FILES && !is_checksums)
            continue;
        Error problem;
        Path path = path_join(folder, FILES[i]);
        descriptors[i] = open_regular(handle, FILES[i], path.text, &problem);
        bool is_optional = is_checksums && !whole;
        if (descriptors[i] < 0 && !(is_optional && errno == ENOENT)) {
            *error = problem;
            opened = false;
        }
    }
    struct stat before, after;
    if (fstat(handle, &before) == 0 && stat(folder, &after) == 0)
        *replaced = before.st_ino != after.st_ino;
    close(handle);
    return opened;
}

bool model_dir_open(ModelDir *dir, const char *folder, bool whole, Error *error)
{
    bool opened = false, replaced = true;
    for (int tries = 0; !opened && replaced && tries < MOST_TRIES; tries++) {
        int descriptors[ALL_FILES + 1];
        opened = open_files(folder, whole, descriptors, &replaced, error) &&
                 read_files(dir, folder, descriptors, whole ? ALL_FILES : MODEL_FILES, error);
        for (size_t i = 0; i <= ALL_FILES; i++)
            if (descriptors[i] >= 0)
                close(descriptors[i]);
        if (!opened)
            model_dir_close(dir);
    }
    return opened;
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

static bool write_json(const char *folder, const char *name, const json_t *value, Error *error)
{
    Bytes text = {0};
    json_append(&text, value, true);
    bool written = file_create(path_join(folder, name).text, text.data, text.size, error);
    bytes_free(&text);
    return written;
}

static bool add_checksum(json_t *sums, const char *folder, const char *name, Error *error)
{
    Path path = path_join(folder, name);
    int descriptor = open(path.text, O_RDONLY | O_CLOEXEC);
    bool added = !json_object_set_new(sums, name, checksum_file(descriptor, path.text, error));
    if (descriptor >= 0)
        close(descriptor);
    return added;
}

static bool write_files(const char *folder, const json_t *model, const json_t *state,
                        const json_t *files, Error *error)
{
    if (!write_json(folder, MODEL_JSON, model, error))
        return false;
    if (state && !write_json(folder, STATE_JSON, state, error))
        return false;
    return hf_files_write(files, folder, error);
}

bool model_dir_finish(const char *folder, const json_t *model, const json_t *state,
                      const json_t *files, uint64_t *checksum, Error *error)
{
    json_t *sums = json_object();
    bool sealed = write_files(folder, model, state, files, error);
    for (size_t i = 0; sealed && i < (state ? ALL_FILES : MODEL_FILES); i++)
        sealed = add_checksum(sums, folder, FILES[i], error);
    for (size_t i = 0; sealed && hf_file_name(i); i++)
        if (json_object_get(files, hf_file_name(i)))
            sealed = add_checksum(sums, folder, hf_file_name(i), error);
    *checksum = model_checksum(sums);
    if (sealed)
        sealed = write_json(folder, CHECKSUMS_JSON, sums, error);
    json_decref(sums);
    return sealed && folder_sync(folder, error);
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
    json_decref(sums);
    return names;
}

bool model_dir_link(const char *from, const char *to, bool whole, Error *error)
{
    Strings names = list_files(from, whole);
    bool linked = folder_create(to, error);
    for (size_t i = 0; linked && i < names.count; i++) {
        Path source = path_join(from, names.items[i]), target = path_join(to, names.items[i]);
        linked = link(source.text, target.text) == 0 || file_copy(source.text, target.text, error);
    }
    strings_free(&names);
    return linked && folder_sync(to, error);
}

bool model_dir_remove(const char *folder, Error *error)
{
    Strings names = list_files(folder, true);
    bool removed = true;
    for (size_t i = names.count; removed && i-- > 0;)
        removed = path_remove(path_join(folder, names.items[i]).text, error);
    strings_free(&names);
    rmdir(folder);
    return removed;
}
