/* Reads two aligned inputs as one, in which each line is a text, a tab and its translation. Each
 * side is read by its own source, on its own thread, into a pipe. */
#include "readers/sources/sources.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/stage_time.h"
#include "readers/containers/deliver.h"
#include "readers/formats/lines.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

typedef struct SideReader {
    Sink sink;
    const Input *input;
    Part part;
    Chunk chunk;
    int pipe[2];
    Stream *lines;
    pthread_t thread;
    bool is_running, is_pipe_closed, has_failed;
    Error error;
} SideReader;

typedef struct PairedStream {
    Stream stream;
    SideReader readers[2];
    Bytes ready;
    size_t sent, lines;
} PairedStream;

static Part *begin_part(Sink *sink, const char *name, const char *label)
{
    Part *part = &((SideReader *)sink)->part;
    *part = (Part){.name = name, .label = label};
    return part;
}

static bool learn_lines(Sink *sink, Part *part, const Sample *sample, Error *error)
{
    if (sample->table)
        return error_usage(error,
                           "%s has columns and not lines, so it must hold both texts of each pair",
                           sample->name);
    return sink_learn_lines(sink, part, sample, error);
}

static Chunk *claim_chunk(Sink *sink)
{
    SideReader *reader = (SideReader *)sink;
    chunk_reset(&reader->chunk);
    return reader->is_pipe_closed ? NULL : &reader->chunk;
}

static void send_bytes(SideReader *reader, const char *bytes, size_t size)
{
    for (ssize_t sent = 0; size && !reader->is_pipe_closed; bytes += sent, size -= (size_t)sent)
        reader->is_pipe_closed = (sent = write(reader->pipe[1], bytes, size)) < 0;
}

/* Adds a newline to each message, and to a file's last line, if it has none. */
static void submit_chunk(Sink *sink, Chunk *chunk)
{
    SideReader *reader = (SideReader *)sink;
    for (size_t i = 0, start = 0; i < chunk->span_count; start = chunk->spans[i++].end) {
        size_t end = chunk->spans[i].end;
        send_bytes(reader, chunk->bytes.data + start, end - start);
        bool ends_line = reader->part.unit != UNIT_LINE || end == chunk->bytes.size;
        if (ends_line && end > start && chunk->bytes.data[end - 1] != '\n')
            send_bytes(reader, "\n", 1);
    }
}

static void *run_reader(void *argument)
{
    SideReader *reader = argument;
    stage_enter(STAGE_SOURCE);
    reader->has_failed = !reader->input->source->read(reader->input, &reader->sink, &reader->error);
    stage_enter(STAGE_OTHER);
    close(reader->pipe[1]);
    return NULL;
}

static void join_reader(SideReader *reader)
{
    if (reader->is_running)
        pthread_join(reader->thread, NULL);
    reader->is_running = false;
}

/* Peeks at the next line, including its newline. The line is empty at the end of the input. */
static bool peek_line(SideReader *reader, Slice *line, Error *error)
{
    const char *end;
    for (size_t searched = 0, size;; searched = size) {
        size = stream_ahead_size(reader->lines);
        if ((end = memchr(stream_ahead(reader->lines) + searched, '\n', size - searched)) ||
            reader->lines->ended)
            break;
        if (!stream_peek(reader->lines, size + 1, error))
            return false;
    }
    *line = slice_between(stream_ahead(reader->lines), end ? end + 1 : stream_ahead(reader->lines));
    if (end)
        return true;
    join_reader(reader);
    if (reader->has_failed)
        *error = reader->error;
    return !reader->has_failed;
}

static bool join_lines(PairedStream *paired, Error *error)
{
    Slice lines[2];
    if (!peek_line(&paired->readers[0], &lines[0], error) ||
        !peek_line(&paired->readers[1], &lines[1], error))
        return false;
    if (!lines[0].size != !lines[1].size)
        return error_set(error, "%s ends after %zu lines, and %s has more",
                         paired->readers[!lines[1].size].input->name, paired->lines,
                         paired->readers[!lines[0].size].input->name);
    for (size_t side = 0; side < 2 && lines[side].size; side++) {
        size_t mark = bom_size(lines[side].text, lines[side].size), size = lines[side].size - mark;
        char *copy = memcpy(bytes_reserve(&paired->ready, size), lines[side].text + mark, size);
        for (size_t i = 0; i < size; i++)
            copy[i] = (char)(copy[i] == '\t' ? ' ' : copy[i]);
        copy[size - 1] = side ? '\n' : '\t';
        paired->ready.size += size;
        stream_drop(paired->readers[side].lines, lines[side].size);
    }
    paired->lines += lines[0].size > 0;
    return true;
}

