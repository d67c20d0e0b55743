#include "pipeline/loader/input_scheduler.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "pipeline/loader/resume_inputs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Interleaved inputs take turns of this many examples. This many more are opened in advance. */
enum { RUN_LENGTH = 256, OPENED_AHEAD = 2 };

static const double FOLLOW_PAUSE = 0.25;

typedef struct Lane {
    const Input *input;
    InputState *track;
    InputStream *stream;
    uint64_t rank; /* in this epoch's order */
    uint64_t pass; /* the one that its feed reads */
    bool begun;    /* the standing has been brought into that pass */
    bool seen;     /* it has been read to its end since it was listed */
    uint64_t bad;  /* records that it has rejected */
} Lane;

struct InputScheduler {
    LoaderContext *shared;
    ScheduleOptions schedule;
    const Config *config;
    Inputs first, later; /* a followed folder is listed again and again */
    Lane *lanes;
    size_t lane_count;
    uint64_t epochs, interleave;
    bool shuffle, follow;

    uint64_t epoch; /* from 0. The one after the last holds the endless inputs */
    Lane **queue;   /* this epoch's unfinished lanes, in order, from `head` */
    size_t head, queued;
    bool planned, following;
    double next_listing;
    double total_size, done_size; /* over all epochs */
    Lane *current;
    bool wants_clicks;
};

/* Trainers list a followed folder at different moments, so there a file's name picks its reader,
 * and not its place. The first trainer answers for the inputs that are no longer listed, and for
 * those of a shuffle window that is partly trained. */
static void share_out(const InputScheduler *scheduler, const Inputs *inputs)
{
    Position *position = scheduler->shared->position;
    Partition share = scheduler->schedule.share;
    pthread_mutex_lock(&position->lock);
    for (size_t i = 0; !scheduler->following && i < position->window.run_count; i++) {
        InputState *track = position->window.runs[i].track;
        track->is_foreign = !partition_has(share, 0);
        track->is_shared_out = true;
    }
    for (size_t i = 0; i < position->input_count; i++) {
        InputState *track = position->input_states[i];
        bool is_listed = track->slot != SIZE_MAX;
        uint64_t number = scheduler->follow
                              ? cursor_checksum(0, track->name, strlen(track->name)) >> 8
                          : is_listed ? track->slot
                                      : 0;
        if (!track->is_shared_out)
            track->is_foreign = !partition_has(share, number);
        track->is_shared_out = true;
        track->is_shared = is_listed && inputs->items[track->slot].endless;
        track->is_foreign &= !track->is_shared;
    }
    pthread_mutex_unlock(&position->lock);
}

static void make_lanes(InputScheduler *scheduler, const Inputs *inputs)
{
    InputState **input_states = resume_inputs_match(scheduler->shared->position, inputs);
    free(scheduler->lanes);
    free((void *)scheduler->queue);
    scheduler->lanes = memory_allocate(scheduler->lane_count = inputs->count, sizeof(Lane));
    scheduler->queue = memory_allocate(inputs->count, sizeof(Lane *));
    scheduler->current = NULL;
    for (size_t i = 0; i < inputs->count; i++)
        scheduler->lanes[i] = (Lane){.input = &inputs->items[i],
                                     .track = input_states[i],
                                     .seen = scheduler->following && !inputs->items[i].stamp};
    free((void *)input_states);
    share_out(scheduler, inputs);
}

static bool check_inputs(InputScheduler *scheduler, Error *error)
{
    for (const Lane *lane = scheduler->lanes; lane < scheduler->lanes + scheduler->lane_count;
         lane++) {
        const Input *input = lane->input;
        const EpochState *epoch_state = &lane->track->epoch_states[AHEAD];
        if (input->once && scheduler->epochs > 1)
            return error_usage(error, "%s can be read only once, so train.epochs must be 1",
                               input->name);
        if (scheduler->shared->sides && (scheduler->follow || input->endless) &&
            !input_has_both_sides(input))
            return error_usage(error,
                               "%s never ends, and a live join needs both its sides to be topics",
                               input->name);
        if (scheduler->shared->sides && scheduler->schedule.share.size > 1 && !input->endless)
            return error_usage(error, "trainers cannot divide %s for a join; set data.shard = rows",
                               input->name);
        if (input->endless && scheduler->follow)
            return error_usage(error, "%s never ends, so data.follow would never get a turn",
                               input->name);
        if ((input->once || input->endless) && scheduler->schedule.training &&
            scheduler->config->data.dev_share > 0)
            return error_usage(error, "%s cannot be read again for data.dev_share; set data.dev",
                               input->name);
        if (lane->track->is_foreign)
            continue;
        uint64_t done = MINIMUM(epoch_state->passes - epoch_state->open, scheduler->epochs);
        scheduler->total_size +=
            input->stamp && !scheduler->follow && (input->size || input->may_be_empty)
                ? (double)input->size * (double)scheduler->epochs
                : NAN;
        scheduler->done_size += (double)input->size * (double)done;
    }
    return true;
}

