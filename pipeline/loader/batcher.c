#include "pipeline/loader/batcher.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "pipeline/join/watermark.h"
#include "pipeline/loader/bad_records.h"
#include "pipeline/loader/shuffle_window.h"

#include <math.h>
#include <stdlib.h>

/* A batch is sent early once its rejects are this large, so that they cannot fill the memory. */
enum { MOST_REJECT_BYTES = 1 << 20 };

/* A join sends an empty batch after this many events without an example. */
enum { MOST_IDLE_EVENTS = 1 << 16 };

/* The eviction clock tolerates this share of table.evict_after. A jump needs
 * a lead of up to so many batches. */
enum { EVICTION_TOLERANCE_DIVISOR = 8, EVICTION_LEAD_BATCHES = 16 };

typedef struct Batcher {
    Batching setup;
    const Config *config;
    Position *position;
    Sampling sampling;
    BadRecords bad_records;
    TimeOutliers outliers;
    ClockRule eviction_rule;
    Scheduled scheduled; /* the result of the last take */
    Error error;

    Batch *batch;  /* being filled */
    uint64_t sent; /* the examples of this run's batches before it */
    size_t tokens;
    double deadline; /* at which the batch is sent although it is not full */

    ShuffleWindow window;
    bool uses_window;
    bool is_window_live; /* its input is endless and cannot be read again, so it is never saved */
} Batcher;

/* Only the table's first time can do harm by being too early. */
static BatchTime find_batch_time(const Batcher *batcher)
{
    const ClockRule *rule = &batcher->eviction_rule;
    const EventClock *clock = &batcher->position->totals[AHEAD].clock;
    BatchTime time = {NO_TIME, clock->now, event_clock_limit(clock, rule), clock->false_start};
    if (batcher->setup.join)
        time.latest = join_mark(batcher->setup.join)->times[SIDE_IMPRESSIONS][0] + rule->tolerance;
    else if (clock->seen && clock->seen <= batcher->setup.batch_size)
        time.earliest = clock->now - rule->horizon;
    return time;
}

static void advance_eviction_clock(Batcher *batcher)
{
    const Taken *taken = &batcher->scheduled.taken;
    for (size_t row = taken->first; row < taken->first + taken->count; row++) {
        int64_t time = taken->examples->contexts[row].time;
        if (time != NO_TIME)
            time_outliers_note(&batcher->outliers, &batcher->position->totals[AHEAD].clock,
                               &batcher->eviction_rule, time, NO_TIME, taken, row);
    }
}

/* Hands to the batch all that has moved since the last cut. */
static void cut_position(Batcher *batcher)
{
    if (batcher->setup.features)
        feature_stage_follow_guard(batcher->setup.features,
                                   batcher->sent + batcher->batch->examples.count);
    position_cut(batcher->position, &batcher->batch->advance);
}

/* The functions below return false when the batcher must stop: on an error, or if the ring has been
 * closed. */

/* Sends the batch, unless it holds nothing at all, and claims the next. */
static bool publish(Batcher *batcher)
{
    Batch *batch = batcher->batch;
    bool is_in_window = shuffle_window_is_open(&batcher->window);
    if (!is_in_window)
        cut_position(batcher);
    batcher->deadline = INFINITY;
    batcher->tokens = 0;
    if (batcher->setup.join)
        batch->joined = *join_mark(batcher->setup.join);
    batch->is_unfinished = batcher->is_window_live && is_in_window;
    if (!batch->examples.count && !batch->advance.move_count && !batch->advance.new_window &&
        !batch->advance.features.table_count && !preview_can_end(batcher->setup.preview))
        return true;
    batch->time = find_batch_time(batcher);
    batch->epoch = scheduler_epoch(batcher->setup.scheduler);
    batch->progress = scheduler_progress(batcher->setup.scheduler);
    batcher->sent += batch->examples.count;
    preview_publish(batcher->setup.preview, batcher->setup.ring, batch);
    batcher->batch = ring_claim(batcher->setup.ring);
    return batcher->batch != NULL;
}

static bool is_batch_full(const Batcher *batcher)
{
    return batcher->batch->examples.count == batcher->setup.batch_size;
}

static void announce_examples(const Batcher *batcher)
{
    const Batching *setup = &batcher->setup;
    const Scheduled *scheduled = &batcher->scheduled;
    const InputState *input = scheduled->input_state;
    if (setup->watcher.watch)
        setup->watcher.watch(setup->watcher.context, scheduled);
    if (setup->features && !setup->join)
        feature_stage_enter(
            setup->features, input->first_identity ? input->first_identity : input->identity,
            input->epoch_states[AHEAD].passes, scheduled->ordinal,
            batcher->config->train.epochs > 1 && !scheduler_is_live(setup->scheduler));
}

