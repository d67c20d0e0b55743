#include "pipeline/loader/input_stream.h"

#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { LOADS = 16 };

/* How much the block held once a span was decoded. */
typedef struct Tide {
    uint32_t examples, rejects, lines;
} Tide;

typedef struct Load {
    WorkItem item;
    Chunk chunk;
    Block block;
    Tide *tides;
    size_t tide_capacity;
} Load;

typedef struct OpenPart {
    Part part;
    PartitionState *mark; /* NULL if it is new, until its first span is taken */
    bool entered, has_clicks;
    uint32_t to_drop; /* examples that come again although they were trained */
    struct OpenPart *next;
} OpenPart;

/* The marks as they were at the opening, for the source's thread. They are sorted by name. An
 * archive may have a name twice, so then by `order`. */
typedef struct Resume {
    PartitionState *mark;
    Cursor cursor;
    size_t order;
    bool is_claimed;
} Resume;

struct InputStream {
    Sink sink;
    LoaderContext *shared;
    const Input *input;
    InputState *track;
    pthread_t thread;
    Resume *resumes;
    size_t resume_count;
    Load loads[LOADS];

    /* Under the crew's lock. */
    OpenPart *parts;
    uint64_t submitted, released;
    Waiter source;
    bool closing, ended, failed;
    Error error;

    /* The batcher's place. */
    Load *load;
    size_t span, example, reject;
    Place place;
    uint64_t progress;
};

static void decode(WorkItem *item)
{
    Load *load = (Load *)item;
    const Chunk *chunk = &load->chunk;
    Block *block = &load->block;
    block_reset(block, chunk->bytes.data);
    ARRAY_RESERVE(load->tides, load->tide_capacity, chunk->span_count);
    for (size_t i = 0, start = 0; i < chunk->span_count; start = chunk->spans[i++].end) {
        const Span *span = &chunk->spans[i];
        size_t first = block->examples.count;
        if (span->kind == SPAN_RECORDS) {
            const Decoder *decoder = span->part->decoder;
            decoder->format->decode(decoder, block->base + start, span->end - start, block);
        } else if (span->kind == SPAN_BAD) {
            block_reject(block, (Place){(uint32_t)start, block->lines},
                         (Place){span->end, block->lines}, chunk->reasons.data + span->reason);
        }
        if (span->kind != SPAN_RECORDS && span->part->unit == UNIT_LINE) {
            for (size_t at = start; at < span->end; at++)
                block->lines += block->base[at] == '\n';
        }
        for (size_t at = first; span->time != NO_TIME && at < block->examples.count; at++)
            if (block->examples.contexts[at].time == NO_TIME)
                block->examples.contexts[at].time = span->time;
        load->tides[i] =
            (Tide){(uint32_t)block->examples.count, (uint32_t)block->reject_count, block->lines};
    }
}

static int compare_resumes(const void *one, const void *other)
{
    const Resume *a = one, *b = other;
    int by_name = strcmp(a->mark->name, b->mark->name);
    return by_name ? by_name : (a->order > b->order) - (a->order < b->order);
}

/* The first of this name that no part has claimed, or NULL. */
static Resume *find_resume(const InputStream *stream, const char *name)
{
    Resume *first = stream->resumes, *end = first + stream->resume_count;
    for (Resume *last = end; first < last;) {
        Resume *middle = first + (last - first) / 2;
        int by_name = strcmp(middle->mark->name, name);
        if (by_name < 0 || (!by_name && middle->is_claimed))
            first = middle + 1;
        else
            last = middle;
    }
    return first < end && !strcmp(first->mark->name, name) ? first : NULL;
}

static Part *sink_begin(Sink *sink, const char *name, const char *label)
{
    InputStream *stream = (InputStream *)sink;
    OpenPart *open = memory_allocate(1, sizeof *open);
    open->part.name = string_copy(name);
    open->part.label = string_copy(label);
    open->part.available = NOTHING_AVAILABLE;
    open->has_clicks = input_has_clicks(stream->input, name);
    Resume *resume = find_resume(stream, name);
    if (resume) {
        open->mark = resume->mark;
        open->part.resume = resume->cursor;
        resume->is_claimed = true;
    }
    workers_lock(stream->shared->workers);
    open->next = stream->parts;
    stream->parts = open;
    workers_unlock(stream->shared->workers);
    return &open->part;
}

