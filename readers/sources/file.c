/* Files, folders, globs, ARCHIVE::MEMBER and stdin; and, through data.pipe_command, URLs. */
#include "readers/sources/sources.h"

#include "pipeline/base/files.h"
#include "pipeline/base/random.h"
#include "pipeline/base/timestamp.h"
#include "readers/containers/command.h"
#include "readers/containers/deliver.h"
#include "readers/containers/file_splits.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Without a marker, a followed file is complete once it has not been modified for this long. */
enum { DEEPEST_FOLDER = 32, QUIET_MILLISECONDS = 2000 };

typedef struct Listing {
    const Config *config;
    Inputs *inputs;
    const char *members; /* "::PATTERN", or "" */
    bool following;
} Listing;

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

static bool is_complete(const Listing *listing, const char *path, const struct stat *status)
{
    const char *marker = listing->config->data.done_marker, *slash = strrchr(path, '/');
    if (!marker)
        return llabs(timestamp_now() - status->st_mtim.tv_sec * 1000 -
                     status->st_mtim.tv_nsec / 1000000) >= QUIET_MILLISECONDS;
    char *beside = string_format("%s%s", path, marker);
    char *in_folder = string_format("%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, marker);
    bool marked = file_exists(beside) || file_exists(in_folder);
    free(beside);
    free(in_folder);
    return marked;
}

static void add_file(const Listing *listing, const char *path, const struct stat *status,
                     bool found)
{
    bool regular = S_ISREG(status->st_mode) && strncmp(path, "/dev/", 5) != 0;
    regular |= S_ISREG(status->st_mode) && !strncmp(path, "/dev/shm/", 9);
    if (found && listing->following && !is_complete(listing, path, status))
        return;
    char *real = regular ? realpath(path, NULL) : NULL;
    char *name = string_format("%s%s", path, listing->members);
    char *identity = string_format("%s%s", real ? real : path, listing->members);
    Input *input = inputs_add(listing->inputs, &source_file, name, identity);
    input->may_be_empty = found;
    input->once = !regular;
    if (regular) {
        uint64_t changed =
            random_at((uint64_t)status->st_mtim.tv_sec, (uint64_t)status->st_mtim.tv_nsec);
        input->size = (uint64_t)status->st_size;
        input->stamp = cursor_checksum(random_at(random_at(changed, input->size), status->st_ino),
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
    struct stat status;
    if (stat(path, &status) != 0)
        return (listing->following && errno == ENOENT) || error_system(error, "%s", path);
    if (!S_ISDIR(status.st_mode)) {
        add_file(listing, path, &status, found);
        return true;
    }
    if (depth == DEEPEST_FOLDER)
        return error_set(error, "%s: folders are nested more than %d deep", path, DEEPEST_FOLDER);
    Strings names = {0};
    bool added = folder_list(path, &names, error);
    for (size_t i = 0; added && i < names.count; i++) {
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
    if (is_url(name))
        return add_url(name, config, inputs, error);
    char *path = string_slice(name, path_size(name));
    Listing listing = {config, inputs, name + strlen(path), training && config->data.follow};
    size_t before = inputs->count;
    bool added = true, is_pattern = !file_exists(path) && strpbrk(path, "*?[{~");
    if (!strcmp(path, "-"))
        inputs_add(inputs, &source_file, name, name)->once = true;
    else
        added = is_pattern ? add_glob(&listing, path, error)
                           : add_path(&listing, path, false, 0, error);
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
    bool delivered = stream ? deliver_stream(delivery, stream, error)
                            : error_prefix(error, "%s", delivery.label);
    stream_close(stream);
    free(path);
    free(piece);
    return delivered;
}

const Source source_file = {
    .prefix = "", .expand = expand_file, .read = read_file, .divide = divide_file};
