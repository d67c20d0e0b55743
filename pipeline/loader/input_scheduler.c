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
    Track *track;
    Feed *feed;
    uint64_t rank; /* in this epoch's order */
    uint64_t pass; /* the one that its feed reads */
    bool begun;    /* the standing has been brought into that pass */
    bool seen;     /* it has been read to its end since it was listed */
    uint64_t bad;  /* records that it has rejected */
} Lane;

struct Dealer {
    Feeding *feeding;
    Dealing dealing;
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
static void share_out(const Dealer *dealer, const Inputs *inputs)
{
    Position *position = dealer->feeding->position;
    Share share = dealer->dealing.share;
    pthread_mutex_lock(&position->lock);
    for (size_t i = 0; !dealer->following && i < position->window.run_count; i++) {
        Track *track = position->window.runs[i].track;
        track->is_foreign = !share_has(share, 0);
        track->is_shared_out = true;
    }
    for (size_t i = 0; i < position->track_count; i++) {
        Track *track = position->tracks[i];
        bool is_listed = track->slot != SIZE_MAX;
        uint64_t number = dealer->follow ? cursor_checksum(0, track->name, strlen(track->name)) >> 8
                          : is_listed    ? track->slot
                                         : 0;
        if (!track->is_shared_out)
            track->is_foreign = !share_has(share, number);
        track->is_shared_out = true;
        track->is_shared = is_listed && inputs->items[track->slot].endless;
        track->is_foreign &= !track->is_shared;
    }
    pthread_mutex_unlock(&position->lock);
}

static void make_lanes(Dealer *dealer, const Inputs *inputs)
{
    Track **tracks = roster_match(dealer->feeding->position, inputs);
    free(dealer->lanes);
    free((void *)dealer->queue);
    dealer->lanes = memory_allocate(dealer->lane_count = inputs->count, sizeof(Lane));
    dealer->queue = memory_allocate(inputs->count, sizeof(Lane *));
    dealer->current = NULL;
    for (size_t i = 0; i < inputs->count; i++)
        dealer->lanes[i] = (Lane){.input = &inputs->items[i],
                                  .track = tracks[i],
                                  .seen = dealer->following && !inputs->items[i].stamp};
    free((void *)tracks);
    share_out(dealer, inputs);
}

static bool check_inputs(Dealer *dealer, Error *error)
{
    for (const Lane *lane = dealer->lanes; lane < dealer->lanes + dealer->lane_count; lane++) {
        const Input *input = lane->input;
        const Standing *standing = &lane->track->standings[AHEAD];
        if (input->once && dealer->epochs > 1)
            return error_usage(error, "%s can be read only once, so train.epochs must be 1",
                               input->name);
        if (dealer->feeding->sides && (dealer->follow || input->endless) &&
            !input_has_both_sides(input))
            return error_usage(error,
                               "%s never ends, and a live join needs both its sides to be topics",
                               input->name);
        if (dealer->feeding->sides && dealer->dealing.share.size > 1 && !input->endless)
            return error_usage(error, "trainers cannot divide %s for a join; set data.shard = rows",
                               input->name);
        if (input->endless && dealer->follow)
            return error_usage(error, "%s never ends, so data.follow would never get a turn",
                               input->name);
        if ((input->once || input->endless) && dealer->dealing.training &&
            dealer->config->data.dev_share > 0)
            return error_usage(error, "%s cannot be read again for data.dev_share; set data.dev",
                               input->name);
        if (lane->track->is_foreign)
            continue;
        uint64_t done = MINIMUM(standing->passes - standing->open, dealer->epochs);
        dealer->total_size +=
            input->stamp && !dealer->follow && (input->size || input->may_be_empty)
                ? (double)input->size * (double)dealer->epochs
                : NAN;
        dealer->done_size += (double)input->size * (double)done;
    }
    return true;
}

Dealer *dealer_create(Feeding *feeding, const Dealing *dealing, Error *error)
{
    const Config *config = feeding->decoding->config;
    Dealer *dealer = memory_allocate(1, sizeof *dealer);
    *dealer = (Dealer){.feeding = feeding,
                       .dealing = *dealing,
                       .config = config,
                       .epochs = dealing->training ? config->train.epochs : 1,
                       .interleave = dealing->training ? config->data.interleave : 1,
                       .shuffle = dealing->training && config->train.shuffle,
                       .follow = dealing->training && config->data.follow};
    if (dealing->expand(dealing->names, config, dealing->training, &dealer->first, error)) {
        Position *position = feeding->position;
        if (!position->names.count && !dealer->follow)
            position->split_size = dealing->split_size;
        if (position->split_size)
            inputs_divide(&dealer->first, config, position->split_size);
        make_lanes(dealer, &dealer->first);
        /* The first trainer carries on the job's totals, and its window. */
        if (dealing->share.rank) {
            position->totals[AHEAD] = position->totals[TRAINED] = (Totals){0};
            position->window.run_count = position->window.emitted = 0;
        }
        if (check_inputs(dealer, error) &&
            roster_check_restart(feeding->position, &dealer->first, dealing->names,
                                 dealing->may_continue, error))
            return dealer;
    }
    dealer_destroy(dealer);
    return NULL;
}

void dealer_destroy(Dealer *dealer)
{
    if (!dealer)
        return;
    for (size_t i = 0; i < dealer->lane_count; i++)
        feed_close(dealer->lanes[i].feed);
    inputs_free(&dealer->first);
    inputs_free(&dealer->later);
    free(dealer->lanes);
    free((void *)dealer->queue);
    free(dealer);
}

/* An input that has had all its passes is still looked at in the last epoch if it may have
 * grown. */
static bool is_due(const Dealer *dealer, const Lane *lane)
{
    const Standing *standing = &lane->track->standings[AHEAD];
    if (lane->track->is_foreign)
        return false;
    if (lane->input->endless || dealer->epoch == dealer->epochs)
        return lane->input->endless && dealer->epoch == dealer->epochs && !lane->seen;
    if (standing->passes - standing->open <= dealer->epoch)
        return true;
    return dealer->epoch + 1 == dealer->epochs && !lane->seen &&
           (standing->open || !lane->input->stamp || lane->input->stamp != standing->stamp);
}

static int compare_ranks(const void *one, const void *other)
{
    uint64_t a = (*(Lane *const *)one)->rank, b = (*(Lane *const *)other)->rank;
    return (a > b) - (a < b);
}

static void plan_epoch(Dealer *dealer)
{
    uint64_t seed = random_at(random_at(dealer->config->job.seed, 'f'), dealer->epoch);
    dealer->head = dealer->queued = 0;
    for (size_t i = 0; i < dealer->lane_count; i++) {
        dealer->lanes[i].rank = dealer->shuffle && !dealer->following ? random_at(seed, i) : i;
        if (is_due(dealer, &dealer->lanes[i]))
            dealer->queue[dealer->queued++] = &dealer->lanes[i];
    }
    qsort((void *)dealer->queue, dealer->queued, sizeof(Lane *), compare_ranks);
    dealer->planned = true;
}

static bool open_lane(Dealer *dealer, Lane *lane, uint64_t pass, Error *error)
{
    if (lane->feed)
        return true;
    lane->pass = pass;
    lane->begun = false;
    lane->bad = 0;
    lane->feed = feed_open(dealer->feeding, lane->input, lane->track,
                           pass > lane->track->standings[AHEAD].passes, error);
    return lane->feed;
}

static void begin_pass(Dealer *dealer, Lane *lane)
{
    Track *track = lane->track;
    Standing *standing = &track->standings[AHEAD];
    if (lane->pass > standing->passes) {
        standing->taken = 0;
        for (size_t i = 0; i < track->mark_count; i++) {
            track->marks[i]->cursors[AHEAD] = (Cursor){0};
            position_touch(dealer->feeding->position, NULL, track->marks[i]);
        }
    }
    *standing = (Standing){lane->pass, standing->taken, lane->input->stamp, true, false};
    position_touch(dealer->feeding->position, track, NULL);
    lane->begun = true;
}

static Take end_pass(Dealer *dealer, Lane *lane, Error *error)
{
    Standing *standing = &lane->track->standings[AHEAD];
    if (!standing->taken && !lane->bad && !lane->input->may_be_empty)
        return error_set(error, "%s holds no records", lane->input->name), TAKE_FAILED;
    standing->open = false;
    position_touch(dealer->feeding->position, lane->track, NULL);
    feed_close(lane->feed);
    lane->feed = NULL;
    lane->seen = true;
    dealer->done_size += (double)lane->input->size;
    dealer->current = NULL;
    for (size_t i = dealer->head; dealer->planned && i < dealer->queued; i++)
        if (dealer->queue[i] == lane) {
            for (; i > dealer->head; i--)
                dealer->queue[i] = dealer->queue[i - 1];
            dealer->head++;
            break;
        }
    return TAKE_END;
}

static Take take_from(Dealer *dealer, Lane *lane, size_t most, double deadline, Dealt *dealt,
                      Error *error)
{
    Position *position = dealer->feeding->position;
    Standing *standing = &lane->track->standings[AHEAD];
    if (!lane->begun)
        begin_pass(dealer, lane);
    dealer->current = lane;
    dealt->input = lane->input;
    dealt->track = lane->track;
    dealt->ordinal = standing->taken;
    bool may_idle = lane->input->endless || dealer->feeding->eager;
    Take take = feed_take(lane->feed, most, may_idle ? deadline : INFINITY, &dealt->taken, error);
    if (take == TAKE_EXAMPLES && dealt->taken.count) {
        standing->taken += dealt->taken.count;
        position->totals[AHEAD].records += dealt->taken.count;
        position->totals[AHEAD].last = lane->track;
        if (!lane->track->moved)
            position_touch(position, lane->track, NULL);
    }
    lane->bad += take == TAKE_BAD;
    position->totals[AHEAD].bad += take == TAKE_BAD;
    return take == TAKE_END ? end_pass(dealer, lane, error) : take;
}

/* The lane that is in the middle of its turn, or else the next after the one that dealt last. */
static Lane *choose_lane(const Dealer *dealer, size_t active)
{
    const Track *last = dealer->feeding->position->totals[AHEAD].last;
    Lane *const *lanes = dealer->queue + dealer->head;
    if (active == 1 || !last || last->slot == SIZE_MAX ||
        last->standings[AHEAD].passes <= MINIMUM(dealer->epoch, dealer->epochs - 1))
        return lanes[0];
    uint64_t rank = dealer->lanes[last->slot].rank;
    for (size_t i = 0; i < active; i++)
        if (lanes[i]->rank > rank ||
            (lanes[i]->track == last && last->standings[AHEAD].taken % RUN_LENGTH))
            return lanes[i];
    return lanes[0];
}

static bool open_for_epoch(Dealer *dealer, Lane *lane, Error *error)
{
    const Standing *standing = &lane->track->standings[AHEAD];
    bool fresh = !standing->open && standing->passes <= MINIMUM(dealer->epoch, dealer->epochs - 1);
    return lane->feed || open_lane(dealer, lane, standing->passes + fresh, error);
}

/* The inputs of clicks are listed after the others, and so lie at the end of the queue. */
static Lane *first_of_clicks(const Dealer *dealer)
{
    size_t first = dealer->head, end = dealer->queued;
    while (first < end) {
        const Input *middle = dealer->queue[(first + end) / 2]->input;
        if (middle->click_parts.count && !middle->has_impressions)
            end = (first + end) / 2;
        else
            first = (first + end) / 2 + 1;
    }
    return dealer->queue[first < dealer->queued ? first : dealer->head];
}

void dealer_prefer(Dealer *dealer, bool clicks)
{
    dealer->wants_clicks = clicks;
}

static Take deal(Dealer *dealer, size_t most, double deadline, Dealt *dealt, Error *error)
{
    size_t waiting = dealer->queued - dealer->head, active = MINIMUM(waiting, dealer->interleave);
    for (size_t i = 0; i < MINIMUM(waiting, active + OPENED_AHEAD); i++)
        if (!open_for_epoch(dealer, dealer->queue[dealer->head + i], error))
            return TAKE_FAILED;
    Lane *lane = dealer->wants_clicks ? first_of_clicks(dealer) : choose_lane(dealer, active);
    if (!open_for_epoch(dealer, lane, error))
        return TAKE_FAILED;
    if (!lane->begun)
        begin_pass(dealer, lane);
    if (active > 1)
        most = MINIMUM(most, RUN_LENGTH - lane->track->standings[AHEAD].taken % RUN_LENGTH);
    Take take = take_from(dealer, lane, most, deadline, dealt, error);
    dealt->ends_epoch = take == TAKE_END && dealer->head == dealer->queued;
    return take;
}

/* A long listing is repeated less often, so that it never takes more than a tenth of a core. */
static Take list_again(Dealer *dealer, double deadline, Error *error)
{
    Feeding *feeding = dealer->feeding;
    crew_lock(feeding->crew);
    while (!feeding->stopping && crew_wait(feeding->crew, &feeding->batcher, NULL,
                                           MINIMUM(deadline, dealer->next_listing)))
        ;
    bool stopping = feeding->stopping;
    crew_unlock(feeding->crew);
    if (stopping || deadline < dealer->next_listing)
        return stopping ? TAKE_STOPPED : TAKE_IDLE;

    double start = clock_seconds();
    inputs_free(&dealer->later);
    dealer->lane_count = 0;
    if (!dealer->dealing.expand(dealer->dealing.names, dealer->config, true, &dealer->later, error))
        return TAKE_FAILED;
    if (feeding->position->split_size)
        inputs_divide(&dealer->later, dealer->config, feeding->position->split_size);
    dealer->following = true;
    make_lanes(dealer, &dealer->later);
    dealer->next_listing = clock_seconds() + MAXIMUM(FOLLOW_PAUSE, 9 * (clock_seconds() - start));
    dealer->epoch = 0;
    dealer->planned = false;
    return TAKE_END;
}

Take dealer_take(Dealer *dealer, const Run *replayed, size_t most, double deadline, Dealt *dealt,
                 Error *error)
{
    dealt->ends_epoch = dealt->ends_all = false;
    dealt->track = NULL;
    if (replayed) {
        Lane *lane = &dealer->lanes[replayed->track->slot];
        return open_lane(dealer, lane, replayed->pass, error)
                   ? take_from(dealer, lane, most, INFINITY, dealt, error)
                   : TAKE_FAILED;
    }
    while (!dealer->planned || dealer->head == dealer->queued) {
        if (dealer->planned && dealer->epoch == dealer->epochs) {
            dealt->ends_epoch = dealt->ends_all = !dealer->follow;
            return dealer->follow ? list_again(dealer, deadline, error) : TAKE_END;
        }
        dealer->epoch += dealer->planned;
        plan_epoch(dealer);
    }
    return deal(dealer, most, deadline, dealt, error);
}

bool dealer_is_live(const Dealer *dealer)
{
    return dealer->follow || (dealer->current && dealer->current->input->endless);
}

uint64_t dealer_epoch(const Dealer *dealer)
{
    return MINIMUM(dealer->current ? dealer->current->pass : dealer->epoch + 1, dealer->epochs);
}

double dealer_progress(const Dealer *dealer)
{
    double done = dealer->done_size;
    for (size_t i = dealer->head; i < MINIMUM(dealer->queued, dealer->head + dealer->interleave);
         i++)
        if (dealer->queue[i]->feed)
            done += (double)MINIMUM(feed_progress(dealer->queue[i]->feed),
                                    dealer->queue[i]->input->size);
    return done > dealer->total_size ? 1 : done / dealer->total_size;
}

const Inputs *dealer_inputs(const Dealer *dealer)
{
    return &dealer->first;
}