static void refresh_lookups(const Batcher *batcher)
{
    if (batcher->setup.features && !shuffle_window_is_open(&batcher->window))
        feature_stage_refresh(batcher->setup.features, batcher->position->totals[AHEAD].records,
                              scheduler_is_live(batcher->setup.scheduler));
}

static Take take_next(Batcher *batcher, const Run *replayed, size_t most, double deadline)
{
    Take take = scheduler_take(batcher->setup.scheduler, replayed, most, deadline,
                               &batcher->scheduled, &batcher->error);
    if (take == TAKE_EXAMPLES && batcher->setup.evict_after > 0 && !batcher->setup.join)
        advance_eviction_clock(batcher);
    if (take == TAKE_EXAMPLES && batcher->scheduled.taken.count)
        announce_examples(batcher);
    return take;
}

/* Describes the bad record in `rejects`, unless an earlier epoch has. Returns whether data.max_bad
 * allows it. */
static bool count_bad(Batcher *batcher, Bytes *rejects)
{
    const Taken *bad = &batcher->scheduled.taken;
    const Totals *totals = &batcher->position->totals[AHEAD];
    bool is_live = scheduler_is_live(batcher->setup.scheduler);
    bool allowed = bad_records_admit(&batcher->bad_records, totals, is_live, bad, &batcher->error);
    EpochState *epoch_state = &batcher->scheduled.input_state->epoch_states[AHEAD];
    if (++epoch_state->bad > epoch_state->most_bad) {
        epoch_state->most_bad = epoch_state->bad;
        bad_records_describe(rejects, totals, bad);
    }
    position_touch(batcher->position, batcher->scheduled.input_state, NULL);
    return allowed;
}

/* Skips a bad record outside a window. If the record stops a live input, the position after it is
 * still sent, so that a restart does not meet it again. */
static bool skip_bad(Batcher *batcher)
{
    Batch *batch = batcher->batch;
    bool is_live = scheduler_is_live(batcher->setup.scheduler);
    if (!count_bad(batcher, &batch->rejects)) {
        if (is_live || batcher->setup.context->eager)
            publish(batcher);
        return false;
    }
    ARRAY_RESERVE(batch->gaps, batch->gap_capacity, batch->gap_count + 1);
    batch->gaps[batch->gap_count++] = (uint32_t)batch->examples.count;
    if (batch->rejects.size > MOST_REJECT_BYTES && (is_live || !batch->examples.count))
        return publish(batcher);
    return true;
}

static bool check_bad_total(Batcher *batcher)
{
    return bad_records_conclude(&batcher->bad_records, &batcher->position->totals[AHEAD],
                                &batcher->error);
}

static bool has_room_for_tokens(const Batcher *batcher, size_t tokens)
{
    size_t most = batcher->setup.batch_tokens;
    return !most || !batcher->tokens || batcher->tokens + tokens <= most;
}

/* A full batch is sent only once the next item is known, because the batch with the window's last
 * item also moves the cursors past the window. */
static bool emit_window(Batcher *batcher)
{
    ShuffleWindow *window = &batcher->window;
    shuffle_window_arrange(window, batcher->setup.shuffles && !batcher->is_window_live,
                           batcher->batch);
    bool is_full = false;
    for (const Item *item; (item = shuffle_window_peek(window));) {
        bool needs_new_batch = is_full || !has_room_for_tokens(batcher, item->tokens);
        if (needs_new_batch && !publish(batcher))
            return false;
        shuffle_window_emit(window, batcher->batch);
        batcher->tokens += item->tokens;
        is_full = item->ends_batch || is_batch_full(batcher);
    }
    shuffle_window_close(window, batcher->batch);
    cut_position(batcher);
    if (is_full || window->state.ends_batch)
        return publish(batcher);
    return true;
}

static bool replay_run(Batcher *batcher, const Run *run)
{
    for (uint64_t left = run->count; left || run->ended;) {
        Take take = take_next(batcher, run, left, INFINITY);
        if (take == TAKE_END || (take == TAKE_EXAMPLES && !left))
            break;
        if (take == TAKE_EXAMPLES) {
            sampling_append(&batcher->sampling, &batcher->scheduled, &batcher->window.records);
            left -= batcher->scheduled.taken.count;
        } else if (take != TAKE_BAD || !count_bad(batcher, &batcher->window.rejects)) {
            return false;
        }
    }
    return true;
}