static bool sink_learn(Sink *sink, Part *part, const Sample *sample, Error *error)
{
    LoaderContext *shared = ((InputStream *)sink)->shared;
    part->decoder = shared->open_decoder(
        shared->sides ? &shared->sides[((OpenPart *)part)->has_clicks] : shared->decoding, sample,
        error);
    return part->decoder;
}

static Chunk *sink_claim(Sink *sink)
{
    InputStream *stream = (InputStream *)sink;
    Workers *workers = stream->shared->workers;
    workers_lock(workers);
    while (!stream->closing && stream->submitted - stream->released == LOADS)
        workers_wait(workers, &stream->source, NULL, INFINITY);
    Chunk *chunk = stream->closing ? NULL : &stream->loads[stream->submitted % LOADS].chunk;
    workers_unlock(workers);
    if (chunk)
        chunk_reset(chunk);
    return chunk;
}

static void sink_submit(Sink *sink, Chunk *chunk)
{
    (void)chunk;
    InputStream *stream = (InputStream *)sink;
    workers_lock(stream->shared->workers);
    workers_submit(stream->shared->workers, &stream->loads[stream->submitted++ % LOADS].item);
    workers_unlock(stream->shared->workers);
}

static void *run_source(void *argument)
{
    InputStream *stream = argument;
    bool read = stream->input->source->read(stream->input, &stream->sink, &stream->error);
    workers_lock(stream->shared->workers);
    stream->ended = true;
    stream->failed = !read;
    workers_wake(&stream->shared->batcher);
    workers_unlock(stream->shared->workers);
    return NULL;
}

static void close_part(InputStream *stream, OpenPart *open)
{
    workers_lock(stream->shared->workers);
    OpenPart **link = &stream->parts;
    while (*link != open)
        link = &(*link)->next;
    *link = open->next;
    workers_unlock(stream->shared->workers);
    if (open->part.decoder)
        open->part.decoder->format->close(open->part.decoder);
    free((char *)open->part.name);
    free((char *)open->part.label);
    free(open);
}

static void free_stream(InputStream *stream)
{
    while (stream->parts)
        close_part(stream, stream->parts);
    for (Load *load = stream->loads; load < stream->loads + LOADS; load++) {
        chunk_free(&load->chunk);
        block_free(&load->block);
        free(load->tides);
    }
    if (stream->sink.stop >= 0)
        close(stream->sink.stop);

    free(stream->resumes);
    free(stream);
}

InputStream *input_stream_open(LoaderContext *shared, const Input *input, InputState *track,
                               bool from_start, Error *error)
{
    InputStream *stream = memory_allocate(1, sizeof *stream);
    stream->sink = (Sink){shared->decoding->config,
                          eventfd(0, EFD_CLOEXEC),
                          shared->eager,
                          sink_begin,
                          sink_learn,
                          sink_claim,
                          sink_submit,
                          input->endless ? shared->share : (Partition){0}};
    stream->shared = shared;
    stream->track = track;
    stream->input = input;

    waiter_init(&stream->source, false);
    for (Load *load = stream->loads; load < stream->loads + LOADS; load++) {
        load->item = (WorkItem){.run = decode, .waiter = &shared->batcher};
        block_init(&load->block, shared->decoding->schema);
    }
    stream->resumes = memory_allocate(stream->resume_count = track->mark_count, sizeof(Resume));
    for (size_t i = 0; i < track->mark_count; i++)
        stream->resumes[i] = (Resume){
            track->marks[i], from_start ? (Cursor){0} : track->marks[i]->cursors[AHEAD], i, false};
    qsort(stream->resumes, stream->resume_count, sizeof(Resume), compare_resumes);

    if (stream->sink.stop >= 0 ? thread_start(&stream->thread, "source", run_source, stream, error)
                               : error_system(error, "cannot open %s", input->name))
        return stream;
    free_stream(stream);
    return NULL;
}

