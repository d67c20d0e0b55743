#include "pipeline/loader/input_stream.h"

#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A stream is a ring of slots, each with one chunk and the examples decoded from it. The source's
 * thread fills and submits the slots in order, any worker decodes one, and the batcher's thread
 * consumes and releases them in order. */
enum { FEWEST_SLOTS = 4, MOST_SLOTS = 16 };

/* The block's counts after a span was decoded. */
typedef struct SpanEnd {
    uint32_t examples, rejects, lines;
} SpanEnd;

typedef struct Slot {
    WorkItem item;
    Chunk chunk;
    Block block;
    SpanEnd *span_ends;
    size_t span_end_capacity;
} Slot;

typedef struct OpenPart {
    Part part;
    PartitionState *partition_state; /* NULL if the part is new, until its first span is taken */
    bool entered, has_clicks;
    uint32_t to_drop;   /* trained examples that the source delivers again */
    Decoder **replaced; /* earlier decoders, which spans may still use */
    size_t replaced_count, replaced_capacity;
    struct OpenPart *next;
} OpenPart;

/* A part's cursor when the stream was opened, for the source's thread. These are sorted by name and
 * then by `order`, because an archive may have a name twice. */
typedef struct SavedCursor {
    PartitionState *partition_state;
    Cursor cursor;
    size_t order;
    bool is_claimed;
} SavedCursor;

struct InputStream {
    Sink sink;
    LoaderContext *context;
    const Input *input;
    InputState *input_state;
    pthread_t thread;
    SavedCursor *saved;
    size_t saved_count;
    Slot slots[MOST_SLOTS];
    size_t slot_count; /* how many of them are used */

    /* Under the workers' lock. */
    OpenPart *parts;
    uint64_t submitted, released;
    Waiter source;
    bool closing, ended, failed;
    Error error;

    /* How far the batcher has read in the current slot. */
    Slot *slot;
    size_t span, example, reject, note;
    Place place;
    uint64_t progress;
};

static void decode(WorkItem *item)
{
    Slot *slot = (Slot *)item;
    const Chunk *chunk = &slot->chunk;
    Block *block = &slot->block;
    block_reset(block, chunk->bytes.data);
    ARRAY_RESERVE(slot->span_ends, slot->span_end_capacity, chunk->span_count);
    for (size_t i = 0, start = 0; i < chunk->span_count; start = chunk->spans[i++].end) {
        const Span *span = &chunk->spans[i];
        size_t first = block->examples.count;
        if (span->kind == SPAN_RECORDS) {
            span->decoder->format->decode(span->decoder, block->base + start, span->end - start,
                                          block);
        } else if (span->kind == SPAN_BAD) {
            block_reject(block, (Place){(uint32_t)start, block->lines, 0},
                         (Place){span->end, block->lines, 0}, chunk->reasons.data + span->reason);
        }
        if (span->kind != SPAN_RECORDS && span->part->unit == UNIT_LINE) {
            for (size_t at = start; at < span->end; at++)
                block->lines += block->base[at] == '\n';
        }
        for (size_t at = first; span->time != NO_TIME && at < block->examples.count; at++)
            if (block->examples.contexts[at].time == NO_TIME)
                block->examples.contexts[at].time = span->time;
        slot->span_ends[i] =
            (SpanEnd){(uint32_t)block->examples.count, (uint32_t)block->reject_count, block->lines};
    }
}

static int compare_saved_cursors(const void *one, const void *other)
{
    const SavedCursor *a = one, *b = other;
    int by_name = strcmp(a->partition_state->name, b->partition_state->name);
    return by_name ? by_name : (a->order > b->order) - (a->order < b->order);
}

/* The first saved cursor of this name that no part has claimed, or NULL. */
static SavedCursor *find_saved_cursor(const InputStream *stream, const char *name)
{
    SavedCursor *first = stream->saved, *end = first + stream->saved_count;
    for (SavedCursor *last = end; first < last;) {
        SavedCursor *middle = first + (last - first) / 2;
        int by_name = strcmp(middle->partition_state->name, name);
        if (by_name < 0 || (!by_name && middle->is_claimed))
            first = middle + 1;
        else
            last = middle;
    }
    return first < end && !strcmp(first->partition_state->name, name) ? first : NULL;
}