/* Reads again the window that a resumed job was in, and emits the rest of it. */
static bool replay_window(Batcher *batcher)
{
    Window *state = &batcher->window.state;
    window_copy(state, &batcher->setup.resumed);
    for (size_t i = 0; i < state->run_count; i++)
        if (!replay_run(batcher, &state->runs[i]))
            return false;
    if (!shuffle_window_verify(&batcher->window, &batcher->error))
        return false;
    return emit_window(batcher);
}

/* A live window holds one batch's records, and is also emitted when its input is idle. */
static bool is_window_complete(const Batcher *batcher, Take take, bool must_stop)
{
    const ShuffleWindow *window = &batcher->window;
    bool is_live = batcher->is_window_live;
    if (is_live && (take == TAKE_IDLE || must_stop || window->rejects.size > MOST_REJECT_BYTES))
        return true;
    if (take == TAKE_BAD)
        return false;
    size_t most = is_live ? batcher->setup.batch_size : batcher->setup.window_size;
    return shuffle_window_is_full(window, most) || batcher->scheduled.ends_epoch;
}

static bool add_to_window(Batcher *batcher, Take take)
{
    ShuffleWindow *window = &batcher->window;
    if (take == TAKE_EXAMPLES)
        sampling_append(&batcher->sampling, &batcher->scheduled, &window->records);
    shuffle_window_record_take(window, &batcher->scheduled, take);
    bool must_stop = take == TAKE_BAD && !count_bad(batcher, &window->rejects);
    if (!is_window_complete(batcher, take, must_stop))
        return !must_stop;

    shuffle_window_seal(window, batcher->config->job.seed,
                        batcher->position->totals[AHEAD].records);
    window->state.ends_epoch = batcher->scheduled.ends_epoch;
    /* Trainers with inputs of their own save between windows, so each window must end a batch. */
    window->state.ends_batch = batcher->scheduled.ends_epoch || batcher->is_window_live ||
                               batcher->setup.context->assigned.size > 1;
    return emit_window(batcher) && !must_stop;
}

static bool add_to_batch(Batcher *batcher, Take take)
{
    if (take == TAKE_BAD)
        return skip_bad(batcher);
    if (take == TAKE_EXAMPLES)
        sampling_append(&batcher->sampling, &batcher->scheduled, &batcher->batch->examples);
    batcher->batch->ends_epoch = batcher->scheduled.ends_epoch;
    if (take == TAKE_IDLE || batcher->scheduled.ends_epoch || is_batch_full(batcher))
        return publish(batcher);
    return true;
}

/* An eager loader sends at once whatever it has, and waits without limit while it has nothing. */
static void set_deadline(Batcher *batcher)
{
    if (batcher->deadline != INFINITY)
        return;
    if (!batcher->setup.context->eager)
        batcher->deadline = clock_seconds() + batcher->config->data.flush_after;
    else if (batcher->batch->examples.count || batcher->batch->gap_count)
        batcher->deadline = clock_seconds();
}

/* How many examples to take next. The first take of a window is for none: it only finds out whether
 * the input is endless. */
static size_t count_wanted(const Batcher *batcher)
{
    if (!batcher->uses_window)
        return batcher->setup.batch_size - batcher->batch->examples.count;
    if (!shuffle_window_is_open(&batcher->window))
        return 0;
    if (batcher->window.codec)
        return 1;
    return batcher->setup.window_size - batcher->window.records.count;
}

/* An endless input is not shuffled. Texts still need a window, in which the codec cuts them. */
static void stop_shuffling_if_endless(Batcher *batcher)
{
    const Scheduled *scheduled = &batcher->scheduled;
    if (!batcher->uses_window || batcher->is_window_live || !scheduled->input_state ||
        !scheduled->input->endless)
        return;
    if (batcher->setup.shuffles)
        log_info("%s is trained as it comes, without shuffling", scheduled->input->name);
    batcher->uses_window = batcher->is_window_live = batcher->window.codec != NULL;
}

static bool add_take(Batcher *batcher, Take take)
{
    bool has_live_records = batcher->is_window_live && shuffle_window_is_open(&batcher->window);
    if (batcher->uses_window && (take != TAKE_IDLE || has_live_records))
        return add_to_window(batcher, take);
    return add_to_batch(batcher, take);
}

static bool cut_batches(Batcher *batcher)
{
    const Batching *setup = &batcher->setup;
    if (setup->resumed.run_count && !replay_window(batcher))
        return false;
    while (!batcher->scheduled.ends_all) {
        refresh_lookups(batcher);
        set_deadline(batcher);
        Take take = take_next(batcher, NULL, count_wanted(batcher), batcher->deadline);
        if (take == TAKE_FAILED && setup->context->eager)
            publish(batcher);
        if (take == TAKE_FAILED || take == TAKE_STOPPED)
            return false;
        stop_shuffling_if_endless(batcher);
        if (!add_take(batcher, take))
            return false;
    }
    const Totals *totals = &batcher->position->totals[AHEAD];
    bool has_no_share = setup->context->assigned.size > 1 && !totals->records && !totals->bad;
    return has_no_share || check_bad_total(batcher);
}