void input_stream_close(InputStream *stream)
{
    if (!stream)
        return;
    Workers *workers = stream->shared->workers;
    workers_lock(workers);
    stream->closing = true;
    workers_wake(&stream->source);
    workers_unlock(workers);
    eventfd_write(stream->sink.stop, 1);
    pthread_join(stream->thread, NULL);
    workers_lock(workers);
    for (size_t i = 0; i < LOADS; i++)
        workers_cancel(workers, &stream->loads[i].item);
    workers_unlock(workers);
    free_stream(stream);
}

/* Hands back the chunk that is used up, and waits for the next. The source is woken only when it
 * has room for several, which saves most of the switches between threads. */
static Take next_load(InputStream *stream, double deadline, Error *error)
{
    LoaderContext *shared = stream->shared;
    workers_lock(shared->workers);
    if (stream->load && stream->submitted - ++stream->released <= LOADS / 2)
        workers_wake(&stream->source);
    stream->load = NULL;
    Load *load = &stream->loads[stream->released % LOADS];
    Take take = TAKE_IDLE;
    for (bool in_time = true; take == TAKE_IDLE;) {
        bool submitted = stream->released < stream->submitted;
        if (shared->stopping)
            take = TAKE_STOPPED;
        else if (submitted && load->item.state == WORK_DONE)
            take = TAKE_EXAMPLES;
        else if (!submitted && stream->ended)
            take = stream->failed ? TAKE_FAILED : TAKE_END;
        else if (!in_time)
            break;
        else
            in_time = workers_wait(shared->workers, &shared->batcher,
                                   submitted ? &load->item : NULL, submitted ? INFINITY : deadline);
    }
    workers_unlock(shared->workers);
    if (take == TAKE_FAILED)
        *error = stream->error;
    if (take == TAKE_EXAMPLES) {
        stream->load = load;
        stream->span = stream->example = stream->reject = 0;
        stream->place = (Place){0};
        stream->progress = load->chunk.progress;
    }
    return take;
}

static void note_layout(LoaderContext *shared, const Decoder *decoder)
{
    workers_lock(shared->workers);
    for (size_t i = 0; !shared->sides && i < decoder->columns.count; i++)
        strings_add(&shared->columns, decoder->columns.items[i]);
    shared->format = decoder->format->name;
    workers_unlock(shared->workers);
}

static void enter_part(InputStream *stream, OpenPart *open)
{
    if (!open->mark)
        open->mark =
            position_add_partition(stream->shared->position, stream->track, open->part.name);
    Cursor *cursor = &open->mark->cursors[AHEAD];
    *cursor = open->part.resume;
    cursor->stamp = open->part.stamp;
    cursor->started = true;
    cursor->finished = false;
    open->to_drop = cursor->skip;
    open->entered = true;
}

static uint32_t span_start(const InputStream *stream)
{
    return stream->span ? stream->load->chunk.spans[stream->span - 1].end : 0;
}

/* Moves the cursor of the current span's part to this place in the chunk. */
static Cursor *move_to(InputStream *stream, Place place)
{
    const Span *span = &stream->load->chunk.spans[stream->span];
    PartitionState *mark = ((OpenPart *)span->part)->mark;
    Cursor *cursor = &mark->cursors[AHEAD];
    size_t size = place.bytes - stream->place.bytes;
    if (span->part->unit != UNIT_OFFSET)
        cursor->checksum =
            cursor_checksum(cursor->checksum, stream->load->block.base + stream->place.bytes, size);
    cursor->bytes += size;
    cursor->lines += place.lines - stream->place.lines;
    cursor->skip = size ? 0 : cursor->skip;
    cursor->anchor = span->anchor;
    cursor->within = span->within + place.bytes - span_start(stream);
    stream->place = place;
    if (!mark->moved)
        position_touch(stream->shared->position, NULL, mark);
    return cursor;
}

