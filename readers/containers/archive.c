#include "readers/containers/archive.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct Archive {
    Stream stream;
    Stream *below;
    struct archive *handle;
    locale_t utf8;     /* libarchive drops member names that the locale cannot encode */
    bool is_encrypted; /* the current member */
    Error cause;       /* why the stream below failed */
} Archive;

static la_ssize_t read_below(struct archive *handle, void *context, const void **bytes)
{
    (void)handle;
    Archive *self = context;
    if (!stream_peek(self->below, 1, &self->cause))
        return -1;
    size_t size = stream_ahead_size(self->below);
    *bytes = stream_ahead(self->below);
    stream_drop(self->below, size);
    return (la_ssize_t)size;
}

static la_int64_t seek(struct archive *handle, void *context, la_int64_t offset, int whence)
{
    (void)handle;
    Archive *self = context;
    struct stat status;
    if (fstat(self->below->file, &status) != 0)
        return ARCHIVE_FATAL;
    if (whence == SEEK_END)
        offset += status.st_size;
    else if (whence == SEEK_CUR)
        offset += (off_t)self->below->offset;
    if (offset < 0 || !stream_seek(self->below, (uint64_t)offset, &self->cause))
        return ARCHIVE_FATAL;
    return offset;
}

static bool fail(const Archive *self, Error *error)
{
    const char *message = archive_error_string(self->handle);
    if (!self->cause.kind)
        return error_set(error, "damaged or truncated: %.*s",
                         message ? (int)strcspn(message, "\n") : 80,
                         message ? message : "it cannot be unpacked");
    *error = self->cause;
    return false;
}

/* A warning is an error here, because libarchive reports a zip member's wrong CRC as a warning. */
static ssize_t read_member(Stream *stream, char *to, size_t size, Error *error)
{
    Archive *self = (Archive *)stream;
    if (self->is_encrypted)
        return error_set(error, "it is encrypted"), -1;
    la_ssize_t got = archive_read_data(self->handle, to, size);
    return got >= 0 ? got : (fail(self, error), -1);
}

static void close_archive(Stream *stream)
{
    Archive *self = (Archive *)stream;
    archive_read_free(self->handle);
    if (self->utf8)
        freelocale(self->utf8);
}

static Archive *create(Stream *below, Error *error)
{
    struct archive *handle = archive_read_new();
    if (!handle)
        return error_set(error, "out of memory"), NULL;
    Archive *self = stream_create(sizeof *self, read_member, close_archive);
    self->below = below;
    self->handle = handle;
    self->utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    archive_read_set_read_callback(self->handle, read_below);
    archive_read_set_callback_data(self->handle, self);
    return self;
}

static Stream *opened_or_closed(Archive *self, bool opened, Error *error)
{
    if (opened)
        return &self->stream;
    fail(self, error);
    stream_close(&self->stream);
    return NULL;
}

Stream *stream_decompress(Stream *below, Error *error)
{
    Archive *self = create(below, error);
    if (!self)
        return NULL;
    archive_read_support_filter_bzip2(self->handle);
    archive_read_support_filter_xz(self->handle);
    archive_read_support_filter_zstd(self->handle);
    archive_read_support_filter_lz4(self->handle);
    archive_read_support_format_raw(self->handle);
    archive_read_support_format_empty(self->handle);
    struct archive_entry *entry;
    int result = archive_read_open1(self->handle);
    if (result == ARCHIVE_OK)
        result = archive_read_next_header(self->handle, &entry);
    self->stream.ended = result == ARCHIVE_EOF;
    return opened_or_closed(self, result >= ARCHIVE_OK && archive_filter_count(self->handle) > 1,
                            error);
}

Stream *archive_open(Stream *below, Error *error)
{
    Archive *self = create(below, error);
    if (!self)
        return NULL;
    archive_read_support_format_tar(self->handle);
    if (below->file >= 0) {
        archive_read_set_seek_callback(self->handle, seek);
        archive_read_support_format_zip_seekable(self->handle);
    } else {
        archive_read_support_format_zip_streamable(self->handle);
    }
    /* Without this option, libarchive silently reads only the first of several concatenated
     * tars. */
    int result = archive_read_set_options(self->handle, "tar:read_concatenated_archives");
    if (result == ARCHIVE_OK)
        result = archive_read_open1(self->handle);
    return opened_or_closed(self, result == ARCHIVE_OK, error);
}

/* libarchive accepts a tar that is truncated between two members. It also does not read the trailer
 * of the compressor below, which holds the checksum. This function checks both. */
static bool check_end(Archive *self, Error *error)
{
    bool is_tar = (archive_format(self->handle) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR;
    if (is_tar &&
        archive_filter_bytes(self->handle, 0) == archive_read_header_position(self->handle))
        return error_set(error, "truncated: the tar archive lacks its end");
    for (Stream *below = self->below; below->file < 0 && !below->ended;) {
        stream_drop(below, stream_ahead_size(below));
        if (!stream_peek(below, 1, error))
            return false;
    }
    return true;
}

bool archive_next(Stream *stream, const char **name, Error *error)
{
    Archive *self = (Archive *)stream;
    stream->ahead.size = stream->taken = stream->offset = 0;
    stream->ended = false;
    locale_t before = uselocale(self->utf8);
    struct archive_entry *entry;
    int result;
    bool found;
    do {
        result = archive_read_next_header(self->handle, &entry);
        found = result == ARCHIVE_OK || result == ARCHIVE_WARN;
        if (found && (archive_entry_hardlink(entry) || archive_entry_symlink(entry)))
            log_once("warning: an archive has links, and only the files themselves are read");
    } while (found && archive_entry_filetype(entry) != AE_IFREG);
    *name = found ? archive_entry_pathname(entry) : NULL;
    self->is_encrypted = found && archive_entry_is_data_encrypted(entry);
    uselocale(before);
    if (found && !*name)
        *name = "unnamed";
    return found || (result == ARCHIVE_EOF ? check_end(self, error) : fail(self, error));
}
