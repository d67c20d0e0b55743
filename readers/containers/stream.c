#include "readers/containers/stream.h"

#include "pipeline/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PEEK_STEP = 64 << 10, PIPE_SIZE = 1 << 20 };

void *stream_create(size_t size, ssize_t (*fill)(Stream *, char *, size_t, Error *),
                    void (*close)(Stream *))
{
    Stream *stream = memory_allocate(1, size);
    *stream = (Stream){.fill = fill, .close = close, .file = -1};
    bytes_reserve(&stream->ahead, 0);
    return stream;
}

void stream_close(Stream *stream)
{
    if (!stream)
        return;
    if (stream->close)
        stream->close(stream);
    bytes_free(&stream->ahead);
    free(stream);
}

static ssize_t fill(Stream *stream, char *to, size_t size, Error *error)
{
    ssize_t got = stream->ended ? 0 : stream->fill(stream, to, size, error);
    stream->ended = got == 0;
    return got;
}

void stream_drop(Stream *stream, size_t size)
{
    stream->taken += size;
    stream->offset += size;
}

ssize_t stream_read(Stream *stream, char *to, size_t size, Error *error)
{
    size_t waiting = MINIMUM(stream_ahead_size(stream), size);
    if (waiting) {
        memcpy(to, stream_ahead(stream), waiting);
        stream_drop(stream, waiting);
        return (ssize_t)waiting;
    }
    ssize_t got = fill(stream, to, size, error);
    stream->offset += (uint64_t)MAXIMUM(got, 0);
    return got;
}

bool stream_peek(Stream *stream, size_t size, Error *error)
{
    Bytes *ahead = &stream->ahead;
    if (stream_ahead_size(stream) >= size)
        return true;
    memmove(ahead->data, stream_ahead(stream), stream_ahead_size(stream));
    ahead->size -= stream->taken;
    stream->taken = 0;

    /* A peek that lacks many bytes reads nothing beyond its end, so that no rest has to be moved
     * later. */
    bool lacks_many = size - ahead->size > PEEK_STEP;
    while (ahead->size < size && !stream->ended) {
        size_t step = MAXIMUM(ahead->size, PEEK_STEP);
        if (lacks_many)
            step = MINIMUM(step, size - ahead->size);
        ssize_t got = fill(stream, bytes_reserve(ahead, step), step, error);
        if (got < 0)
            return false;
        ahead->size += (size_t)got;
    }
    return true;
}

bool stream_seek(Stream *stream, uint64_t offset, Error *error)
{
    stream->ahead.size = stream->taken = 0;
    stream->offset = offset;
    stream->ended = false;
    return lseek(stream->file, (off_t)offset, SEEK_SET) >= 0 || error_system(error, "cannot seek");
}

typedef struct Descriptor {
    Stream stream;
    int descriptor, stop;
} Descriptor;

static ssize_t read_descriptor(Stream *stream, char *to, size_t size, Error *error)
{
    const Descriptor *self = (Descriptor *)stream;
    for (;;) {
        struct pollfd polled[] = {{self->descriptor, POLLIN, 0}, {self->stop, POLLIN, 0}};
        if (poll(polled, 2, -1) < 0 && errno == EINTR)
            continue;
        if (polled[1].revents)
            return error_set(error, "stopped"), -1;
        ssize_t got = read(self->descriptor, to, size);
        if (got >= 0)
            return got;
        if (errno != EINTR && errno != EAGAIN)
            return error_system(error, "cannot read"), -1;
    }
}

static void close_descriptor(Stream *stream)
{
    close(((Descriptor *)stream)->descriptor);
}

Stream *stream_of_descriptor(int descriptor, int stop)
{
    Descriptor *self = stream_create(sizeof *self, read_descriptor, close_descriptor);
    self->descriptor = descriptor;
    self->stop = stop;
    struct stat status;
    if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) &&
        lseek(descriptor, 0, SEEK_CUR) == 0) {
        self->stream.file = descriptor;
        posix_fadvise(descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
    } else {
        fcntl(descriptor, F_SETPIPE_SZ, PIPE_SIZE);
    }
    return &self->stream;
}
