#include "readers/containers/table_file.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "pipeline/loader/source.h"
#include "readers/arrow/load.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BINARY_WITHIN = 64, HASHED_END = 64 << 10, COPY_STEP = 1 << 20 };

static const struct {
    const char *format, *purpose, *group_noun, *ending;
} KINDS[] = {
    [TABLE_PARQUET] = {"parquet", "reading Parquet", "row group", "PAR1"},
    [TABLE_ORC] = {"orc", "reading ORC", "stripe", ""},
    [TABLE_ARROW_FILE] = {"arrow", "reading an Arrow file", "record batch", "ARROW1"},
    [TABLE_ARROW_STREAM] = {"arrow", "reading an Arrow stream", "record batch", ""},
};

static bool starts_with(const char *bytes, size_t size, const char *magic)
{
    return size >= strlen(magic) && !memcmp(bytes, magic, strlen(magic));
}

/* A header may start with ORCID or PARENT, and Hive separates cells with the bytes 1 to 3. */
static bool starts_as_binary(const char *bytes, size_t size)
{
    for (size_t i = 0; i < MINIMUM(size, BINARY_WITHIN); i++)
        if (!bytes[i] || (bytes[i] > 3 && bytes[i] < '\t') || (bytes[i] > '\r' && bytes[i] < ' '))
            return true;
    return false;
}

/* Encrypted Parquet starts with PARE, and the length of an encrypted page header. */
bool table_recognise(const char *bytes, size_t size, TableKind *kind)
{
    if (starts_with(bytes, size, "PAR1") || starts_with(bytes, size, "PARE"))
        *kind = TABLE_PARQUET;
    else if (starts_with(bytes, size, "ORC"))
        *kind = TABLE_ORC;
    else if (starts_with(bytes, size, "ARROW1"))
        *kind = TABLE_ARROW_FILE;
    else if (starts_with(bytes, size, "\xff\xff\xff\xff"))
        *kind = TABLE_ARROW_STREAM;
    else
        return false;
    return starts_as_binary(bytes, size);
}

static ssize_t read_descriptor(RandomFile *file, uint64_t offset, size_t size, void *to,
                               Error *error)
{
    size_t done = 0;
    while (done < size) {
        ssize_t got = pread(((TableFile *)file)->descriptor, (char *)to + done, size - done,
                            (off_t)(offset + done));
        if (got < 0 && errno != EINTR) {
            error_system(error, "cannot read");
            return -1;
        }
        if (!got)
            break;
        done += (size_t)MAXIMUM(got, 0);
    }
    return (ssize_t)done;
}

/* Arrow reads a stream in order, so the offset is always the stream's own. */
static ssize_t read_in_order(RandomFile *file, uint64_t offset, size_t size, void *to, Error *error)
{
    (void)offset;
    TableFile *table = (TableFile *)file;
    size_t done = 0;
    while (done < size) {
        ssize_t got = stream_read(table->stream, (char *)to + done, size - done, error);
        if (got < 0)
            return -1;
        if (!got)
            break;
        done += (size_t)got;
    }
    table->fingerprint = cursor_checksum(table->fingerprint, to, done);
    return (ssize_t)done;
}

static bool copy_to_temporary_file(TableFile *table, Error *error)
{
    Path path = temporary_template();
    table->descriptor = mkostemp(path.text, O_CLOEXEC);
    if (table->descriptor < 0)
        return error_system(error, "cannot create %s", path.text);
    table->is_copy = true;
    unlink(path.text);
    char *bytes = memory_resize(NULL, COPY_STEP, 1);
    ssize_t got;
    while ((got = stream_read(table->stream, bytes, COPY_STEP, error)) > 0 &&
           file_write_at(table->descriptor, path.text, bytes, (size_t)got, table->own.size, error))
        table->own.size += (uint64_t)got;
    free(bytes);
    return !got;
}

static RandomFile *open_bytes(TableFile *table, Error *error)
{
    if (table->kind == TABLE_ARROW_STREAM) {
        table->own = (RandomFile){read_in_order, UINT64_MAX, false};
        return &table->own;
    }
    if (table->stream->random)
        return table->stream->random;
    table->own.read = read_descriptor;
    table->descriptor = table->stream->file;
    if (table->descriptor < 0)
        return copy_to_temporary_file(table, error) ? &table->own : NULL;
    struct stat status;
    if (fstat(table->descriptor, &status) != 0) {
        error_system(error, "cannot read");
        return NULL;
    }
    table->own.size = (uint64_t)status.st_size;
    return &table->own;
}

static bool read_ends(TableFile *table, RandomFile *file, Error *error)
{
    size_t size = MINIMUM(file->size, HASHED_END);
    const char *ending = KINDS[table->kind].ending;
    char *ends = memory_allocate(2, size);
    bool is_read = file->read(file, 0, size, ends, error) >= 0 &&
                   file->read(file, file->size - size, size, ends + size, error) >= 0;
    table->fingerprint = cursor_checksum(file->size, ends, 2 * size);
    if (is_read && (size < strlen(ending) ||
                    !starts_with(ends + 2 * size - strlen(ending), strlen(ending), ending)))
        is_read = error_set(error, "it is truncated: its %zu bytes do not end with a footer",
                            (size_t)file->size);
    free(ends);
    return is_read;
}

bool table_file_open(TableFile *table, Stream *stream, const Config *config, Error *error)
{
    *table = (TableFile){.stream = stream};
    table_recognise(stream_ahead(stream), stream_ahead_size(stream), &table->kind);
    table->format = KINDS[table->kind].format;
    table->group_noun = KINDS[table->kind].group_noun;
    if (starts_with(stream_ahead(stream), stream_ahead_size(stream), "PARE"))
        return error_set(error, "it is encrypted Parquet, which cannot be read");
    const ArrowPlugin *plugin = arrow_load(KINDS[table->kind].purpose, error);
    RandomFile *file = plugin ? open_bytes(table, error) : NULL;
    if (!file)
        return false;
    if (table->kind != TABLE_ARROW_STREAM && !read_ends(table, file, error))
        return false;
    table->size = file->size;
    table->calls = plugin->tables;
    table->reader = table->calls->open(table->kind, file, config->data.max_row_group,
                                       &table->schema, &table->groups, error);
    return table->reader || error_prefix(error, "cannot read its schema");
}

void table_file_close(TableFile *table)
{
    if (table->schema.release)
        table->schema.release(&table->schema);
    if (table->reader)
        table->calls->close(table->reader);
    if (table->is_copy)
        close(table->descriptor);
}