InputScheduler *scheduler_create(LoaderContext *shared, const ScheduleOptions *schedule,
                                 Error *error)
{
    const Config *config = shared->decoding->config;
    InputScheduler *scheduler = memory_allocate(1, sizeof *scheduler);
    *scheduler = (InputScheduler){.shared = shared,
                                  .schedule = *schedule,
                                  .config = config,
                                  .epochs = schedule->training ? config->train.epochs : 1,
                                  .interleave = schedule->training ? config->data.interleave : 1,
                                  .shuffle = schedule->training && config->train.shuffle,
                                  .follow = schedule->training && config->data.follow};
    if (schedule->expand(schedule->names, config, schedule->training, &scheduler->first, error)) {
        Position *position = shared->position;
        if (!position->names.count && !scheduler->follow)
            position->split_size = schedule->split_size;
        if (position->split_size)
            inputs_divide(&scheduler->first, config, position->split_size);
        make_lanes(scheduler, &scheduler->first);
        /* The first trainer carries on the job's totals, and its window. */
        if (schedule->share.rank) {
            position->totals[AHEAD] = position->totals[TRAINED] = (Totals){0};
            position->window.run_count = position->window.emitted = 0;
        }
        if (check_inputs(scheduler, error) &&
            resume_inputs_check_restart(shared->position, &scheduler->first, schedule->names,
                                        schedule->may_continue, error))
            return scheduler;
    }
    scheduler_destroy(scheduler);
    return NULL;
}

void scheduler_destroy(InputScheduler *scheduler)
{
    if (!scheduler)
        return;
    for (size_t i = 0; i < scheduler->lane_count; i++)
        input_stream_close(scheduler->lanes[i].stream);
    inputs_free(&scheduler->first);
    inputs_free(&scheduler->later);
    free(scheduler->lanes);
    free((void *)scheduler->queue);
    free(scheduler);
}

/* An input that has had all its passes is still looked at in the last epoch if it may have
 * grown. */
static bool is_due(const InputScheduler *scheduler, const Lane *lane)
{
    const EpochState *epoch_state = &lane->track->epoch_states[AHEAD];
    if (lane->track->is_foreign)
        return false;
    if (lane->input->endless || scheduler->epoch == scheduler->epochs)
        return lane->input->endless && scheduler->epoch == scheduler->epochs && !lane->seen;
    if (epoch_state->passes - epoch_state->open <= scheduler->epoch)
        return true;
    return scheduler->epoch + 1 == scheduler->epochs && !lane->seen &&
           (epoch_state->open || !lane->input->stamp || lane->input->stamp != epoch_state->stamp);
}

static int compare_ranks(const void *one, const void *other)
{
    uint64_t a = (*(Lane *const *)one)->rank, b = (*(Lane *const *)other)->rank;
    return (a > b) - (a < b);
}

static void plan_epoch(InputScheduler *scheduler)
{
    uint64_t seed = random_at(random_at(scheduler->config->job.seed, 'f'), scheduler->epoch);
    scheduler->head = scheduler->queued = 0;
    for (size_t i = 0; i < scheduler->lane_count; i++) {
        scheduler->lanes[i].rank =
            scheduler->shuffle && !scheduler->following ? random_at(seed, i) : i;
        if (is_due(scheduler, &scheduler->lanes[i]))
            scheduler->queue[scheduler->queued++] = &scheduler->lanes[i];
    }
    qsort((void *)scheduler->queue, scheduler->queued, sizeof(Lane *), compare_ranks);
    scheduler->planned = true;
}

static bool open_lane(InputScheduler *scheduler, Lane *lane, uint64_t pass, Error *error)
{
    if (lane->stream)
        return true;
    lane->pass = pass;
    lane->begun = false;
    lane->bad = 0;
    lane->stream = input_stream_open(scheduler->shared, lane->input, lane->track,
                                     pass > lane->track->epoch_states[AHEAD].passes, error);
    return lane->stream;
}

