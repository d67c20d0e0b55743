/* Two aligned inputs, read as one whose lines are a text, a tab and its translation. Each is read
 * by its own source, on a thread of its own, into a pipe. */
#include "readers/sources/sources.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "readers/containers/deliver.h"
#include "readers/formats/lines.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

typedef struct Tap {
    Sink sink;
    const Input *input;
    Part part;
    Chunk chunk;
    int pipe[2];
    Stream *lines;
    pthread_t thread;
    bool is_running, is_cut_off, has_failed;
    Error error;
} Tap;

typedef struct Paste {
    Stream stream;
    Tap taps[2];
    Bytes ready;
    size_t sent, lines;
} Paste;

static Part *begin_part(Sink *sink, const char *name, const char *label)
{
    Part *part = &((Tap *)sink)->part;
    *part = (Part){.name = name, .label = label};
    return part;
}

static bool learn_nothing(Sink *sink, Part *part, const Sample *sample, Error *error)
{
    (void)sink, (void)sample, (void)error;
    static const Format LINES = {.boundary = lines_boundary};
    static Decoder decoder = {.format = &LINES};
    part->decoder = &decoder;
    return true;
}

static Chunk *claim_chunk(Sink *sink)
{
    Tap *tap = (Tap *)sink;
    chunk_reset(&tap->chunk);
    return tap->is_cut_off ? NULL : &tap->chunk;
}

static void send_bytes(Tap *tap, const char *bytes, size_t size)
{
    for (ssize_t sent = 0; size && !tap->is_cut_off; bytes += sent, size -= (size_t)sent)
        tap->is_cut_off = (sent = write(tap->pipe[1], bytes, size)) < 0;
}

/* Adds a newline to each message, and to a file's last line, if it has none. */
static void submit_chunk(Sink *sink, Chunk *chunk)
{
    Tap *tap = (Tap *)sink;
    for (size_t i = 0, start = 0; i < chunk->span_count; start = chunk->spans[i++].end) {
        size_t end = chunk->spans[i].end;
        send_bytes(tap, chunk->bytes.data + start, end - start);
        bool ends_line = tap->part.unit != UNIT_LINE || end == chunk->bytes.size;
        if (ends_line && end > start && chunk->bytes.data[end - 1] != '\n')
            send_bytes(tap, "\n", 1);
    }
}

static void *run_tap(void *argument)
{
    Tap *tap = argument;
    tap->has_failed = !tap->input->source->read(tap->input, &tap->sink, &tap->error);
    close(tap->pipe[1]);
    return NULL;
}

static void join_tap(Tap *tap)
{
    if (tap->is_running)
        pthread_join(tap->thread, NULL);
    tap->is_running = false;
}

/* With its newline; empty at the end. */
static bool peek_line(Tap *tap, Slice *line, Error *error)
{
    const char *end;
    for (size_t searched = 0, size;; searched = size) {
        size = stream_ahead_size(tap->lines);
        if ((end = memchr(stream_ahead(tap->lines) + searched, '\n', size - searched)) ||
            tap->lines->ended)
            break;
        if (!stream_peek(tap->lines, size + 1, error))
            return false;
    }
    *line = slice_between(stream_ahead(tap->lines), end ? end + 1 : stream_ahead(tap->lines));
    if (!end)
        join_tap(tap);
    return end || !tap->has_failed || (*error = tap->error, false);
}

static bool paste_line(Paste *paste, Error *error)
{
    Slice lines[2];
    if (!peek_line(&paste->taps[0], &lines[0], error) ||
        !peek_line(&paste->taps[1], &lines[1], error))
        return false;
    if (!lines[0].size != !lines[1].size)
        return error_set(error, "%s ends after %zu lines, and %s goes on",
                         paste->taps[!lines[1].size].input->name, paste->lines,
                         paste->taps[!lines[0].size].input->name);
    for (size_t side = 0; side < 2 && lines[side].size; side++) {
        size_t mark = bom_size(lines[side].text, lines[side].size), size = lines[side].size - mark;
        char *copy = memcpy(bytes_reserve(&paste->ready, size), lines[side].text + mark, size);
        for (size_t i = 0; i < size; i++)
            copy[i] = (char)(copy[i] == '\t' ? ' ' : copy[i]);
        copy[size - 1] = side ? '\n' : '\t';
        paste->ready.size += size;
        stream_drop(paste->taps[side].lines, lines[side].size);
    }
    paste->lines += lines[0].size > 0;
    return true;
}

static ssize_t fill_pasted(Stream *stream, char *to, size_t size, Error *error)
{
    Paste *paste = (Paste *)stream;
    if (paste->sent == paste->ready.size) {
        paste->sent = paste->ready.size = 0;
        for (size_t before = SIZE_MAX; before != paste->ready.size && paste->ready.size < size;)
            if (before = paste->ready.size, !paste_line(paste, error))
                return -1;
    }
    if ((size = MINIMUM(size, paste->ready.size - paste->sent)))
        memcpy(to, paste->ready.data + paste->sent, size);
    paste->sent += size;
    return (ssize_t)size;
}

static bool start_tap(Tap *tap, const Input *input, const Sink *sink, int stop, Error *error)
{
    *tap = (Tap){
        {sink->config, stop, false, begin_part, learn_nothing, claim_chunk, submit_chunk, {0}},
        .input = input};
    if (stop < 0 || pipe2(tap->pipe, O_CLOEXEC) != 0)
        return error_system(error, "cannot make a pipe");
    tap->lines = stream_of_descriptor(tap->pipe[0], sink->stop);
    if (!(tap->is_running = thread_start(&tap->thread, "tap", run_tap, tap, error)))
        close(tap->pipe[1]);
    return tap->is_running;
}

static bool read_paired(const Input *input, Sink *sink, Error *error)
{
    const Input *sides = ((const Inputs *)input->state)->items;
    Paste *paste = stream_create(sizeof *paste, fill_pasted, NULL);
    int stop = eventfd(0, EFD_CLOEXEC);
    Delivery delivery = {.sink = sink,
                         .input = input,
                         .outermost = &paste->stream,
                         .name = "",
                         .label = input->name,
                         .target = sides[1].name};
    bool delivered = start_tap(&paste->taps[0], &sides[0], sink, stop, error) &&
                     start_tap(&paste->taps[1], &sides[1], sink, stop, error) &&
                     deliver_text(&delivery, &paste->stream, error);
    eventfd_write(stop, 1);
    for (Tap *tap = paste->taps; tap < paste->taps + 2; tap++) {
        stream_close(tap->lines);
        join_tap(tap);
        chunk_free(&tap->chunk);
    }
    close(stop);
    bytes_free(&paste->ready);
    stream_close(&paste->stream);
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
        *sides = (Inputs){memory_allocate(2, sizeof(Input)), 2, 2};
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