/* Moves into batches the impressions whose labels the join has settled. */
static bool drain_join(Batcher *batcher)
{
    while (join_emit(batcher->setup.join, &batcher->batch->examples)) {
        Examples *examples = &batcher->batch->examples;
        if (batcher->setup.features)
            feature_stage_complete_last(batcher->setup.features, examples);
        const Context *context = &examples->contexts[examples->count - 1];
        sampling_apply_to_last(&batcher->sampling, examples,
                               random_at(context->id, (uint64_t)context->time));
        if (is_batch_full(batcher) && !publish(batcher))
            return false;
    }
    return true;
}

/* The join frees an event only once the trainer has passed it. So if many events give no example,
 * an empty batch is sent. */
static bool join_batches(Batcher *batcher, Watermark *watermark)
{
    const Batching *setup = &batcher->setup;
    const Scheduled *scheduled = &batcher->scheduled;
    JoinMark *mark = join_mark(setup->join);
    for (size_t events = 1; drain_join(batcher); events++) {
        if (scheduled->ends_all)
            return publish(batcher) && check_bad_total(batcher);
        if (batcher->deadline == INFINITY)
            batcher->deadline = clock_seconds() + batcher->config->data.flush_after;
        refresh_lookups(batcher);
        JoinSide asked = watermark_slower_side(mark);
        scheduler_prefer(setup->scheduler, asked == SIDE_CLICKS);
        Take take = take_next(batcher, NULL, 1, batcher->deadline);
        if (take == TAKE_FAILED || take == TAKE_STOPPED)
            return false;
        if (take == TAKE_BAD && !skip_bad(batcher))
            return false;
        if (take == TAKE_EXAMPLES) {
            join_add(setup->join, scheduled->taken.is_click,
                     part_number(scheduled->taken.partition_state->name), scheduled->taken.examples,
                     scheduled->taken.first);
            watermark_note(watermark, scheduled, asked);
        }
        if (take == TAKE_IDLE)
            watermark_update(watermark, scheduled);
        if (scheduled->ends_all)
            mark->time.passed[SIDE_IMPRESSIONS] = mark->time.passed[SIDE_CLICKS] = INT64_MAX;
        bool is_overdue = events % MOST_IDLE_EVENTS == 0 && !batcher->batch->examples.count;
        if ((take == TAKE_IDLE || is_overdue) && !publish(batcher))
            return false;
    }
    return false;
}

static bool fill_ring(Batcher *batcher)
{
    batcher->batch = ring_claim(batcher->setup.ring);
    if (!batcher->batch)
        return false;
    if (!batcher->setup.join)
        return cut_batches(batcher);
    Watermark watermark =
        watermark_start(join_mark(batcher->setup.join), batcher->setup.context, &batcher->outliers);
    bool done = join_batches(batcher, &watermark);
    watermark_free(&watermark);
    return done;
}

void batcher_run(const Batching *batching)
{
    const Config *config = batching->context->decoding->config;
    Batcher *batcher = memory_allocate(1, sizeof *batcher);
    batcher->setup = *batching;
    batcher->config = config;
    batcher->position = batching->context->position;
    batcher->sampling = (Sampling){batching->split, config->data.dev_share, batching->negatives,
                                   config->job.seed, batching->features};
    batcher->bad_records.limit = config->data.max_bad;
    batcher->bad_records.is_quiet = batching->context->decoding->is_quiet;
    batcher->outliers.totals = &batcher->position->totals[AHEAD];
    int64_t lifetime = (int64_t)(batching->evict_after * 1000);
    batcher->eviction_rule = (ClockRule){
        lifetime / EVICTION_TOLERANCE_DIVISOR, lifetime / 2, lifetime,
        (uint32_t)MAXIMUM(EVICTION_LEAD_BATCHES * batching->batch_size, USUAL_MOST_LEAD), false};
    batcher->deadline = INFINITY;
    batcher->uses_window = batching->window_size > 0;
    shuffle_window_init(&batcher->window, batching->context->decoding);

    bool done = fill_ring(batcher);
    if (done)
        preview_end(batching->preview, batching->ring);
    else
        preview_discard(batching->preview);
    ring_finish(batching->ring, done ? NULL : &batcher->error);

    shuffle_window_free(&batcher->window);
    time_outliers_free(&batcher->outliers);
    bytes_free(&batcher->scheduled.taken.place);
    free(batcher);
}
