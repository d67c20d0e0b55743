/* Files, folders, globs, ARCHIVE::MEMBER and stdin; and URLs, through data.pipe_command or
 * objects.c. */
#include "readers/sources/sources.h"

#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "pipeline/base/timestamp.h"
#include "pipeline/loader/rotation.h"
#include "readers/containers/command.h"
#include "readers/containers/deliver.h"
#include "readers/containers/file_splits.h"
#include "readers/sources/objects.h"
#include "readers/store/object_store.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Without a marker, a followed file is read once it has not been modified for this long. */
enum { DEEPEST_FOLDER = 32, QUIET_MILLISECONDS = 2000 };

typedef struct Listing {
    const Config *config;
    Inputs *inputs;
    const char *members; /* "::PATTERN", or "" */
    bool following;
    bool is_optional; /* as Input's */
    size_t *files;    /* counts those that exist, complete or not */
} Listing;

static bool look_up(int folder, const char *path, int flags, struct statx *status)
{
    return statx(folder, path, flags, STATX_BASIC_STATS | STATX_BTIME, status) == 0;
}

static uint64_t hash_time(struct statx_timestamp time)
{
    return random_at((uint64_t)time.tv_sec, time.tv_nsec);
}

static uint64_t node_of(const struct statx *status, const char *members)
{
    uint64_t device = (uint64_t)status->stx_dev_major << 32 | status->stx_dev_minor;
    return cursor_checksum(random_at(random_mix(device), status->stx_ino), members,
                           strlen(members)) |
           1;
}

/* A file system may give a deleted file's inode number to the next file, so that needs the time of
 * birth too. The device's number may change at a reboot. */
static uint64_t file_of(const struct statx *status, const char *members)
{
    if (!(status->stx_mask & STATX_BTIME))
        return 0;
    return cursor_checksum(random_at(hash_time(status->stx_btime), status->stx_ino), members,
                           strlen(members)) |
           1;
}

