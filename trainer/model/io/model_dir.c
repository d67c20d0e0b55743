#include "trainer/model/io/model_dir.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { MODEL_FILES = 2, ALL_FILES = 4, PIECE = 256 << 10, LARGEST_JSON = 1 << 30, MOST_TRIES = 5 };

static const char *const FILES[ALL_FILES + 1] = {MODEL_JSON, MODEL_TENSORS, STATE_JSON,
                                                 STATE_TENSORS, CHECKSUMS_JSON};

static json_t *describe_file(int descriptor, const char *path, Error *error)
{
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        return error_system(error, "cannot read %s", path), NULL;
    char *piece = memory_resize(NULL, PIECE, 1);
    XXH3_64bits_reset(state);
    off_t size = 0;
    ssize_t got;
    for (; (got = pread(descriptor, piece, PIECE, size)) > 0; size += got)
        XXH3_64bits_update(state, piece, (size_t)got);
    json_t *entry = got < 0 ? NULL
                            : json_pack("{so so}", "size", json_count((uint64_t)size), "xxh3",
                                        json_bits(XXH3_64bits_digest(state)));
    if (!entry)
        error_system(error, "cannot read %s", path);
    XXH3_freeState(state);
    free(piece);
    return entry;
}

static uint64_t model_checksum(const json_t *sums)
{
    return random_at(json_get_bits(json_object_get(sums, MODEL_JSON), "xxh3"),
                     json_get_bits(json_object_get(sums, MODEL_TENSORS), "xxh3"));
}

/* A named pipe would never open, and a device never end. errno is ENOENT only if it is missing. */
static int open_plain(int folder, const char *name, const char *path, Error *error)
{
    struct stat status;
    int descriptor = openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) {
        int cause = errno;
        error_system(error, "%s", path);
        return errno = cause, -1;
    }
    if (!fstat(descriptor, &status) && S_ISREG(status.st_mode))
        return descriptor;
    close(descriptor);
    error_set(error, "%s is not a plain file", path);
    return errno = EINVAL, -1;
}

static json_t *read_json(int descriptor, const char *path, Error *error)
{
    if (lseek(descriptor, 0, SEEK_END) > LARGEST_JSON)
        return error_set(error, "%s is longer than the limit of %d bytes", path, LARGEST_JSON),
               NULL;
    Bytes text = {0};
    ssize_t got;
    while ((got = pread(descriptor, bytes_reserve(&text, PIECE), PIECE, (off_t)text.size)) > 0)
        text.size += (size_t)got;
    json_t *value = got < 0 ? (error_system(error, "cannot read %s", path), NULL)
                            : json_parse_object(path, text.data, text.size, error);
    bytes_free(&text);
    return value;
}

json_t *model_dir_peek(const char *folder, const char *name)
{
    Error ignored;
    int descriptor = open_plain(AT_FDCWD, path_join(folder, name).text, name, &ignored);
    if (descriptor < 0)
        return NULL;
    json_t *value = read_json(descriptor, name, &ignored);
    close(descriptor);
    return value;
}

static bool check_file(int descriptor, const char *path, const json_t *expected, Error *error)
{
    json_t *found = describe_file(descriptor, path, error);
    bool intact = found && json_equal(found, expected);
    if (found && !intact)
        error_set(error, "%s is damaged: its %s is wrong", path,
                  json_get_count(found, "size") == json_get_count(expected, "size") ? "checksum"
                                                                                    : "size");
    json_decref(found);
    return intact;
}

static bool check_version(const json_t *value, const char *path, Error *error)
{
    uint64_t version = json_get_count(value, "version");
    if (version > MODEL_DIR_VERSION)
        return error_usage(error, "%s has format version %zu, and this release reads up to %d",
                           path, (size_t)version, MODEL_DIR_VERSION);
    return version || error_set(error, "%s was not written by pipeline", path);
}