static void begin_pass(InputScheduler *scheduler, Lane *lane)
{
    InputState *track = lane->track;
    EpochState *epoch_state = &track->epoch_states[AHEAD];
    if (lane->pass > epoch_state->passes) {
        epoch_state->taken = 0;
        for (size_t i = 0; i < track->mark_count; i++) {
            track->marks[i]->cursors[AHEAD] = (Cursor){0};
            position_touch(scheduler->shared->position, NULL, track->marks[i]);
        }
    }
    *epoch_state = (EpochState){lane->pass, epoch_state->taken, lane->input->stamp, true, false};
    position_touch(scheduler->shared->position, track, NULL);
    lane->begun = true;
}

static Take end_pass(InputScheduler *scheduler, Lane *lane, Error *error)
{
    EpochState *epoch_state = &lane->track->epoch_states[AHEAD];
    if (!epoch_state->taken && !lane->bad && !lane->input->may_be_empty)
        return error_set(error, "%s holds no records", lane->input->name), TAKE_FAILED;
    epoch_state->open = false;
    position_touch(scheduler->shared->position, lane->track, NULL);
    input_stream_close(lane->stream);
    lane->stream = NULL;
    lane->seen = true;
    scheduler->done_size += (double)lane->input->size;
    scheduler->current = NULL;
    for (size_t i = scheduler->head; scheduler->planned && i < scheduler->queued; i++)
        if (scheduler->queue[i] == lane) {
            for (; i > scheduler->head; i--)
                scheduler->queue[i] = scheduler->queue[i - 1];
            scheduler->head++;
            break;
        }
    return TAKE_END;
}

static Take take_from(InputScheduler *scheduler, Lane *lane, size_t most, double deadline,
                      Scheduled *scheduled, Error *error)
{
    Position *position = scheduler->shared->position;
    EpochState *epoch_state = &lane->track->epoch_states[AHEAD];
    if (!lane->begun)
        begin_pass(scheduler, lane);
    scheduler->current = lane;
    scheduled->input = lane->input;
    scheduled->track = lane->track;
    scheduled->ordinal = epoch_state->taken;
    bool may_idle = lane->input->endless || scheduler->shared->eager;
    Take take = input_stream_take(lane->stream, most, may_idle ? deadline : INFINITY,
                                  &scheduled->taken, error);
    if (take == TAKE_EXAMPLES && scheduled->taken.count) {
        epoch_state->taken += scheduled->taken.count;
        position->totals[AHEAD].records += scheduled->taken.count;
        position->totals[AHEAD].last = lane->track;
        if (!lane->track->moved)
            position_touch(position, lane->track, NULL);
    }
    lane->bad += take == TAKE_BAD;
    position->totals[AHEAD].bad += take == TAKE_BAD;
    return take == TAKE_END ? end_pass(scheduler, lane, error) : take;
}

/* The lane that is in the middle of its turn, or else the next after the one that dealt last. */
static Lane *choose_lane(const InputScheduler *scheduler, size_t active)
{
    const InputState *last = scheduler->shared->position->totals[AHEAD].last;
    Lane *const *lanes = scheduler->queue + scheduler->head;
    if (active == 1 || !last || last->slot == SIZE_MAX ||
        last->epoch_states[AHEAD].passes <= MINIMUM(scheduler->epoch, scheduler->epochs - 1))
        return lanes[0];
    uint64_t rank = scheduler->lanes[last->slot].rank;
    for (size_t i = 0; i < active; i++)
        if (lanes[i]->rank > rank ||
            (lanes[i]->track == last && last->epoch_states[AHEAD].taken % RUN_LENGTH))
            return lanes[i];
    return lanes[0];
}

static bool open_for_epoch(InputScheduler *scheduler, Lane *lane, Error *error)
{
    const EpochState *epoch_state = &lane->track->epoch_states[AHEAD];
    bool fresh = !epoch_state->open &&
                 epoch_state->passes <= MINIMUM(scheduler->epoch, scheduler->epochs - 1);
    return lane->stream || open_lane(scheduler, lane, epoch_state->passes + fresh, error);
}

/* The inputs of clicks are listed after the others, and so lie at the end of the queue. */
static Lane *first_of_clicks(const InputScheduler *scheduler)
{
    size_t first = scheduler->head, end = scheduler->queued;
    while (first < end) {
        const Input *middle = scheduler->queue[(first + end) / 2]->input;
        if (middle->click_parts.count && !middle->has_impressions)
            end = (first + end) / 2;
        else
            first = (first + end) / 2 + 1;
    }
    return scheduler->queue[first < scheduler->queued ? first : scheduler->head];
}

