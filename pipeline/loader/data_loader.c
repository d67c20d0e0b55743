#include "pipeline/loader/data_loader.h"

#include "pipeline/base/memory.h"
#include "pipeline/join/schemas.h"

#include <stdlib.h>
#include <string.h>

/* The ring holds about this many examples, in no fewer and no more than so many batches. */
enum { RING_EXAMPLES = 8192, FEWEST_SLOTS = 6, MOST_SLOTS = 64, MOST_AUTOMATIC_READERS = 8 };

/* Texts go through a window even unshuffled, since that is where they are cut and arranged. */
enum { UNSHUFFLED_WINDOW = 4096 };

struct Reader {
    Reading reading;
    Feeding feeding;
    Batching batching;
    Sides sides;
    pthread_t thread;
    bool started;
    size_t held;
};

static void *run_batcher(void *argument)
{
    batcher_run(argument);
    return NULL;
}

/* The batcher counts as one. The other half of the cores is left to arithmetic. */
static size_t count_readers(const Config *config)
{
    size_t half = (size_t)machine_cores() / 2;
    return config->data.readers ? config->data.readers
                                : MAXIMUM(MINIMUM(half, MOST_AUTOMATIC_READERS), 1);
}

static bool open_join(Reader *reader, Error *error)
{
    const Reading *reading = &reader->reading;
    const Decoding *decoding = &reading->decoding;
    if (reading->dealing.training && decoding->config->data.clicks.count) {
        reader->feeding.sides = reader->sides.decodings;
        return sides_derive(&reader->sides, decoding, error) &&
               (reader->batching.join =
                    join_create(decoding->config, decoding->schema, reading->pending,
                                reading->dealing.share, error));
    }
    if (!reading->pending || reading->dealing.may_continue || !join_has_pending(reading->pending))
        return true;
    error_usage(error, "some impressions of the checkpoint still wait for their clicks, and "
                       "data.clicks is not set");
    return error_hint(error, "Set it again, or add --continue to go on without them.");
}

static bool start(Reader *reader, Error *error)
{
    const Reading *reading = &reader->reading;
    const Config *config = reading->decoding.config;
    Feeding *feeding = &reader->feeding;
    Batching *batching = &reader->batching;
    *feeding = (Feeding){.decoding = &reading->decoding,
                         .open_decoder = reading->open_decoder,
                         .eager = reading->eager,
                         .share = reading->dealing.share};
    waiter_init(&feeding->batcher, true);
    if (!open_join(reader, error) ||
        !(feeding->position = position_create(reading->saved, error)) ||
        !(feeding->crew = crew_create(count_readers(config) - 1, error)) ||
        !(batching->dealer = dealer_create(feeding, &reading->dealing, error)))
        return false;

    const Codec *codec = reading->decoding.codec;
    size_t slots =
        codec ? FEWEST_SLOTS
              : MAXIMUM(MINIMUM(RING_EXAMPLES / reading->batch_size, MOST_SLOTS), FEWEST_SLOTS);
    batching->ring = ring_create(feeding->crew, slots, reading->decoding.schema, reading->preparer);
    batching->feeding = feeding;
    batching->batch_size = reading->batch_size;
    batching->batch_tokens = reading->batch_tokens;
    batching->negatives = reading->negatives;
    batching->shuffles = reading->dealing.training && config->train.shuffle;
    batching->window_size = batching->shuffles                   ? config->train.shuffle_window
                            : reading->dealing.training && codec ? UNSHUFFLED_WINDOW
                                                                 : 0;
    batching->split = config->data.dev_share > 0 ? reading->split : SPLIT_ALL;
    window_copy(&batching->resumed, &feeding->position->window);
    return reader->started = thread_start(&reader->thread, "batcher", run_batcher, batching, error);
}

Reader *reader_open(const Reading *reading, Error *error)
{
    Reader *reader = memory_allocate(1, sizeof *reader);
    reader->reading = *reading;
    if (start(reader, error))
        return reader;
    reader_close(reader);
    return NULL;
}

void reader_close(Reader *reader)
{
    if (!reader)
        return;
    Feeding *feeding = &reader->feeding;
    if (reader->started) {
        crew_lock(feeding->crew);
        feeding->stopping = true;
        crew_wake(&feeding->batcher);
        crew_unlock(feeding->crew);
        ring_close(reader->batching.ring);
        pthread_join(reader->thread, NULL);
    }
    dealer_destroy(reader->batching.dealer);
    ring_destroy(reader->batching.ring);
    crew_destroy(feeding->crew);
    position_destroy(feeding->position);
    join_destroy(reader->batching.join);
    sides_free(&reader->sides);
    strings_free(&feeding->columns);
    free(reader->batching.resumed.runs);
    free(reader);
}

Next reader_next(Reader *reader, double deadline, Batch **batch, Error *error)
{
    if (reader->held == 2) {
        ring_release(reader->batching.ring);
        reader->held--;
    }
    Next next = ring_next(reader->batching.ring, deadline, batch, error);
    reader->held += next == NEXT_BATCH;
    return next;
}

void reader_advance(Reader *reader, const Batch *batch)
{
    position_apply(reader->feeding.position, &batch->advance);
    if (reader->batching.join)
        join_apply(reader->batching.join, &batch->joined);
}

const uint64_t *reader_join_counts(const Reader *reader)
{
    return reader->batching.join ? join_trained(reader->batching.join)->counts : NULL;
}

json_t *reader_save(Reader *reader, Bytes *pending)
{
    if (reader->batching.join)
        join_save(reader->batching.join, pending);
    return position_save(reader->feeding.position);
}

static void commit_track(Input *input, const Config *config, const Track *track)
{
    NamedCursor *parts = memory_allocate(track->mark_count, sizeof *parts);
    for (size_t i = 0; i < track->mark_count; i++)
        parts[i] = (NamedCursor){track->marks[i]->name, track->marks[i]->cursors[TRAINED]};
    input->source->commit(input, config, parts, track->mark_count);
    free(parts);
}

void reader_commit(Reader *reader, const json_t *saved)
{
    const Inputs *inputs = reader_inputs(reader);
    Position *position = NULL;
    Error ignored;
    for (Input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        if (input->source->commit && !position)
            position = position_create(saved, &ignored);
        for (size_t i = 0; input->source->commit && position && i < position->track_count; i++)
            if (!strcmp(position->tracks[i]->identity, input->identity))
                commit_track(input, reader->reading.decoding.config, position->tracks[i]);
    }
    position_destroy(position);
}

Position *reader_position(Reader *reader)
{
    return reader->feeding.position;
}

const Inputs *reader_inputs(const Reader *reader)
{
    return dealer_inputs(reader->batching.dealer);
}

double reader_slept(const Reader *reader)
{
    return ring_slept(reader->batching.ring);
}

double reader_fill(Reader *reader)
{
    return ring_fill(reader->batching.ring);
}

const char *reader_layout(Reader *reader, Strings *columns)
{
    Feeding *feeding = &reader->feeding;
    crew_lock(feeding->crew);
    const char *format = feeding->format;
    for (size_t i = 0; i < feeding->columns.count; i++)
        strings_add(columns, feeding->columns.items[i]);
    crew_unlock(feeding->crew);
    return format;
}