static bool read_hf_files(ModelDir *dir, const char *folder, const json_t *sums, Error *error)
{
    /* A model that has such files always has this one. */
    const char *config = "config.json";
    if (sums ? !json_object_get(sums, config) : !file_exists(path_join(folder, config).text))
        return true;
    bool valid = (dir->files = hf_files_read(folder, error));
    for (size_t i = 0; valid && sums && hf_file_name(i); i++) {
        const json_t *content = json_object_get(dir->files, hf_file_name(i)),
                     *sum = json_object_get(sums, hf_file_name(i));
        if (!sum)
            json_object_del(dir->files, hf_file_name(i));
        else if (!content || json_get_bits(sum, "xxh3") != XXH3_64bits(json_string_value(content),
                                                                       json_string_length(content)))
            valid = error_set(error, "%s is %s", path_join(folder, hf_file_name(i)).text,
                              content ? "damaged: its checksum is wrong" : "missing");
    }
    return valid;
}

/* Takes over the descriptors that it keeps. */
static bool read_files(ModelDir *dir, const char *folder, int *descriptors, size_t count,
                       Error *error)
{
    json_t *sums = NULL;
    bool valid =
        descriptors[ALL_FILES] < 0 ||
        (sums = read_json(descriptors[ALL_FILES], path_join(folder, CHECKSUMS_JSON).text, error));
    for (size_t i = 0; valid && i < count; i++) {
        Path path = path_join(folder, FILES[i]);
        json_t **value = i < MODEL_FILES ? &dir->model : &dir->state;
        if (sums && !(valid = check_file(descriptors[i], path.text, json_object_get(sums, FILES[i]),
                                         error)))
            break;
        if (i % 2 == 0) {
            valid = (*value = read_json(descriptors[i], path.text, error)) &&
                    check_version(*value, path.text, error);
            continue;
        }
        valid = tensors_open(i < MODEL_FILES ? &dir->weights : &dir->optimizer, descriptors[i],
                             path.text, error);
        descriptors[i] = -1;
    }
    valid = valid && read_hf_files(dir, folder, sums, error);
    dir->checksum = model_checksum(sums);
    json_decref(sums);
    return valid;
}

/* All through one handle on the folder, so that they belong together. */
static bool open_files(const char *folder, bool whole, int *descriptors, bool *replaced,
                       Error *error)
{
    int handle = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool opened = handle >= 0 || error_system(error, "%s", folder);
    for (size_t i = 0; i <= ALL_FILES; i++) {
        Error problem;
        bool wanted = opened && (whole || i < MODEL_FILES || i == ALL_FILES);
        descriptors[i] =
            wanted ? open_plain(handle, FILES[i], path_join(folder, FILES[i]).text, &problem) : -1;
        if (wanted && descriptors[i] < 0 && (whole || i < ALL_FILES || errno != ENOENT))
            *error = problem, opened = false;
    }
    struct stat then, now;
    *replaced =
        handle >= 0 && !fstat(handle, &then) && !stat(folder, &now) && then.st_ino != now.st_ino;
    if (handle >= 0)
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

static bool add_sum(json_t *sums, const char *folder, const char *name, Error *error)
{
    Path path = path_join(folder, name);
    int descriptor = open(path.text, O_RDONLY | O_CLOEXEC);
    bool added = !json_object_set_new(sums, name, describe_file(descriptor, path.text, error));
    if (descriptor >= 0)
        close(descriptor);
    return added;
}

bool model_dir_seal(const char *folder, const json_t *model, const json_t *state,
                    const json_t *files, uint64_t *checksum, Error *error)
{
    json_t *sums = json_object();
    bool sealed = write_json(folder, MODEL_JSON, model, error) &&
                  (!state || write_json(folder, STATE_JSON, state, error)) &&
                  hf_files_write(files, folder, error);
    for (size_t i = 0; sealed && i < (state ? ALL_FILES : MODEL_FILES); i++)
        sealed = add_sum(sums, folder, FILES[i], error);
    for (size_t i = 0; sealed && hf_file_name(i); i++)
        sealed = !json_object_get(files, hf_file_name(i)) ||
                 add_sum(sums, folder, hf_file_name(i), error);
    *checksum = model_checksum(sums);
    sealed =
        sealed && write_json(folder, CHECKSUMS_JSON, sums, error) && folder_sync(folder, error);
    json_decref(sums);
    return sealed;
}

/* checksums.json comes first, since it tells which of the others are the bundle's. */
static Strings list_files(const char *folder, bool whole)
{
    json_t *sums = model_dir_peek(folder, CHECKSUMS_JSON);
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
