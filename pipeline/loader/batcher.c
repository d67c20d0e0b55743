#include "pipeline/loader/batcher.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "pipeline/join/watermark.h"
#include "pipeline/loader/bad_records.h"

#include <math.h>
#include <stdlib.h>

/* So that a flood of bad records reaches the rejects file, and not the end of memory. */
enum { MOST_REJECT_BYTES = 1 << 20 };

/* A window of texts also ends at this many tokens, which take 14 bytes each. */
enum { MOST_HELD_TOKENS = 1 << 24 };

enum { LONGEST_STRETCH = 1 << 16 };

typedef struct Batcher {
    Batching setup;
    const Config *config;
    const Codec *codec;
    Position *position;
    BadRecords tolerance;
    Scheduled scheduled;
    Error error;

    Batch *batch; /* being filled */
    size_t tokens;
    double deadline; /* for sending it although it is not full */

    Examples held; /* the shuffle window's */
    Bytes held_rejects;
    Window window;
    Items items;
    bool is_live; /* it could not be filled again, so it is not saved */
} Batcher;

static bool is_holding(const Batcher *batcher)
{
    return batcher->window.run_count > 0;
}

static bool publish(Batcher *batcher)
{
    Batch *batch = batcher->batch;
    if (!is_holding(batcher))
        position_cut(batcher->position, &batch->advance);
    batcher->deadline = INFINITY;
    batcher->tokens = 0;
    if (batcher->setup.join)
        batch->joined = *join_mark(batcher->setup.join);
    batch->is_unfinished = batcher->is_live && is_holding(batcher);
    if (!batch->examples.count && !batch->advance.move_count && !batch->advance.new_window)
        return true;
    batch->epoch = scheduler_epoch(batcher->setup.scheduler);
    batch->progress = scheduler_progress(batcher->setup.scheduler);
    ring_publish(batcher->setup.ring);
    return (batcher->batch = ring_claim(batcher->setup.ring));
}

/* By the record's place in its input, and by its content so that short inputs do not all split
 * alike. It depends on no seed, so dev stays the same when a job is tried with others. */
/* An example's first token or id, or 0. It sets apart the examples of different inputs that have
 * the same ordinal. */
static uint64_t first_key(const Taken *taken, size_t index)
{
    const Examples *examples = taken->examples;
    bool is_text = examples->text.offsets;
    const uint32_t *offsets =
        (is_text ? examples->text.offsets : examples->offsets) + taken->first + index;
    const uint64_t *keys = is_text ? examples->text.tokens : examples->keys;
    return offsets[0] < offsets[1] ? keys[offsets[0]] : 0;
}

static bool is_held_out(const Batcher *batcher, size_t index)
{
    return random_unit(random_at(first_key(&batcher->scheduled.taken, index),
                                 batcher->scheduled.ordinal + index)) <
           batcher->config->data.dev_share;
}

/* Drops the last example, if it is a negative that this draw leaves out; or else weights it up. */
static void sample_last(const Batcher *batcher, Examples *examples, uint64_t draw)
{
    double share = batcher->setup.negatives;
    size_t last = examples->count - 1;
    if (share == 0 || examples->labels[last * examples->label_width] != 0)
        return;
    examples->contexts[last].weight /= (float)share;
    examples->count -=
        random_unit(random_at(random_at(batcher->config->job.seed, 'n'), draw)) >= share;
}

static void keep_examples(const Batcher *batcher, Examples *to)
{
    const Scheduled *scheduled = &batcher->scheduled;
    const Taken *taken = &scheduled->taken;
    Split split = batcher->setup.split;
    if (split == SPLIT_ALL && batcher->setup.negatives == 0) {
        examples_append(to, taken->examples, taken->first, taken->count);
        return;
    }
    uint64_t stream = scheduled->track->epoch_states[AHEAD].passes << 48;
    for (size_t i = 0; i < taken->count; i++)
        if (split == SPLIT_ALL || is_held_out(batcher, i) == (split == SPLIT_DEV)) {
            examples_append(to, taken->examples, taken->first + i, 1);
            sample_last(batcher, to,
                        random_at(first_key(taken, i), stream + scheduled->ordinal + i));
        }
}