static Part *sink_begin(Sink *sink, const char *name, const char *label)
{
    InputStream *stream = (InputStream *)sink;
    OpenPart *open = memory_allocate(1, sizeof *open);
    open->part.name = string_copy(name);
    open->part.label = string_copy(label);
    open->part.available = NOTHING_AVAILABLE;
    open->has_clicks = input_has_clicks(stream->input, name);
    SavedCursor *saved = find_saved_cursor(stream, name);
    if (saved) {
        open->partition_state = saved->partition_state;
        open->part.resume = saved->cursor;
        saved->is_claimed = true;
    }
    workers_lock(stream->context->workers);
    open->next = stream->parts;
    stream->parts = open;
    workers_unlock(stream->context->workers);
    return &open->part;
}

static bool sink_learn(Sink *sink, Part *part, const Sample *sample, Error *error)
{
    LoaderContext *context = ((InputStream *)sink)->context;
    OpenPart *open = (OpenPart *)part;
    const Decoding *decoding = context->decoding;
    if (context->join_schemas)
        decoding = &context->join_schemas[open->has_clicks];
    if (part->decoder) {
        ARRAY_RESERVE(open->replaced, open->replaced_capacity, open->replaced_count + 1);
        open->replaced[open->replaced_count++] = part->decoder;
    }
    part->decoder = context->open_decoder(decoding, sample, error);
    return part->decoder;
}

static Chunk *sink_claim(Sink *sink)
{
    InputStream *stream = (InputStream *)sink;
    Workers *workers = stream->context->workers;
    workers_lock(workers);
    while (!stream->closing && stream->submitted - stream->released == stream->slot_count)
        workers_wait(workers, &stream->source, NULL, INFINITY);
    Chunk *chunk =
        stream->closing ? NULL : &stream->slots[stream->submitted % stream->slot_count].chunk;
    workers_unlock(workers);
    if (chunk)
        chunk_reset(chunk);
    return chunk;
}

static void sink_submit(Sink *sink, Chunk *chunk)
{
    (void)chunk;
    InputStream *stream = (InputStream *)sink;
    workers_lock(stream->context->workers);
    workers_submit(stream->context->workers,
                   &stream->slots[stream->submitted++ % stream->slot_count].item);
    workers_unlock(stream->context->workers);
}

static void sink_report(Sink *sink, const StreamHealth *health)
{
    InputStream *stream = (InputStream *)sink;
    workers_lock(stream->context->workers);
    stream->context->health = *health;
    for (const OpenPart *open = stream->parts; open; open = open->next)
        if (open->partition_state)
            open->partition_state->available = open->part.available;
    workers_unlock(stream->context->workers);
}

static void *run_source(void *argument)
{
    InputStream *stream = argument;
    stage_enter(STAGE_SOURCE);
    bool read = stream->input->source->read(stream->input, &stream->sink, &stream->error);
    stage_enter(STAGE_OTHER);
    workers_lock(stream->context->workers);
    stream->ended = true;
    stream->failed = !read;
    workers_wake(&stream->context->batcher);
    workers_unlock(stream->context->workers);
    return NULL;
}

static void close_part(InputStream *stream, OpenPart *open)
{
    workers_lock(stream->context->workers);
    OpenPart **link = &stream->parts;
    while (*link != open)
        link = &(*link)->next;
    *link = open->next;
    workers_unlock(stream->context->workers);
    if (open->part.decoder)
        open->part.decoder->format->close(open->part.decoder);
    for (size_t i = 0; i < open->replaced_count; i++)
        open->replaced[i]->format->close(open->replaced[i]);
    free((void *)open->replaced);
    free((char *)open->part.name);
    free((char *)open->part.label);
    free(open);
}

static void free_stream(InputStream *stream)
{
    while (stream->parts)
        close_part(stream, stream->parts);
    for (Slot *slot = stream->slots; slot < stream->slots + stream->slot_count; slot++) {
        chunk_free(&slot->chunk);
        block_free(&slot->block);
        free(slot->span_ends);
    }
    if (stream->sink.stop >= 0)
        close(stream->sink.stop);

    free(stream->saved);
    free(stream);
}

/* A file is read at an even pace, so two slots for each thread that may decode are enough, and few
 * slots stay in the cache. Commands and Kafka deliver in bursts, and get the most. */