static ssize_t read_joined_lines(Stream *stream, char *to, size_t size, Error *error)
{
    PairedStream *paired = (PairedStream *)stream;
    if (paired->sent == paired->ready.size) {
        paired->sent = paired->ready.size = 0;
        for (size_t before = SIZE_MAX; before != paired->ready.size && paired->ready.size < size;) {
            before = paired->ready.size;
            if (!join_lines(paired, error))
                return -1;
        }
    }
    if ((size = MINIMUM(size, paired->ready.size - paired->sent)))
        memcpy(to, paired->ready.data + paired->sent, size);
    paired->sent += size;
    return (ssize_t)size;
}

static bool start_reader(SideReader *reader, const Input *input, const Sink *sink, int stop,
                         Error *error)
{
    *reader = (SideReader){.sink = {.config = sink->config,
                                    .stop = stop,
                                    .begin = begin_part,
                                    .learn = learn_lines,
                                    .claim = claim_chunk,
                                    .submit = submit_chunk},
                           .input = input};
    if (stop < 0 || pipe2(reader->pipe, O_CLOEXEC) != 0)
        return error_system(error, "cannot make a pipe");
    reader->lines = stream_of_descriptor(reader->pipe[0], sink->stop);
    if (!(reader->is_running = thread_start(&reader->thread, "reader", run_reader, reader, error)))
        close(reader->pipe[1]);
    return reader->is_running;
}

static bool read_paired(const Input *input, Sink *sink, Error *error)
{
    const Input *sides = ((const Inputs *)input->state)->items;
    PairedStream *paired = stream_create(sizeof *paired, read_joined_lines, NULL);
    int stop = eventfd(0, EFD_CLOEXEC);
    Delivery delivery = {.sink = sink,
                         .input = input,
                         .outermost = &paired->stream,
                         .name = "",
                         .label = input->name,
                         .target = sides[1].name};
    bool delivered = start_reader(&paired->readers[0], &sides[0], sink, stop, error) &&
                     start_reader(&paired->readers[1], &sides[1], sink, stop, error) &&
                     deliver_text(&delivery, &paired->stream, error);
    eventfd_write(stop, 1);
    for (SideReader *reader = paired->readers; reader < paired->readers + 2; reader++) {
        stream_close(reader->lines);
        join_reader(reader);
        chunk_free(&reader->chunk);
    }
    close(stop);
    bytes_free(&paired->ready);
    stream_close(&paired->stream);
    return delivered;
}

static void release_paired(void *sides)
{
    inputs_free(sides);
    free(sides);
}

static const Source SOURCE_PAIRED = {.prefix = "", .read = read_paired, .release = release_paired};

bool inputs_pair(Inputs *sources, Inputs *targets, Inputs *pairs, Error *error)
{
    if (sources->count != targets->count)
        return error_usage(error, "there are %zu inputs of texts, and %zu of their translations",
                           sources->count, targets->count);
    for (size_t i = 0; i < sources->count; i++)
        if (sources->items[i].endless || targets->items[i].endless)
            return error_usage(error, "%s never ends, so its pairs must each be in one message",
                               sources->items[i].name);
    for (size_t i = 0; i < sources->count; i++) {
        Inputs *sides = memory_allocate(1, sizeof *sides);
        *sides = (Inputs){memory_allocate(2, sizeof(Input)), 2, 2, {0}};
        Input source = sides->items[0] = sources->items[i],
              target = sides->items[1] = targets->items[i];
        char *identity = string_format("%s + %s", source.identity, target.identity);
        Input *pair = inputs_add(pairs, &SOURCE_PAIRED, source.name, identity);
        pair->stamp = source.stamp && target.stamp ? random_at(source.stamp, target.stamp) | 1 : 0;
        pair->once = source.once || target.once;
        pair->state = sides;
        free(identity);
    }
    sources->count = targets->count = 0;
    return true;
}