/* A live input moves past the record that stops it, so that a restart does not meet it again. */
static bool skip_bad(Batcher *batcher, bool into_window)
{
    const Taken *bad = &batcher->scheduled.taken;
    Batch *batch = batcher->batch;
    bool live = scheduler_is_live(batcher->setup.scheduler);
    const Totals *totals = &batcher->position->totals[AHEAD];
    bool admitted = bad_records_admit(&batcher->tolerance, totals, live, bad, &batcher->error);
    if (into_window) {
        bad_records_describe(&batcher->held_rejects, totals, bad);
        return admitted;
    }
    bad_records_describe(&batch->rejects, totals, bad);
    ARRAY_RESERVE(batch->gaps, batch->gap_capacity, batch->gap_count + 1);
    batch->gaps[batch->gap_count] = (uint32_t)batch->examples.count;
    batch->gap_count += admitted;
    bool is_flood = batch->rejects.size > MOST_REJECT_BYTES && (live || !batch->examples.count);
    if (admitted ? is_flood : live || batcher->setup.shared->eager)
        return publish(batcher) && admitted;
    return admitted;
}

static void note_run(Batcher *batcher, Take take)
{
    Window *window = &batcher->window;
    InputState *track = batcher->scheduled.track;
    if (!track)
        return;
    if (!window->run_count || window->runs[window->run_count - 1].track != track) {
        ARRAY_RESERVE(window->runs, window->run_capacity, window->run_count + 1);
        window->runs[window->run_count++] =
            (Run){track, track->epoch_states[AHEAD].passes, 0, false};
    }
    Run *run = &window->runs[window->run_count - 1];
    run->count += take == TAKE_EXAMPLES ? batcher->scheduled.taken.count : 0;
    run->ended = take == TAKE_END;
}

static uint64_t checksum_held(const Batcher *batcher)
{
    return examples_checksum(&batcher->held) + (batcher->codec ? batcher->codec->shape : 0);
}

static void arrange(Batcher *batcher)
{
    if (batcher->codec) {
        batcher->codec->arrange(batcher->codec, &batcher->held, batcher->window.seed,
                                batcher->setup.shuffles && !batcher->is_live, &batcher->items);
        return;
    }
    batcher->items.count = 0;
    for (uint32_t record = 0; record < batcher->held.count; record++)
        items_add(&batcher->items, (Item){.record = record});
    items_shuffle(&batcher->items, batcher->window.seed);
}

static bool emit_item(Batcher *batcher, Item item, bool *is_full)
{
    size_t most = batcher->setup.batch_tokens;
    if ((*is_full || (most && batcher->tokens && batcher->tokens + item.tokens > most)) &&
        !publish(batcher))
        return false;
    Batch *batch = batcher->batch;
    if (batcher->codec)
        batcher->codec->emit(batcher->codec, &batcher->held, item, &batch->examples);
    else
        examples_append(&batch->examples, &batcher->held, item.record, 1);
    batcher->tokens += item.tokens;
    batch->advance.window.emitted = ++batcher->window.emitted;
    *is_full = item.ends_batch || batch->examples.count == batcher->setup.batch_size;
    return true;
}

/* While a window is being emitted the cursors stay at its start. They move with its last
 * example. */
static bool emit_window(Batcher *batcher)
{
    Window *window = &batcher->window;
    bool is_full = false;
    arrange(batcher);
    window_copy(&batcher->batch->advance.window, window);
    batcher->batch->advance.new_window = true;
    while (window->emitted < batcher->items.count)
        if (!emit_item(batcher, batcher->items.items[window->emitted], &is_full))
            return false;
    Batch *batch = batcher->batch;
    bool ends_batch = window->ends_batch || is_full;
    batch->ends_epoch = window->ends_epoch;
    batcher->held.count = window->run_count = window->emitted = 0;
    window_copy(&batch->advance.window, window);
    batch->advance.new_window = true;
    position_cut(batcher->position, &batch->advance);
    if (batcher->held_rejects.size)
        bytes_append(&batch->rejects, batcher->held_rejects.data, batcher->held_rejects.size);
    batcher->held_rejects.size = 0;
    return !ends_batch || publish(batcher);
}