static size_t count_slots(LoaderContext *context, const Input *input)
{
    if (!input->size || input->endless)
        return MOST_SLOTS;
    if (!context->decoding_threads)
        context->decoding_threads =
            MAXIMUM((size_t)machine_cores(), context->decoding->config->data.readers);
    return MINIMUM(MAXIMUM(2 * context->decoding_threads, FEWEST_SLOTS), MOST_SLOTS);
}

InputStream *input_stream_open(LoaderContext *context, const Input *input, InputState *input_state,
                               bool from_start, Error *error)
{
    InputStream *stream = memory_allocate(1, sizeof *stream);
    stream->sink = (Sink){context->decoding->config,
                          eventfd(0, EFD_CLOEXEC),
                          context->eager,
                          sink_begin,
                          sink_learn,
                          sink_claim,
                          sink_submit,
                          input->endless ? context->assigned : (Partition){0},
                          sink_report,
                          false};
    stream->context = context;
    stream->input_state = input_state;
    stream->input = input;
    stream->slot_count = count_slots(context, input);

    waiter_init(&stream->source, false);
    for (Slot *slot = stream->slots; slot < stream->slots + stream->slot_count; slot++) {
        slot->item = (WorkItem){.run = decode, .stage = STAGE_DECODE, .waiter = &context->batcher};
        block_init(&slot->block, context->decoding->schema);
    }
    stream->saved =
        memory_allocate(stream->saved_count = input_state->partition_count, sizeof(SavedCursor));
    for (size_t i = 0; i < input_state->partition_count; i++)
        stream->saved[i] = (SavedCursor){
            input_state->partitions[i],
            from_start ? (Cursor){0} : input_state->partitions[i]->cursors[AHEAD], i, false};
    qsort(stream->saved, stream->saved_count, sizeof(SavedCursor), compare_saved_cursors);

    if (stream->sink.stop < 0)
        error_system(error, "cannot open %s", input->name);
    else if (thread_start(&stream->thread, "source", run_source, stream, error))
        return stream;
    free_stream(stream);
    return NULL;
}

void input_stream_close(InputStream *stream)
{
    if (!stream)
        return;
    Workers *workers = stream->context->workers;
    workers_lock(workers);
    stream->closing = true;
    workers_wake(&stream->source);
    workers_unlock(workers);
    eventfd_write(stream->sink.stop, 1);
    pthread_join(stream->thread, NULL);
    workers_lock(workers);
    for (size_t i = 0; i < stream->slot_count; i++)
        workers_cancel(workers, &stream->slots[i].item);
    workers_unlock(workers);
    free_stream(stream);
}

/* Releases the consumed slot, and waits for the next. The source is woken only when it
 * has room for several, which saves most of the switches between threads. */
static Take next_slot(InputStream *stream, double deadline, Error *error)
{
    LoaderContext *context = stream->context;
    workers_lock(context->workers);
    if (stream->slot && stream->submitted - ++stream->released <= stream->slot_count / 2)
        workers_wake(&stream->source);
    stream->slot = NULL;
    Slot *slot = &stream->slots[stream->released % stream->slot_count];
    Take take = TAKE_IDLE;
    for (bool in_time = true; take == TAKE_IDLE;) {
        bool submitted = stream->released < stream->submitted;
        if (context->stopping)
            take = TAKE_STOPPED;
        else if (submitted && slot->item.state == WORK_DONE)
            take = TAKE_EXAMPLES;
        else if (!submitted && stream->ended)
            take = stream->failed ? TAKE_FAILED : TAKE_END;
        else if (!in_time)
            break;
        else
            in_time = workers_wait(context->workers, &context->batcher,
                                   submitted ? &slot->item : NULL, submitted ? INFINITY : deadline);
    }
    workers_unlock(context->workers);
    if (take == TAKE_FAILED)
        *error = stream->error;
    if (take == TAKE_EXAMPLES) {
        stream->slot = slot;
        stream->span = stream->example = stream->reject = stream->note = 0;
        stream->place = (Place){0};
        stream->progress = slot->chunk.progress;
    }
    return take;
}

static void record_layout(LoaderContext *context, const Decoder *decoder)
{
    workers_lock(context->workers);
    input_layout_copy(&context->layout, &decoder->layout);
    if (context->join_schemas)
        strings_free(&context->layout.columns);
    workers_unlock(context->workers);
}