void scheduler_prefer(InputScheduler *scheduler, bool clicks)
{
    scheduler->wants_clicks = clicks;
}

static Take deal(InputScheduler *scheduler, size_t most, double deadline, Scheduled *scheduled,
                 Error *error)
{
    size_t waiting = scheduler->queued - scheduler->head,
           active = MINIMUM(waiting, scheduler->interleave);
    for (size_t i = 0; i < MINIMUM(waiting, active + OPENED_AHEAD); i++)
        if (!open_for_epoch(scheduler, scheduler->queue[scheduler->head + i], error))
            return TAKE_FAILED;
    Lane *lane =
        scheduler->wants_clicks ? first_of_clicks(scheduler) : choose_lane(scheduler, active);
    if (!open_for_epoch(scheduler, lane, error))
        return TAKE_FAILED;
    if (!lane->begun)
        begin_pass(scheduler, lane);
    if (active > 1)
        most = MINIMUM(most, RUN_LENGTH - lane->track->epoch_states[AHEAD].taken % RUN_LENGTH);
    Take take = take_from(scheduler, lane, most, deadline, scheduled, error);
    scheduled->ends_epoch = take == TAKE_END && scheduler->head == scheduler->queued;
    return take;
}

/* A long listing is repeated less often, so that it never takes more than a tenth of a core. */
static Take list_again(InputScheduler *scheduler, double deadline, Error *error)
{
    LoaderContext *shared = scheduler->shared;
    workers_lock(shared->workers);
    while (!shared->stopping && workers_wait(shared->workers, &shared->batcher, NULL,
                                             MINIMUM(deadline, scheduler->next_listing)))
        ;
    bool stopping = shared->stopping;
    workers_unlock(shared->workers);
    if (stopping || deadline < scheduler->next_listing)
        return stopping ? TAKE_STOPPED : TAKE_IDLE;

    double start = clock_seconds();
    inputs_free(&scheduler->later);
    scheduler->lane_count = 0;
    if (!scheduler->schedule.expand(scheduler->schedule.names, scheduler->config, true,
                                    &scheduler->later, error))
        return TAKE_FAILED;
    if (shared->position->split_size)
        inputs_divide(&scheduler->later, scheduler->config, shared->position->split_size);
    scheduler->following = true;
    make_lanes(scheduler, &scheduler->later);
    scheduler->next_listing =
        clock_seconds() + MAXIMUM(FOLLOW_PAUSE, 9 * (clock_seconds() - start));
    scheduler->epoch = 0;
    scheduler->planned = false;
    return TAKE_END;
}

Take scheduler_take(InputScheduler *scheduler, const Run *replayed, size_t most, double deadline,
                    Scheduled *scheduled, Error *error)
{
    scheduled->ends_epoch = scheduled->ends_all = false;
    scheduled->track = NULL;
    if (replayed) {
        Lane *lane = &scheduler->lanes[replayed->track->slot];
        return open_lane(scheduler, lane, replayed->pass, error)
                   ? take_from(scheduler, lane, most, INFINITY, scheduled, error)
                   : TAKE_FAILED;
    }
    while (!scheduler->planned || scheduler->head == scheduler->queued) {
        if (scheduler->planned && scheduler->epoch == scheduler->epochs) {
            scheduled->ends_epoch = scheduled->ends_all = !scheduler->follow;
            return scheduler->follow ? list_again(scheduler, deadline, error) : TAKE_END;
        }
        scheduler->epoch += scheduler->planned;
        plan_epoch(scheduler);
    }
    return deal(scheduler, most, deadline, scheduled, error);
}

bool scheduler_is_live(const InputScheduler *scheduler)
{
    return scheduler->follow || (scheduler->current && scheduler->current->input->endless);
}

uint64_t scheduler_epoch(const InputScheduler *scheduler)
{
    return MINIMUM(scheduler->current ? scheduler->current->pass : scheduler->epoch + 1,
                   scheduler->epochs);
}

double scheduler_progress(const InputScheduler *scheduler)
{
    double done = scheduler->done_size;
    for (size_t i = scheduler->head;
         i < MINIMUM(scheduler->queued, scheduler->head + scheduler->interleave); i++)
        if (scheduler->queue[i]->stream)
            done += (double)MINIMUM(input_stream_progress(scheduler->queue[i]->stream),
                                    scheduler->queue[i]->input->size);
    return done > scheduler->total_size ? 1 : done / scheduler->total_size;
}

const Inputs *scheduler_inputs(const InputScheduler *scheduler)
{
    return &scheduler->first;
}
