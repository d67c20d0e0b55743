#include "pipeline/loader/shuffle_window.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

/* A window of texts also ends at this many tokens, which take 10 bytes each. */
enum { MOST_TOKENS = 1 << 24 };

void shuffle_window_init(ShuffleWindow *window, const Decoding *decoding)
{
    *window = (ShuffleWindow){.codec = decoding->codec};
    examples_init(&window->records, decoding->schema);
}

void shuffle_window_free(ShuffleWindow *window)
{
    examples_free(&window->records);
    bytes_free(&window->rejects);
    free(window->state.runs);
    free(window->items.items);
}

void shuffle_window_record_take(ShuffleWindow *window, const Scheduled *scheduled, Take take)
{
    Window *state = &window->state;
    InputState *input = scheduled->input_state;
    if (!input)
        return;
    if (!state->run_count || state->runs[state->run_count - 1].input_state != input) {
        ARRAY_RESERVE(state->runs, state->run_capacity, state->run_count + 1);
        state->runs[state->run_count++] = (Run){input, input->epoch_states[AHEAD].passes, 0, false};
    }
    Run *run = &state->runs[state->run_count - 1];
    if (take == TAKE_EXAMPLES)
        run->count += scheduled->taken.count;
    run->ended = take == TAKE_END;
}

bool shuffle_window_is_full(const ShuffleWindow *window, size_t most_records)
{
    return window->records.count >= most_records ||
           examples_token_count(&window->records) >= MOST_TOKENS;
}

static uint64_t checksum(const ShuffleWindow *window)
{
    return examples_checksum(&window->records) + (window->codec ? window->codec->shape : 0);
}

static uint64_t checksum_labels(const ShuffleWindow *window)
{
    const Examples *records = &window->records;
    if (window->codec)
        return 0;
    return XXH3_64bits(records->labels, records->count * records->label_width * sizeof(float));
}

/* Other fields may make other records bad, and sampling goes by a record's first category. */
static void adopt_fields(ShuffleWindow *window)
{
    Window *state = &window->state;
    if (state->label_checksum && state->label_checksum != checksum_labels(window)) {
        log_warning("with these fields the last shuffle window has other records, so it starts "
                    "again; up to %" PRIu64 " of its examples are trained twice",
                    state->emitted);
        state->emitted = 0;
    }
    state->checksum = checksum(window);
    state->label_checksum = checksum_labels(window);
}

void shuffle_window_seal(ShuffleWindow *window, uint64_t job_seed, uint64_t records_read)
{
    window->state.seed = random_at(random_at(job_seed, 'w'), records_read);
    window->state.checksum = checksum(window);
    window->state.label_checksum = checksum_labels(window);
}

bool shuffle_window_verify(ShuffleWindow *window, Error *error)
{
    if (!window->state.checksum)
        adopt_fields(window);
    if (checksum(window) == window->state.checksum)
        return true;
    error_usage(error,
                "%s: the records of the shuffle window that is partly trained are "
                "no longer the same",
                window->state.runs[0].input_state->name);
    return error_hint(error, "Put the inputs and %s back as they were, or start over (--fresh).",
                      window->codec ? "the settings that cut them into windows and lanes"
                                    : "data.dev_share");
}

static void store_state(const ShuffleWindow *window, Batch *batch)
{
    window_copy(&batch->advance.window, &window->state);
    batch->advance.new_window = true;
}

void shuffle_window_arrange(ShuffleWindow *window, bool shuffles, Batch *batch)
{
    const Codec *codec = window->codec;
    if (codec) {
        codec->arrange(codec, &window->records, window->state.seed, shuffles, &window->items);
    } else {
        window->items.count = 0;
        for (uint32_t record = 0; record < window->records.count; record++)
            items_add(&window->items, (Item){.record = record});
        items_shuffle(&window->items, window->state.seed);
    }
    store_state(window, batch);
}

const Item *shuffle_window_peek(const ShuffleWindow *window)
{
    size_t next = window->state.emitted;
    return next < window->items.count ? &window->items.items[next] : NULL;
}

void shuffle_window_emit(ShuffleWindow *window, Batch *batch)
{
    Item item = window->items.items[window->state.emitted++];
    if (window->codec)
        window->codec->emit(window->codec, &window->records, item, &batch->examples);
    else
        examples_append(&batch->examples, &window->records, item.record, 1);
    batch->advance.window.emitted = window->state.emitted;
}

void shuffle_window_close(ShuffleWindow *window, Batch *batch)
{
    batch->ends_epoch = window->state.ends_epoch;
    window->records.count = window->state.run_count = window->state.emitted = 0;
    store_state(window, batch);
    if (window->rejects.size)
        bytes_append(&batch->rejects, window->rejects.data, window->rejects.size);
    window->rejects.size = 0;
}