static void enter_part(InputStream *stream, OpenPart *open)
{
    if (!open->partition_state) {
        PartitionState *added =
            position_add_partition(stream->context->position, stream->input_state, open->part.name);
        workers_lock(stream->context->workers);
        open->partition_state = added;
        workers_unlock(stream->context->workers);
    }
    Cursor *cursor = &open->partition_state->cursors[AHEAD];
    if (!cursor->started && open->part.available != NOTHING_AVAILABLE)
        stream->context->position->moved.opens_partition = true;
    *cursor = open->part.resume;
    cursor->stamp = open->part.stamp;
    cursor->cluster = open->part.cluster;
    cursor->started = true;
    cursor->finished = false;
    open->to_drop = cursor->skip;
    open->entered = true;
}

static uint32_t span_start(const InputStream *stream)
{
    return stream->span ? stream->slot->chunk.spans[stream->span - 1].end : 0;
}

static void save_format(Cursor *cursor, const Decoder *decoder)
{
    snprintf(cursor->format.name, sizeof cursor->format.name, "%s", decoder->format->name);
    cursor->format.separator = decoder->layout.separator;
}

/* Counts the notes of the records that end at or before this place. */
static void count_notes(InputStream *stream, Place place)
{
    const Block *block = &stream->slot->block;
    Position *position = stream->context->position;
    for (; stream->note < block->settled_notes && block->notes[stream->note].end <= place.bytes;
         stream->note++) {
        const ValueNote *note = &block->notes[stream->note];
        if (note->kind == VALUE_DROPPED)
            position->totals[AHEAD].dropped[note->field]++;
        else
            value_counts_add_note(&position->moved.values, note, block->reasons.data);
    }
}

/* Moves the cursor of the current span's part to this place in the chunk. */
static Cursor *move_to(InputStream *stream, Place place)
{
    const Span *span = &stream->slot->chunk.spans[stream->span];
    PartitionState *partition_state = ((OpenPart *)span->part)->partition_state;
    Cursor *cursor = &partition_state->cursors[AHEAD];
    size_t size = place.bytes - stream->place.bytes;
    if (span->settles_format)
        save_format(cursor, span->decoder);
    if (span->part->unit == UNIT_OFFSET) {
        cursor->last = span->last;
        cursor->bytes += size;
    } else {
        cursor_add_bytes(cursor, stream->slot->block.base + stream->place.bytes, size);
    }
    cursor->lines += place.lines - stream->place.lines;
    cursor->skip = size ? 0 : cursor->skip;
    cursor->anchor = span->anchor;
    cursor->within = span->within + place.bytes - span_start(stream);
    stream->place = place;
    if (size)
        count_notes(stream, place);
    if (!partition_state->moved)
        position_touch(stream->context->position, NULL, partition_state);
    return cursor;
}

static bool is_span_consumed(const InputStream *stream)
{
    const SpanEnd *span_end = &stream->slot->span_ends[stream->span];
    return stream->example == span_end->examples && stream->reject == span_end->rejects;
}

static void leave_span(InputStream *stream)
{
    const Span *span = &stream->slot->chunk.spans[stream->span];
    OpenPart *open = (OpenPart *)span->part;
    if (span->kind == SPAN_END) {
        open->partition_state->cursors[AHEAD].finished = true;
        position_touch(stream->context->position, NULL, open->partition_state);
        close_part(stream, open);
    } else {
        Cursor *cursor =
            move_to(stream, (Place){span->end, stream->slot->span_ends[stream->span].lines, 0});
        cursor->spans++;
        stream->context->position->totals[AHEAD].outliers += span->is_outlier;
        if (span->abandons_record)
            cursor->skip = open->to_drop = 0;
        if (span->next_anchor) {
            cursor->anchor = span->next_anchor;
            cursor->within = cursor->skip = 0;
        }
        atomic_store_explicit(&open->partition_state->available, span->part->available,
                              memory_order_relaxed);
    }
    stream->span++;
}

/* The number of the line, row or record that starts at the cursor, or the offset of its message. */
static uint64_t number_at(const Part *part, const Cursor *cursor)
{
    if (part->unit == UNIT_OFFSET)
        return cursor->anchor;
    if (part->unit == UNIT_ROW)
        return cursor->within;
    return 1 + (part->unit == UNIT_LINE ? cursor->lines : cursor->spans);
}

