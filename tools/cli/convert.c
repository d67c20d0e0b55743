#include "tools/cli/command.h"

#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "pipeline/config/scope.h"
#include "readers/containers/recordio.h"
#include "trainer/tasks/training_task.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct RecordFile {
    RecordWriter base;
    char *draft;
    int descriptor;
    uint64_t size;
    Bytes chunk;
} RecordFile;

static bool write_record(RecordWriter *writer, const Bytes *record, Error *error)
{
    RecordFile *file = (RecordFile *)writer;
    uint64_t offset = file->size;
    file->chunk.size = 0;
    recordio_append(&file->chunk, record->data, record->size);
    file->size += file->chunk.size;
    return file_write_at(file->descriptor, file->draft, file->chunk.data, file->chunk.size, offset,
                         error);
}

/* Writes to a temporary file, and renames that once it is complete. */
static bool convert(const Config *config, const char *path, Error *error)
{
    const TrainingTask *task = training_task_of(config);
    if (!task->convert)
        return error_usage(error, "`convert` cannot write the examples of the task %s",
                           config->job.task);
    RecordFile file = {.base = {.write = write_record, .path = path},
                       .draft = string_format("%s.partial", path)};
    file.descriptor = file_begin(file.draft, error);
    bool done = file.descriptor >= 0 && task->convert(config, &file.base, error);
    scope_warn_formats_read(config, false);
    done = file_end(file.descriptor, path, done, error) && file_move(file.draft, path, error);
    if (done)
        log_info("wrote %" PRIu64 "%s examples to %s, and skipped %" PRIu64 " bad records",
                 file.base.examples, file.base.is_synthetic ? " synthetic" : "", path,
                 file.base.bad);
    else
        unlink(file.draft);
    bytes_free(&file.chunk);
    free(file.draft);
    return done;
}

/* Only recordio or an empty file is replaced, so that swapped arguments cannot destroy data. */
static bool may_replace(const char *path, Error *error)
{
    struct stat status;
    if (stat(path, &status) != 0 || (S_ISREG(status.st_mode) && !status.st_size))
        return true;
    Bytes start = {0};
    if (S_ISREG(status.st_mode))
        file_read(path, 4, &start, &(Error){0});
    bool is_free = recordio_recognise(start.data, start.size);
    bytes_free(&start);
    return is_free ||
           error_usage(error, "%s exists and is not recordio, so it is left alone", path);
}

static bool run(const Arguments *arguments, Error *error)
{
    const char *path = arguments->operands.items[0];
    Config config = {0};
    bool done = arguments_data(arguments, &config, error) && may_replace(path, error) &&
                convert(&config, path, error);
    config_free(&config);
    return done;
}

const Command command_convert = {"convert",
                                 "-c FILE OUT.recordio",
                                 "Writes the decoded training data as Fluid recordio.",
                                 {"-c="},
                                 1,
                                 1,
                                 run};
