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
    Task task;
    Chunk chunk;
    Block block;
    Tide *tides;
    size_t tide_capacity;
} Load;

typedef struct OpenPart {
    Part part;
    Mark *mark; /* NULL if it is new, until its first span is taken */
    bool entered, has_clicks;
    uint32_t to_drop; /* examples that come again although they were trained */
    struct OpenPart *next;
} OpenPart;

/* The marks as they were at the opening, for the source's thread. They are sorted by name. An
 * archive may have a name twice, so then by `order`. */
typedef struct Resume {
    Mark *mark;
    Cursor cursor;
    size_t order;
    bool is_claimed;
} Resume;

struct Feed {
    Sink sink;
    Feeding *feeding;
    const Input *input;
    Track *track;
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

static void decode(Task *task)
{
    Load *load = (Load *)task;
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
        } else if (span->part->unit == UNIT_LINE) {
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
static Resume *find_resume(const Feed *feed, const char *name)
{
    Resume *first = feed->resumes, *end = first + feed->resume_count;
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
    Feed *feed = (Feed *)sink;
    OpenPart *open = memory_allocate(1, sizeof *open);
    open->part.name = string_copy(name);
    open->part.label = string_copy(label);
    open->part.available = NOTHING_AVAILABLE;
    open->has_clicks = input_has_clicks(feed->input, name);
    Resume *resume = find_resume(feed, name);
    if (resume) {
        open->mark = resume->mark;
        open->part.resume = resume->cursor;
        resume->is_claimed = true;
    }
    crew_lock(feed->feeding->crew);
    open->next = feed->parts;
    feed->parts = open;
    crew_unlock(feed->feeding->crew);
    return &open->part;
}

static bool sink_learn(Sink *sink, Part *part, const Sample *sample, Error *error)
{
    Feeding *feeding = ((Feed *)sink)->feeding;
    part->decoder = feeding->open_decoder(
        feeding->sides ? &feeding->sides[((OpenPart *)part)->has_clicks] : feeding->decoding,
        sample, error);
    return part->decoder;
}

static Chunk *sink_claim(Sink *sink)
{
    Feed *feed = (Feed *)sink;
    Crew *crew = feed->feeding->crew;
    crew_lock(crew);
    while (!feed->closing && feed->submitted - feed->released == LOADS)
        crew_wait(crew, &feed->source, NULL, INFINITY);
    Chunk *chunk = feed->closing ? NULL : &feed->loads[feed->submitted % LOADS].chunk;
    crew_unlock(crew);
    if (chunk)
        chunk_reset(chunk);
    return chunk;
}

static void sink_submit(Sink *sink, Chunk *chunk)
{
    (void)chunk;
    Feed *feed = (Feed *)sink;
    crew_lock(feed->feeding->crew);
    crew_submit(feed->feeding->crew, &feed->loads[feed->submitted++ % LOADS].task);
    crew_unlock(feed->feeding->crew);
}

static void *run_source(void *argument)
{
    Feed *feed = argument;
    bool read = feed->input->source->read(feed->input, &feed->sink, &feed->error);
    crew_lock(feed->feeding->crew);
    feed->ended = true;
    feed->failed = !read;
    crew_wake(&feed->feeding->batcher);
    crew_unlock(feed->feeding->crew);
    return NULL;
}

static void close_part(Feed *feed, OpenPart *open)
{
    crew_lock(feed->feeding->crew);
    OpenPart **link = &feed->parts;
    while (*link != open)
        link = &(*link)->next;
    *link = open->next;
    crew_unlock(feed->feeding->crew);
    if (open->part.decoder)
        open->part.decoder->format->close(open->part.decoder);
    free((char *)open->part.name);
    free((char *)open->part.label);
    free(open);
}

static void free_feed(Feed *feed)
{
    while (feed->parts)
        close_part(feed, feed->parts);
    for (Load *load = feed->loads; load < feed->loads + LOADS; load++) {
        chunk_free(&load->chunk);
        block_free(&load->block);
        free(load->tides);
    }
    if (feed->sink.stop >= 0)
        close(feed->sink.stop);

    free(feed->resumes);
    free(feed);
}

Feed *feed_open(Feeding *feeding, const Input *input, Track *track, bool from_start, Error *error)
{
    Feed *feed = memory_allocate(1, sizeof *feed);
    feed->sink = (Sink){feeding->decoding->config,
                        eventfd(0, EFD_CLOEXEC),
                        feeding->eager,
                        sink_begin,
                        sink_learn,
                        sink_claim,
                        sink_submit,
                        input->endless ? feeding->share : (Share){0}};
    feed->feeding = feeding;
    feed->track = track;
    feed->input = input;

    waiter_init(&feed->source, false);
    for (Load *load = feed->loads; load < feed->loads + LOADS; load++) {
        load->task = (Task){.run = decode, .waiter = &feeding->batcher};
        block_init(&load->block, feeding->decoding->schema);
    }
    feed->resumes = memory_allocate(feed->resume_count = track->mark_count, sizeof(Resume));
    for (size_t i = 0; i < track->mark_count; i++)
        feed->resumes[i] = (Resume){
            track->marks[i], from_start ? (Cursor){0} : track->marks[i]->cursors[AHEAD], i, false};
    qsort(feed->resumes, feed->resume_count, sizeof(Resume), compare_resumes);

    if (feed->sink.stop >= 0 ? thread_start(&feed->thread, "source", run_source, feed, error)
                             : error_system(error, "cannot open %s", input->name))
        return feed;
    free_feed(feed);
    return NULL;
}

void feed_close(Feed *feed)
{
    if (!feed)
        return;
    Crew *crew = feed->feeding->crew;
    crew_lock(crew);
    feed->closing = true;
    crew_wake(&feed->source);
    crew_unlock(crew);
    eventfd_write(feed->sink.stop, 1);
    pthread_join(feed->thread, NULL);
    crew_lock(crew);
    for (size_t i = 0; i < LOADS; i++)
        crew_cancel(crew, &feed->loads[i].task);
    crew_unlock(crew);
    free_feed(feed);
}

/* Hands back the chunk that is used up, and waits for the next. The source is woken only when it
 * has room for several, which saves most of the switches between threads. */
static Take next_load(Feed *feed, double deadline, Error *error)
{
    Feeding *feeding = feed->feeding;
    crew_lock(feeding->crew);
    if (feed->load && feed->submitted - ++feed->released <= LOADS / 2)
        crew_wake(&feed->source);
    feed->load = NULL;
    Load *load = &feed->loads[feed->released % LOADS];
    Take take = TAKE_IDLE;
    for (bool in_time = true; take == TAKE_IDLE;) {
        bool submitted = feed->released < feed->submitted;
        if (feeding->stopping)
            take = TAKE_STOPPED;
        else if (submitted && load->task.state == TASK_DONE)
            take = TAKE_EXAMPLES;
        else if (!submitted && feed->ended)
            take = feed->failed ? TAKE_FAILED : TAKE_END;
        else if (!in_time)
            break;
        else
            in_time = crew_wait(feeding->crew, &feeding->batcher, submitted ? &load->task : NULL,
                                submitted ? INFINITY : deadline);
    }
    crew_unlock(feeding->crew);
    if (take == TAKE_FAILED)
        *error = feed->error;
    if (take == TAKE_EXAMPLES) {
        feed->load = load;
        feed->span = feed->example = feed->reject = 0;
        feed->place = (Place){0};
        feed->progress = load->chunk.progress;
    }
    return take;
}

static void note_layout(Feeding *feeding, const Decoder *decoder)
{
    crew_lock(feeding->crew);
    for (size_t i = 0; !feeding->sides && i < decoder->columns.count; i++)
        strings_add(&feeding->columns, decoder->columns.items[i]);
    feeding->format = decoder->format->name;
    crew_unlock(feeding->crew);
}

static void enter_part(Feed *feed, OpenPart *open)
{
    if (!open->mark)
        open->mark = position_add_mark(feed->feeding->position, feed->track, open->part.name);
    Cursor *cursor = &open->mark->cursors[AHEAD];
    *cursor = open->part.resume;
    cursor->stamp = open->part.stamp;
    cursor->started = true;
    cursor->finished = false;
    open->to_drop = cursor->skip;
    open->entered = true;
}

static uint32_t span_start(const Feed *feed)
{
    return feed->span ? feed->load->chunk.spans[feed->span - 1].end : 0;
}

/* Moves the cursor of the current span's part to this place in the chunk. */
static Cursor *move_to(Feed *feed, Place place)
{
    const Span *span = &feed->load->chunk.spans[feed->span];
    Mark *mark = ((OpenPart *)span->part)->mark;
    Cursor *cursor = &mark->cursors[AHEAD];
    size_t size = place.bytes - feed->place.bytes;
    if (span->part->unit != UNIT_OFFSET)
        cursor->checksum =
            cursor_checksum(cursor->checksum, feed->load->block.base + feed->place.bytes, size);
    cursor->bytes += size;
    cursor->lines += place.lines - feed->place.lines;
    cursor->skip = size ? 0 : cursor->skip;
    cursor->anchor = span->anchor;
    cursor->within = span->within + place.bytes - span_start(feed);
    feed->place = place;
    if (!mark->moved)
        position_touch(feed->feeding->position, NULL, mark);
    return cursor;
}

static bool is_span_spent(const Feed *feed)
{
    const Tide *tide = &feed->load->tides[feed->span];
    return feed->example == tide->examples && feed->reject == tide->rejects;
}

static void leave_span(Feed *feed)
{
    const Span *span = &feed->load->chunk.spans[feed->span];
    OpenPart *open = (OpenPart *)span->part;
    if (span->kind == SPAN_END) {
        open->mark->cursors[AHEAD].finished = true;
        position_touch(feed->feeding->position, NULL, open->mark);
        close_part(feed, open);
    } else {
        Cursor *cursor = move_to(feed, (Place){span->end, feed->load->tides[feed->span].lines});
        cursor->spans++;
        if (span->next_anchor)
            cursor->anchor = span->next_anchor, cursor->within = cursor->skip = 0;
        atomic_store_explicit(&open->mark->available, span->part->available, memory_order_relaxed);
    }
    feed->span++;
}

static Take take_bad(Feed *feed, Taken *taken)
{
    const Block *block = &feed->load->block;
    const Reject *reject = &block->rejects[feed->reject++];
    const Part *part = feed->load->chunk.spans[feed->span].part;
    const Cursor *cursor = move_to(feed, reject->start);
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
    move_to(feed, reject->end);
    return TAKE_BAD;
}

/* A record of many examples is a span of its own, so an example that ends where its span starts
 * is not that record's last. */
static Take take_examples(Feed *feed, size_t count, Taken *taken)
{
    const Block *block = &feed->load->block;
    taken->examples = &block->examples;
    taken->first = feed->example;
    taken->count = count;
    if (count) {
        Place end = block->places[(feed->example += count) - 1];
        Cursor *cursor = move_to(feed, end);
        cursor->skip += end.bytes == span_start(feed) ? (uint32_t)count : 0;
    }
    return TAKE_EXAMPLES;
}

Take feed_take(Feed *feed, size_t most, double deadline, Taken *taken, Error *error)
{
    for (;; leave_span(feed)) {
        while (!feed->load || feed->span == feed->load->chunk.span_count) {
            Take take = next_load(feed, deadline, error);
            if (take != TAKE_EXAMPLES)
                return take;
        }
        const Span *span = &feed->load->chunk.spans[feed->span];
        const Tide *tide = &feed->load->tides[feed->span];
        OpenPart *open = (OpenPart *)span->part;
        if (!open->entered)
            enter_part(feed, open);
        if (span->kind == SPAN_RECORDS && !feed->feeding->format && !open->has_clicks)
            note_layout(feed->feeding, open->part.decoder);
        if (open->to_drop && span->end > span_start(feed)) {
            feed->example += MINIMUM(open->to_drop, tide->examples - feed->example);
            open->to_drop = 0;
        }
        if (is_span_spent(feed))
            continue;

        taken->mark = open->mark;
        taken->is_click = open->has_clicks;
        const Reject *rejects = feed->load->block.rejects;
        size_t stop = feed->reject < tide->rejects ? rejects[feed->reject].before : tide->examples;
        Take take = stop <= feed->example
                        ? take_bad(feed, taken)
                        : take_examples(feed, MINIMUM(most, stop - feed->example), taken);
        if (is_span_spent(feed))
            leave_span(feed);
        return take;
    }
}

uint64_t feed_progress(const Feed *feed)
{
    return feed->progress;
}