/* Whether Place.lines counts the part's unit. */
static bool counts_lines(const Part *part)
{
    return part->unit == UNIT_LINE || part->unit == UNIT_ROW;
}

static void describe_place(const Part *part, uint64_t anchor, uint64_t number, Bytes *out)
{
    static const char *const WORDS[] = {
        [UNIT_LINE] = "", [UNIT_RECORD] = " record ", [UNIT_OFFSET] = " offset "};
    out->size = 0;
    if (part->is_frame)
        bytes_print(out, "%s: row %" PRIu64, part->label, number);
    else if (part->unit == UNIT_ROW)
        bytes_print(out, "%s: row group %" PRIu64 ", row %" PRIu64, part->label, anchor, number);
    else
        bytes_print(out, "%s:%s%" PRIu64, part->label, WORDS[part->unit], number);
}

void taken_describe_place(const Taken *taken, size_t row, Bytes *out)
{
    uint32_t later_lines =
        taken->places[taken->first + taken->count - 1].lines - taken->places[row].lines;
    describe_place(taken->part, taken->anchor,
                   taken->number - (counts_lines(taken->part) ? later_lines : 0), out);
}

static Take take_bad(InputStream *stream, Taken *taken)
{
    const Block *block = &stream->slot->block;
    const Reject *reject = &block->rejects[stream->reject++];
    const Part *part = stream->slot->chunk.spans[stream->span].part;
    const Cursor *cursor = move_to(stream, reject->start);
    describe_place(part, cursor->anchor, number_at(part, cursor), &taken->place);
    taken->reason = block->reasons.data + reject->reason;
    taken->text = block->base + reject->start.bytes;
    taken->size = part->unit == UNIT_ROW ? 0 : reject->end.bytes - reject->start.bytes;
    move_to(stream, reject->end);
    return TAKE_BAD;
}

/* A record of many tensors' rows is a span of its own, so an example that ends where its span
 * starts is not that record's last. */
static Take take_examples(InputStream *stream, size_t count, Taken *taken)
{
    const Block *block = &stream->slot->block;
    taken->examples = &block->examples;
    taken->first = stream->example;
    taken->count = count;
    if (count) {
        Place end = block->places[(stream->example += count) - 1];
        Cursor *cursor = move_to(stream, end);
        if (end.taken)
            cursor->skip = end.taken;
        else if (end.bytes == span_start(stream))
            cursor->skip += (uint32_t)count;
        taken->part = stream->slot->chunk.spans[stream->span].part;
        taken->places = block->places;
        taken->number = number_at(taken->part, cursor) - counts_lines(taken->part);
        taken->anchor = cursor->anchor;
    }
    return TAKE_EXAMPLES;
}

Take input_stream_take(InputStream *stream, size_t most, double deadline, Taken *taken,
                       Error *error)
{
    for (;; leave_span(stream)) {
        while (!stream->slot || stream->span == stream->slot->chunk.span_count) {
            Take take = next_slot(stream, deadline, error);
            if (take != TAKE_EXAMPLES)
                return take;
        }
        const Span *span = &stream->slot->chunk.spans[stream->span];
        const SpanEnd *span_end = &stream->slot->span_ends[stream->span];
        OpenPart *open = (OpenPart *)span->part;
        if (!open->entered)
            enter_part(stream, open);
        if (span->kind == SPAN_RECORDS && !*stream->context->layout.format && !open->has_clicks)
            record_layout(stream->context, span->decoder);
        if (open->to_drop && span->end > span_start(stream)) {
            stream->example += MINIMUM(open->to_drop, span_end->examples - stream->example);
            open->to_drop = 0;
        }
        if (is_span_consumed(stream))
            continue;

        taken->partition_state = open->partition_state;
        taken->is_click = open->has_clicks;
        const Reject *rejects = stream->slot->block.rejects;
        size_t stop = stream->reject < span_end->rejects ? rejects[stream->reject].before
                                                         : span_end->examples;
        Take take;
        if (stop <= stream->example)
            take = take_bad(stream, taken);
        else
            take = take_examples(stream, MINIMUM(most, stop - stream->example), taken);
        if (is_span_consumed(stream))
            leave_span(stream);
        return take;
    }
}

bool input_stream_is_postponed(const InputStream *stream)
{
    return stream->sink.is_postponed;
}

uint64_t input_stream_progress(const InputStream *stream)
{
    return stream->progress;
}