static int64_t milliseconds_of(struct statx_timestamp time)
{
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static int64_t modified_at(const struct statx *status)
{
    return milliseconds_of(status->stx_mtime);
}

static int64_t milliseconds_unmodified(const struct statx *status)
{
    return llabs(timestamp_now() - modified_at(status));
}

static bool takes_path(const Config *config)
{
    return config->data.pipe_command && strstr(config->data.pipe_command, "{}");
}

static bool is_url(const char *name)
{
    size_t scheme = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789");
    return scheme && !strncmp(name + scheme, ":/", 2) && !file_exists(name);
}

/* Where the path ends and ::MEMBER starts. */
static size_t path_size(const char *name)
{
    const char *colons = file_exists(name) ? NULL : strstr(name, "::");
    return colons ? (size_t)(colons - name) : strlen(name);
}

static bool is_marker(const Listing *listing, const char *path)
{
    const char *marker = listing->config->data.done_marker;
    return marker && strlen(path) >= strlen(marker) &&
           !strcmp(path + strlen(path) - strlen(marker), marker);
}

/* A marker does not vouch for what was written after it, such as a file that is being compressed.
 */
static bool is_complete(const Listing *listing, const char *path, const struct statx *status)
{
    const char *marker = listing->config->data.done_marker, *slash = strrchr(path, '/');
    bool is_quiet = milliseconds_unmodified(status) >= QUIET_MILLISECONDS;
    if (!marker)
        return is_quiet;
    char *beside = string_format("%s%s", path, marker);
    char *in_folder = string_format("%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, marker);
    struct statx marked;
    bool is_marked =
        look_up(AT_FDCWD, beside, 0, &marked) || look_up(AT_FDCWD, in_folder, 0, &marked);
    free(beside);
    free(in_folder);
    return is_marked && (is_quiet || modified_at(status) <= modified_at(&marked));
}

static void add_file(const Listing *listing, const char *path, const struct statx *status,
                     bool found)
{
    bool regular = S_ISREG(status->stx_mode) && strncmp(path, "/dev/", 5) != 0;
    regular |= S_ISREG(status->stx_mode) && !strncmp(path, "/dev/shm/", 9);
    ++*listing->files;
    if (listing->is_optional && !regular)
        return;
    bool is_being_written = found && listing->following && !is_complete(listing, path, status);
    if (is_being_written && (!regular || listing->config->data.train_target.count))
        return;
    char *real = regular ? realpath(path, NULL) : NULL;
    char *name = string_format("%s%s", path, listing->members);
    char *identity = string_format("%s%s", real ? real : path, listing->members);
    Input *input = inputs_add(listing->inputs, &source_file, name, identity);
    input->may_be_empty = found;
    input->once = !regular;
    if (regular) {
        const Config *config = listing->config;
        uint64_t changed = hash_time(status->stx_mtime);
        input->size = status->stx_size;
        input->written_at = modified_at(status);
        /* A compressed file is born long after its records were written. */
        if (input->file && !path[rotation_uncompressed_size(path)])
            input->written_at = MAXIMUM(input->written_at, milliseconds_of(status->stx_btime));
        input->is_being_written = is_being_written;
        input->node = node_of(status, listing->members);
        input->file = file_of(status, listing->members);
        input->is_followed = listing->following && !config->data.train_target.count;
        input->is_optional = listing->is_optional;
        input->may_grow = input->is_followed && !(found && config->data.done_marker) &&
                          (double)milliseconds_unmodified(status) < 1000 * config->data.line_wait;
        input->stamp = cursor_checksum(random_at(random_at(changed, input->size), status->stx_ino),
                                       listing->members, strlen(listing->members)) |
                       1;
    }
    free(real);
    free(name);
    free(identity);
}

/* `found` is true for a path that came from a folder or a glob, and false for one that the user
 * named. */
static bool add_path(const Listing *listing, const char *path, bool found, int depth, Error *error)
{
    struct statx status;
    if (!look_up(AT_FDCWD, path, 0, &status))
        return (listing->following && errno == ENOENT) || error_system(error, "%s", path);
    if (!S_ISDIR(status.stx_mode)) {
        add_file(listing, path, &status, found);
        return true;
    }
    if (listing->is_optional)
        return true;
    if (depth == DEEPEST_FOLDER)
        return error_set(error, "%s: folders are nested more than %d deep", path, DEEPEST_FOLDER);
    Strings names = {0};
    bool added = folder_list(path, &names, error);
    bool is_dataset = file_exists(path_join(path, DATASET_INFO).text);
    for (size_t i = 0; added && i < names.count; i++) {
        if (is_dataset && is_dataset_extra(names.items[i]))
            continue;
        char *child =
            string_format("%s%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/", names.items[i]);
        if (!is_auxiliary_file(names.items[i]) && !is_marker(listing, child))
            added = add_path(listing, child, true, depth + 1, error);
        free(child);
    }
    strings_free(&names);
    return added;
}

static int compare_naturally(const void *one, const void *other)
{
    return strverscmp(*(char *const *)one, *(char *const *)other);
}

static bool add_glob(const Listing *listing, const char *pattern, Error *error)
{
    glob_t found = {0};
    bool added =
        glob(pattern, GLOB_NOSORT | GLOB_BRACE | GLOB_TILDE, NULL, &found) != GLOB_NOSPACE ||
        error_set(error, "out of memory, listing %s", pattern);
    if (found.gl_pathc)
        qsort((void *)found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, compare_naturally);
    for (size_t i = 0; added && i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i], *slash = strrchr(path, '/');
        if (!is_auxiliary_file(slash ? slash + 1 : path) && !is_marker(listing, path))
            added = add_path(listing, path, true, 0, error);
    }
    globfree(&found);
    return added;
}

/* A rotated log's new name is often outside the name or pattern that is followed, and the end of
 * the log may not have been read yet. */
static bool add_rotated_files(Listing listing, const char *path, bool is_pattern, Error *error)
{
    Bytes pattern = {0};
    for (const char *at = path; *at; at++)
        bytes_print(&pattern, is_pattern || !strchr("*?[{~\\", *at) ? "%c" : "\\%c", *at);
    bytes_print(&pattern, "[-._]*");
    listing.is_optional = true;
    bool added = add_glob(&listing, pattern.data, error);
    bytes_free(&pattern);
    return added;
}

static bool add_url(const char *name, const Config *config, Inputs *inputs, Error *error)
{
    if (!takes_path(config)) {
        error_usage(error, "%s is not a local file, so it is read through a command", name);
        return error_hint(error, "Set: data.pipe_command = %s",
                          !strncmp(name, "s3", 2)     ? "aws s3 cp {} -"
                          : !strncmp(name, "hdfs", 4) ? "hdfs dfs -cat {}"
                          : !strncmp(name, "gs:", 3)  ? "gcloud storage cat {}"
                                                      : "curl -fsSL {}");
    }
    inputs_add_by_name(inputs, &source_file, name);
    return true;
}

static bool expand_file(const char *name, const Config *config, bool training, Inputs *inputs,
                        Error *error)
{
    if (object_store_is_url(name) && !takes_path(config))
        return objects_expand(name, config, training, inputs, error);
    if (is_url(name))
        return add_url(name, config, inputs, error);
    char *path = string_slice(name, path_size(name));
    size_t before = inputs->count, files = 0;
    Listing listing = {config, inputs, name + strlen(path), training && config->data.follow,
                       false,  &files};
    bool added = true, is_pattern = !file_exists(path) && strpbrk(path, "*?[{~");
    if (!strcmp(path, "-"))
        inputs_add(inputs, &source_file, name, name)->once = true;
    else
        added = is_pattern ? add_glob(&listing, path, error)
                           : add_path(&listing, path, false, 0, error);
    if (added && listing.following && !config->data.train_target.count)
        added = add_rotated_files(listing, path, is_pattern, error);
    if (listing.following && !files) {
        path[is_pattern ? strcspn(path, "*?[{~") : strlen(path)] = '\0';
        strings_add(&inputs->empty_places, path);
    }
    if (added && inputs->count == before && !listing.following)
        added = error_set(error, is_pattern ? "%s matches no file" : "%s holds no data file", path);
    free(path);
    return added;
}

static Stream *open_file(const char *path, Delivery *delivery, Error *error)
{
    const Sink *sink = delivery->sink;
    bool is_stdin = !strcmp(path, "-");
    if (takes_path(sink->config)) {
        if (is_stdin) {
            error_usage(error, "it has no path for the {} of data.pipe_command");
            return NULL;
        }
        char *safe = string_format("%s%s", *path == '-' ? "./" : "", path);
        CommandSetup setup = {delivery->command, safe, NULL, sink->config->data.pipe_timeout,
                              sink->stop};
        Stream *stream = stream_of_command(&setup, error);
        delivery->command = NULL;
        free(safe);
        return stream;
    }
    /* Without O_NONBLOCK, opening a FIFO would wait for its writer and could not be stopped. */
    int descriptor = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                              : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return error_system(error, "cannot open it"), NULL;
    return stream_of_descriptor(descriptor, sink->stop);
}

/* Whether a followed file has been renamed or deleted since it was listed. */
static bool has_moved(const Input *input, const char *path, const Stream *stream)
{
    struct statx status;
    bool is_open = stream && stream->file >= 0;
    if (!look_up(is_open ? stream->file : AT_FDCWD, is_open ? "" : path, AT_EMPTY_PATH, &status))
        return errno == ENOENT;
    const char *members = input->name + strlen(path);
    return node_of(&status, members) != input->node || file_of(&status, members) != input->file;
}

/* While a file may grow, an error can come from its unfinished end, so it is tried again. */
static bool read_file(const Input *input, Sink *sink, Error *error)
{
    size_t size = is_url(input->name) ? strlen(input->name) : path_size(input->name);
    char *path = string_slice(input->name, size);
    char *piece =
        input->first ? string_format("%s (from byte %zu)", path, (size_t)input->first) : NULL;
    const char *label = strcmp(path, "-") ? path : "stdin";
    Delivery delivery = {.sink = sink,
                         .input = input,
                         .name = "",
                         .label = piece ? piece : label,
                         .members = input->name[size] ? input->name + size + 2 : NULL,
                         .command = sink->config->data.pipe_command};
    Stream *stream = open_file(path, &delivery, error);
    delivery.outermost = stream;
    bool delivered = true;
    if (input->is_followed && has_moved(input, path, stream))
        sink->is_postponed = true;
    else if (!stream)
        delivered = error_prefix(error, "%s", delivery.label);
    else
        delivered = deliver_stream(delivery, stream, error);
    if (!delivered && input->may_grow && error->kind != ERROR_USAGE &&
        !await_readable(sink->stop, 0)) {
        log_once("warning: %s; trying again while the file is being written", error->message);
        delivered = sink->is_postponed = true;
    }
    stream_close(stream);
    free(path);
    free(piece);
    return delivered;
}

const Source source_file = {
    .prefix = "", .expand = expand_file, .read = read_file, .divide = divide_file};