static bool is_span_spent(const InputStream *stream)
{
    const Tide *tide = &stream->load->tides[stream->span];
    return stream->example == tide->examples && stream->reject == tide->rejects;
}

static void leave_span(InputStream *stream)
{
    const Span *span = &stream->load->chunk.spans[stream->span];
    OpenPart *open = (OpenPart *)span->part;
    if (span->kind == SPAN_END) {
        open->mark->cursors[AHEAD].finished = true;
        position_touch(stream->shared->position, NULL, open->mark);
        close_part(stream, open);
    } else {
        Cursor *cursor =
            move_to(stream, (Place){span->end, stream->load->tides[stream->span].lines});
        cursor->spans++;
        if (span->next_anchor)
            cursor->anchor = span->next_anchor, cursor->within = cursor->skip = 0;
        atomic_store_explicit(&open->mark->available, span->part->available, memory_order_relaxed);
    }
    stream->span++;
}

static Take take_bad(InputStream *stream, Taken *taken)
{
    const Block *block = &stream->load->block;
    const Reject *reject = &block->rejects[stream->reject++];
    const Part *part = stream->load->chunk.spans[stream->span].part;
    const Cursor *cursor = move_to(stream, reject->start);
    taken->place.size = 0;
    if (part->unit == UNIT_LINE)
        bytes_print(&taken->place, "%s:%" PRIu64, part->label, cursor->lines + 1);
    else if (part->unit == UNIT_RECORD)
        bytes_print(&taken->place, "%s: record %" PRIu64, part->label, cursor->spans + 1);
    else
        bytes_print(&taken->place, "%s: offset %" PRIu64, part->label, cursor->anchor);
    taken->reason = block->reasons.data + reject->reason;
    taken->text = block->base + reject->start.bytes;
    taken->size = reject->end.bytes - reject->start.bytes;
    move_to(stream, reject->end);
    return TAKE_BAD;
}

/* A record of many examples is a span of its own, so an example that ends where its span starts
 * is not that record's last. */
static Take take_examples(InputStream *stream, size_t count, Taken *taken)
{
    const Block *block = &stream->load->block;
    taken->examples = &block->examples;
    taken->first = stream->example;
    taken->count = count;
    if (count) {
        Place end = block->places[(stream->example += count) - 1];
        Cursor *cursor = move_to(stream, end);
        cursor->skip += end.bytes == span_start(stream) ? (uint32_t)count : 0;
    }
    return TAKE_EXAMPLES;
}

Take input_stream_take(InputStream *stream, size_t most, double deadline, Taken *taken,
                       Error *error)
{
    for (;; leave_span(stream)) {
        while (!stream->load || stream->span == stream->load->chunk.span_count) {
            Take take = next_load(stream, deadline, error);
            if (take != TAKE_EXAMPLES)
                return take;
        }
        const Span *span = &stream->load->chunk.spans[stream->span];
        const Tide *tide = &stream->load->tides[stream->span];
        OpenPart *open = (OpenPart *)span->part;
        if (!open->entered)
            enter_part(stream, open);
        if (span->kind == SPAN_RECORDS && !stream->shared->format && !open->has_clicks)
            note_layout(stream->shared, open->part.decoder);
        if (open->to_drop && span->end > span_start(stream)) {
            stream->example += MINIMUM(open->to_drop, tide->examples - stream->example);
            open->to_drop = 0;
        }
        if (is_span_spent(stream))
            continue;

        taken->mark = open->mark;
        taken->is_click = open->has_clicks;
        const Reject *rejects = stream->load->block.rejects;
        size_t stop =
            stream->reject < tide->rejects ? rejects[stream->reject].before : tide->examples;
        Take take = stop <= stream->example
                        ? take_bad(stream, taken)
                        : take_examples(stream, MINIMUM(most, stop - stream->example), taken);
        if (is_span_spent(stream))
            leave_span(stream);
        return take;
    }
}

uint64_t input_stream_progress(const InputStream *stream)
{
    return stream->progress;
}