static bool replay_run(Batcher *batcher, const Run *run)
{
    for (uint64_t left = run->count; left || run->ended;) {
        Take take = scheduler_take(batcher->setup.scheduler, run, left, INFINITY,
                                   &batcher->scheduled, &batcher->error);
        if (take == TAKE_END || (take == TAKE_EXAMPLES && !left))
            break;
        if (take == TAKE_EXAMPLES) {
            keep_examples(batcher, &batcher->held);
            left -= batcher->scheduled.taken.count;
        } else if (take != TAKE_BAD || !skip_bad(batcher, true)) {
            return false;
        }
    }
    return true;
}

static bool replay_window(Batcher *batcher)
{
    Window *window = &batcher->window;
    window_copy(window, &batcher->setup.resumed);
    for (size_t i = 0; i < window->run_count; i++)
        if (!replay_run(batcher, &window->runs[i]))
            return false;
    if (checksum_held(batcher) == window->checksum)
        return emit_window(batcher);
    error_usage(&batcher->error,
                "%s: the records of the shuffle window that is partly trained are "
                "no longer the same",
                window->runs[0].track->name);
    return error_hint(
        &batcher->error, "Put the inputs and %s back as they were, or start over (--fresh).",
        batcher->codec ? "the settings that cut them into windows and lanes" : "data.dev_share");
}

static bool is_window_full(const Batcher *batcher)
{
    return batcher->held.count >=
               (batcher->is_live ? batcher->setup.batch_size : batcher->setup.window_size) ||
           examples_token_count(&batcher->held) >= MOST_HELD_TOKENS;
}

static bool hold(Batcher *batcher, Take take)
{
    Window *window = &batcher->window;
    if (take == TAKE_EXAMPLES)
        keep_examples(batcher, &batcher->held);
    note_run(batcher, take);
    bool going = take != TAKE_BAD || skip_bad(batcher, true);
    bool is_due = batcher->is_live &&
                  (take == TAKE_IDLE || !going || batcher->held_rejects.size > MOST_REJECT_BYTES);
    if (!is_due &&
        (take == TAKE_BAD || (!is_window_full(batcher) && !batcher->scheduled.ends_epoch)))
        return going;
    window->seed = random_at(random_at(batcher->config->job.seed, 'w'),
                             batcher->position->totals[AHEAD].records);
    window->checksum = checksum_held(batcher);
    window->ends_epoch = batcher->scheduled.ends_epoch;
    /* Trainers with inputs of their own save between windows, so each window must end a batch. */
    window->ends_batch =
        window->ends_epoch || batcher->is_live || batcher->setup.shared->share.size > 1;
    return emit_window(batcher) && going;
}

static bool pass_on(Batcher *batcher, Take take)
{
    Examples *examples = &batcher->batch->examples;
    if (take == TAKE_BAD)
        return skip_bad(batcher, false);
    if (take == TAKE_EXAMPLES)
        keep_examples(batcher, examples);
    if (take == TAKE_IDLE || batcher->scheduled.ends_epoch ||
        examples->count == batcher->setup.batch_size)
        return publish(batcher);
    return true;
}

static bool cut_batches(Batcher *batcher)
{
    const Batching *setup = &batcher->setup;
    double patience = setup->shared->eager ? 0 : batcher->config->data.flush_after;
    bool has_windows = setup->window_size > 0;
    if (setup->resumed.run_count && !replay_window(batcher))
        return false;
    while (!batcher->scheduled.ends_all) {
        /* An idle wait is short only if there is something to send at its end. */
        bool has_news = batcher->batch->examples.count || batcher->batch->gap_count;
        if (batcher->deadline == INFINITY && (has_news || !setup->shared->eager))
            batcher->deadline = clock_seconds() + patience;

        /* What comes next may be endless, so a window first looks without taking anything. */
        size_t most = !has_windows           ? setup->batch_size - batcher->batch->examples.count
                      : !is_holding(batcher) ? 0
                      : batcher->codec       ? 1
                                             : setup->window_size - batcher->held.count;
        Take take = scheduler_take(setup->scheduler, NULL, most, batcher->deadline,
                                   &batcher->scheduled, &batcher->error);
        if (take == TAKE_FAILED && setup->shared->eager)
            publish(batcher);
        if (take == TAKE_FAILED || take == TAKE_STOPPED)
            return false;
        if (has_windows && !batcher->is_live && batcher->scheduled.track &&
            batcher->scheduled.input->endless) {
            if (setup->shuffles)
                log_info("%s is trained as it comes, without shuffling",
                         batcher->scheduled.input->name);
            has_windows = batcher->is_live = batcher->codec;
        }
        if (!(has_windows && (take != TAKE_IDLE || (batcher->is_live && is_holding(batcher)))
                  ? hold
                  : pass_on)(batcher, take))
            return false;
    }
    const Totals *totals = &batcher->position->totals[AHEAD];
    bool has_no_share = setup->shared->share.size > 1 && !totals->records && !totals->bad;
    return has_no_share || bad_records_conclude(&batcher->tolerance, totals, &batcher->error);
}

static bool give_joined(Batcher *batcher, const Watermark *watermark)
{
    for (Examples *examples;
         join_give(batcher->setup.join, watermark->passed, examples = &batcher->batch->examples);) {
        const Context *context = &examples->contexts[examples->count - 1];
        sample_last(batcher, examples, random_at(context->id, (uint64_t)context->time));
        if (examples->count == batcher->setup.batch_size && !publish(batcher))
            return false;
    }
    return true;
}

/* The join lets go of an event only once the trainer has passed it, so a long stretch without an
 * example is sent on as well. */
static bool join_batches(Batcher *batcher, Watermark *watermark)
{
    const Batching *setup = &batcher->setup;
    const Scheduled *scheduled = &batcher->scheduled;
    JoinMark *mark = join_mark(setup->join);
    watermark_start(watermark, mark);
    for (size_t events = 1; give_joined(batcher, watermark); events++) {
        if (scheduled->ends_all)
            return publish(batcher) &&
                   bad_records_conclude(&batcher->tolerance, &batcher->position->totals[AHEAD],
                                        &batcher->error);
        if (batcher->deadline == INFINITY)
            batcher->deadline = clock_seconds() + batcher->config->data.flush_after;
        JoinSide asked = watermark_laggard(mark);
        scheduler_prefer(setup->scheduler, asked == SIDE_CLICKS);
        Take take = scheduler_take(setup->scheduler, NULL, 1, batcher->deadline,
                                   &batcher->scheduled, &batcher->error);
        if (take == TAKE_FAILED || take == TAKE_STOPPED ||
            (take == TAKE_BAD && !skip_bad(batcher, false)))
            return false;
        if (take == TAKE_EXAMPLES) {
            join_add(setup->join, scheduled->taken.is_click,
                     part_number(scheduled->taken.mark->name), scheduled->taken.examples,
                     scheduled->taken.first);
            watermark_note(watermark, mark, scheduled, asked, setup->shared);
        }
        if (take == TAKE_IDLE)
            watermark_wait(watermark, mark, scheduled, setup->shared);
        if (scheduled->ends_all)
            watermark->passed[SIDE_IMPRESSIONS] = watermark->passed[SIDE_CLICKS] = INT64_MAX;
        if ((take == TAKE_IDLE ||
             (events % LONGEST_STRETCH == 0 && !batcher->batch->examples.count)) &&
            !publish(batcher))
            return false;
    }
    return false;
}

void batcher_run(const Batching *batching)
{
    const Decoding *decoding = batching->shared->decoding;
    Batcher *batcher = memory_allocate(1, sizeof *batcher);
    batcher->setup = *batching;
    batcher->config = decoding->config;
    batcher->codec = decoding->codec;
    batcher->position = batching->shared->position;
    batcher->tolerance.limit = decoding->config->data.max_bad;
    batcher->deadline = INFINITY;
    examples_init(&batcher->held, decoding->schema);

    Watermark watermark = {0};
    bool done = (batcher->batch = ring_claim(batching->ring)) &&
                (batching->join ? join_batches(batcher, &watermark) : cut_batches(batcher));
    watermark_free(&watermark);
    ring_finish(batching->ring, done ? NULL : &batcher->error);

    examples_free(&batcher->held);
    bytes_free(&batcher->held_rejects);
    bytes_free(&batcher->scheduled.taken.place);
    free(batcher->window.runs);
    free(batcher->items.items);
    free(batcher);
}
