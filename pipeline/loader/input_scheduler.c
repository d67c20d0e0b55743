#include "pipeline/loader/input_scheduler.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "pipeline/base/timestamp.h"
#include "pipeline/loader/match_inputs.h"
#include "pipeline/loader/resume_inputs.h"
#include "pipeline/loader/rotation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Interleaved inputs alternate every RUN_LENGTH examples. OPENED_AHEAD inputs are opened early. */
enum { RUN_LENGTH = 256, OPENED_AHEAD = 2 };

static const double FOLLOW_PAUSE = 0.25;

typedef struct ListedInput {
    const Input *input;
    InputState *input_state;
    InputStream *stream;
    uint64_t sort_key; /* in this epoch's order */
    uint64_t pass;     /* the pass that its stream reads */
    bool begun;        /* the EpochState has been advanced to that pass */
    bool seen;         /* it has been read to its end since it was listed */
    uint64_t bad;      /* records that it has rejected */
} ListedInput;

struct InputScheduler {
    LoaderContext *context;
    ScheduleOptions schedule;
    const Config *config;
    Inputs first, later; /* a followed folder is listed again and again */
    ListedInput *entries;
    size_t entry_count;
    uint64_t epochs, interleave;
    bool shuffle, follow;

    uint64_t epoch;      /* from 0. The one after the last holds the endless inputs */
    ListedInput **queue; /* this epoch's unfinished inputs, in order, from `head` */
    size_t head, queued;
    bool planned, following;
    double next_listing;
    double total_size, done_size; /* over all epochs */
    ListedInput *current;
    bool wants_clicks;
};

/* Assigns each input to a trainer. Trainers list a followed folder at different moments, so there
 * a file is assigned by its name and not by its index. A log keeps its trainer when it is rotated.
 * The first trainer gets the inputs that are no longer listed, and those of a shuffle window that
 * is partly trained. */
static void assign_to_trainers(const InputScheduler *scheduler, const Inputs *inputs)
{
    Position *position = scheduler->context->position;
    Partition assigned = scheduler->schedule.assigned;
    pthread_mutex_lock(&position->lock);
    for (size_t i = 0; !scheduler->following && i < position->window.run_count; i++) {
        InputState *input_state = position->window.runs[i].input_state;
        input_state->is_foreign = !partition_has(assigned, 0);
        input_state->is_shared_out = true;
    }
    for (size_t i = 0; i < position->input_count; i++) {
        InputState *input_state = position->input_states[i];
        bool is_listed = input_state->slot != SIZE_MAX;
        uint64_t number = is_listed ? input_state->slot : 0;
        if (scheduler->follow)
            number =
                cursor_checksum(0, input_state->name, rotation_stem_size(input_state->name)) >> 8;
        if (!input_state->is_shared_out)
            input_state->is_foreign = !partition_has(assigned, number);
        input_state->is_shared_out = true;
        input_state->is_shared = is_listed && inputs->items[input_state->slot].endless;
        input_state->is_foreign &= !input_state->is_shared;
    }
    pthread_mutex_unlock(&position->lock);
}

static void make_entries(InputScheduler *scheduler, Inputs *inputs)
{
    InputState **states =
        match_inputs(scheduler->context->position, inputs, scheduler->config, scheduler->follow);
    free(scheduler->entries);
    free((void *)scheduler->queue);
    scheduler->entries =
        memory_allocate(scheduler->entry_count = inputs->count, sizeof(ListedInput));
    scheduler->queue = memory_allocate(inputs->count, sizeof(ListedInput *));
    scheduler->current = NULL;
    for (size_t i = 0; i < inputs->count; i++)
        scheduler->entries[i] =
            (ListedInput){.input = &inputs->items[i],
                          .input_state = states[i],
                          .seen = scheduler->following && !inputs->items[i].stamp};
    free((void *)states);
    assign_to_trainers(scheduler, inputs);
}

static bool check_inputs(InputScheduler *scheduler, Error *error)
{
    for (const ListedInput *entry = scheduler->entries;
         entry < scheduler->entries + scheduler->entry_count; entry++) {
        const Input *input = entry->input;
        const EpochState *epoch_state = &entry->input_state->epoch_states[AHEAD];
        if (input->once && scheduler->epochs > 1)
            return error_usage(error, "%s can be read only once, so train.epochs must be 1",
                               input->name);
        if (scheduler->context->join_schemas && (scheduler->follow || input->endless) &&
            !input_has_both_sides(input))
            return error_usage(error,
                               "%s never ends, and a live join needs both its sides to be topics",
                               input->name);
        if (scheduler->context->join_schemas && scheduler->schedule.assigned.size > 1 &&
            !input->endless)
            return error_usage(error, "trainers cannot divide %s for a join; set data.shard = rows",
                               input->name);
        if (input->endless && scheduler->follow)
            return error_usage(error, "%s never ends, so data.follow would never get a turn",
                               input->name);
        if ((input->once || input->endless) && scheduler->schedule.training &&
            scheduler->config->data.dev_share > 0)
            return error_usage(error, "%s cannot be read again for data.dev_share; set data.dev",
                               input->name);
        if (entry->input_state->is_foreign)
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

InputScheduler *scheduler_create(LoaderContext *context, const ScheduleOptions *schedule,
                                 Error *error)
{
    const Config *config = context->decoding->config;
    InputScheduler *scheduler = memory_allocate(1, sizeof *scheduler);
    *scheduler = (InputScheduler){.context = context,
                                  .schedule = *schedule,
                                  .config = config,
                                  .epochs = schedule->training ? config->train.epochs : 1,
                                  .interleave = schedule->training ? config->data.interleave : 1,
                                  .shuffle = schedule->training && config->train.shuffle &&
                                             !schedule->keeps_order,
                                  .follow = schedule->training && config->data.follow};
    if (schedule->expand(schedule->names, config, schedule->training, &scheduler->first, error)) {
        Position *position = context->position;
        if (!position->names.count && !scheduler->follow)
            position->split_size = schedule->split_size;
        if (position->split_size &&
            !inputs_divide(&scheduler->first, config, position->split_size, error)) {
            scheduler_destroy(scheduler);
            return NULL;
        }
        if (scheduler->follow && !position->followed_since)
            position->followed_since = timestamp_now();
        make_entries(scheduler, &scheduler->first);
        if (schedule->assigned.rank)
            position_become_follower(position, schedule->assigned.rank);
        if (check_inputs(scheduler, error) &&
            resume_inputs_check_restart(context->position, &scheduler->first, schedule->names,
                                        schedule->may_continue, error)) {
            match_forget_missing(position, &scheduler->first, true);
            return scheduler;
        }
    }
    scheduler_destroy(scheduler);
    return NULL;
}

void scheduler_destroy(InputScheduler *scheduler)
{
    if (!scheduler)
        return;
    for (size_t i = 0; i < scheduler->entry_count; i++)
        input_stream_close(scheduler->entries[i].stream);
    inputs_free(&scheduler->first);
    inputs_free(&scheduler->later);
    free(scheduler->entries);
    free((void *)scheduler->queue);
    free(scheduler);
}

/* An input that has had all its passes is still looked at in the last epoch if it may have
 * grown. */
static bool is_due(const InputScheduler *scheduler, const ListedInput *entry)
{
    const EpochState *epoch_state = &entry->input_state->epoch_states[AHEAD];
    if (entry->input_state->is_foreign || entry->input->is_being_written)
        return false;
    if (entry->input->endless || scheduler->epoch == scheduler->epochs)
        return entry->input->endless && scheduler->epoch == scheduler->epochs && !entry->seen;
    if (epoch_state->passes - epoch_state->open <= scheduler->epoch)
        return true;
    return scheduler->epoch + 1 == scheduler->epochs && !entry->seen &&
           (epoch_state->open || !entry->input->stamp || entry->input->stamp != epoch_state->stamp);
}

static int compare_sort_keys(const void *one, const void *other)
{
    uint64_t a = (*(ListedInput *const *)one)->sort_key,
             b = (*(ListedInput *const *)other)->sort_key;
    return (a > b) - (a < b);
}

static void plan_epoch(InputScheduler *scheduler)
{
    uint64_t seed = random_at(random_at(scheduler->config->job.seed, 'f'), scheduler->epoch);
    scheduler->head = scheduler->queued = 0;
    for (size_t i = 0; i < scheduler->entry_count; i++) {
        scheduler->entries[i].sort_key =
            scheduler->shuffle && !scheduler->following ? random_at(seed, i) : i;
        if (is_due(scheduler, &scheduler->entries[i]))
            scheduler->queue[scheduler->queued++] = &scheduler->entries[i];
    }
    qsort((void *)scheduler->queue, scheduler->queued, sizeof(ListedInput *), compare_sort_keys);
    scheduler->planned = true;
}

static bool open_entry(InputScheduler *scheduler, ListedInput *entry, uint64_t pass, Error *error)
{
    if (entry->stream)
        return true;
    entry->pass = pass;
    entry->begun = false;
    entry->bad = 0;
    entry->stream = input_stream_open(scheduler->context, entry->input, entry->input_state,
                                      pass > entry->input_state->epoch_states[AHEAD].passes, error);
    return entry->stream;
}

static void begin_pass(InputScheduler *scheduler, ListedInput *entry)
{
    InputState *input_state = entry->input_state;
    EpochState *epoch_state = &input_state->epoch_states[AHEAD];
    if (entry->pass > epoch_state->passes) {
        epoch_state->taken = epoch_state->bad = 0;
        for (size_t i = 0; i < input_state->partition_count; i++) {
            input_state->partitions[i]->cursors[AHEAD] = (Cursor){0};
            position_touch(scheduler->context->position, NULL, input_state->partitions[i]);
        }
    }
    epoch_state->passes = entry->pass;
    epoch_state->stamp = entry->input->stamp;
    epoch_state->open = true;
    epoch_state->abandoned = false;
    position_touch(scheduler->context->position, input_state, NULL);
    entry->begun = true;
}

/* Whether the input may have had records, all of which data.where or the like has dropped. */
static bool may_have_dropped(const InputScheduler *scheduler, const InputState *state)
{
    bool has_dropped = false, has_moved = false;
    for (Drop why = 0; why < DROPS; why++)
        has_dropped |= scheduler->context->position->totals[AHEAD].dropped[why] > 0;
    for (size_t i = 0; i < state->partition_count; i++)
        has_moved |= state->partitions[i]->cursors[AHEAD].lines > 0;
    return has_dropped && has_moved;
}

static Take end_pass(InputScheduler *scheduler, ListedInput *entry, Error *error)
{
    EpochState *epoch_state = &entry->input_state->epoch_states[AHEAD];
    if (input_stream_is_postponed(entry->stream)) {
        epoch_state->stamp = 0;
    } else if (!epoch_state->taken && !entry->bad && !entry->input->may_be_empty &&
               !entry->input->is_followed && !may_have_dropped(scheduler, entry->input_state)) {
        error_set(error, "%s holds no records", entry->input->name);
        return TAKE_FAILED;
    }
    epoch_state->open = false;
    position_touch(scheduler->context->position, entry->input_state, NULL);
    input_stream_close(entry->stream);
    entry->stream = NULL;
    entry->seen = true;
    scheduler->done_size += (double)entry->input->size;
    scheduler->current = NULL;
    for (size_t i = scheduler->head; scheduler->planned && i < scheduler->queued; i++)
        if (scheduler->queue[i] == entry) {
            for (; i > scheduler->head; i--)
                scheduler->queue[i] = scheduler->queue[i - 1];
            scheduler->head++;
            break;
        }
    return TAKE_END;
}

static Take take_from(InputScheduler *scheduler, ListedInput *entry, size_t most, double deadline,
                      Scheduled *scheduled, Error *error)
{
    Position *position = scheduler->context->position;
    EpochState *epoch_state = &entry->input_state->epoch_states[AHEAD];
    if (!entry->begun)
        begin_pass(scheduler, entry);
    scheduler->current = entry;
    scheduled->input = entry->input;
    scheduled->input_state = entry->input_state;
    scheduled->ordinal = epoch_state->taken;
    bool may_idle = entry->input->endless || scheduler->context->eager;
    Take take = input_stream_take(entry->stream, most, may_idle ? deadline : INFINITY,
                                  &scheduled->taken, error);
    if (take == TAKE_EXAMPLES && scheduled->taken.count) {
        epoch_state->taken += scheduled->taken.count;
        position->totals[AHEAD].records += scheduled->taken.count;
        position->totals[AHEAD].last = entry->input_state;
        if (!entry->input_state->moved)
            position_touch(position, entry->input_state, NULL);
    }
    entry->bad += take == TAKE_BAD;
    position->totals[AHEAD].bad += take == TAKE_BAD;
    return take == TAKE_END ? end_pass(scheduler, entry, error) : take;
}

/* Returns the input that is in the middle of a run, or else the one after the input last read. */
static ListedInput *choose_entry(const InputScheduler *scheduler, size_t active)
{
    const InputState *last = scheduler->context->position->totals[AHEAD].last;
    ListedInput *const *entries = scheduler->queue + scheduler->head;
    if (active == 1 || !last || last->slot == SIZE_MAX ||
        last->epoch_states[AHEAD].passes <= MINIMUM(scheduler->epoch, scheduler->epochs - 1))
        return entries[0];
    uint64_t sort_key = scheduler->entries[last->slot].sort_key;
    for (size_t i = 0; i < active; i++)
        if (entries[i]->sort_key > sort_key ||
            (entries[i]->input_state == last && last->epoch_states[AHEAD].taken % RUN_LENGTH))
            return entries[i];
    return entries[0];
}

static bool open_for_epoch(InputScheduler *scheduler, ListedInput *entry, Error *error)
{
    const EpochState *epoch_state = &entry->input_state->epoch_states[AHEAD];
    bool fresh = !epoch_state->open &&
                 epoch_state->passes <= MINIMUM(scheduler->epoch, scheduler->epochs - 1);
    return entry->stream || open_entry(scheduler, entry, epoch_state->passes + fresh, error);
}

/* The inputs of clicks are listed after the others, and so lie at the end of the queue. */
static ListedInput *first_of_clicks(const InputScheduler *scheduler)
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

static Take take_next(InputScheduler *scheduler, size_t most, double deadline, Scheduled *scheduled,
                      Error *error)
{
    size_t waiting = scheduler->queued - scheduler->head,
           active = MINIMUM(waiting, scheduler->interleave);
    for (size_t i = 0; i < MINIMUM(waiting, active + OPENED_AHEAD); i++)
        if (!open_for_epoch(scheduler, scheduler->queue[scheduler->head + i], error))
            return TAKE_FAILED;
    ListedInput *entry =
        scheduler->wants_clicks ? first_of_clicks(scheduler) : choose_entry(scheduler, active);
    if (!open_for_epoch(scheduler, entry, error))
        return TAKE_FAILED;
    if (!entry->begun)
        begin_pass(scheduler, entry);
    if (active > 1)
        most =
            MINIMUM(most, RUN_LENGTH - entry->input_state->epoch_states[AHEAD].taken % RUN_LENGTH);
    Take take = take_from(scheduler, entry, most, deadline, scheduled, error);
    scheduled->ends_epoch = take == TAKE_END && scheduler->head == scheduler->queued;
    return take;
}

/* A long listing is repeated less often, so that it never takes more than a tenth of a core. */
static Take list_again(InputScheduler *scheduler, double deadline, Error *error)
{
    LoaderContext *context = scheduler->context;
    workers_lock(context->workers);
    while (!context->stopping && workers_wait(context->workers, &context->batcher, NULL,
                                              MINIMUM(deadline, scheduler->next_listing)))
        ;
    bool stopping = context->stopping;
    workers_unlock(context->workers);
    if (stopping || deadline < scheduler->next_listing)
        return stopping ? TAKE_STOPPED : TAKE_IDLE;

    double start = clock_seconds();
    inputs_free(&scheduler->later);
    scheduler->entry_count = 0;
    if (!scheduler->schedule.expand(scheduler->schedule.names, scheduler->config, true,
                                    &scheduler->later, error))
        return TAKE_FAILED;
    if (context->position->split_size &&
        !inputs_divide(&scheduler->later, scheduler->config, context->position->split_size, error))
        return TAKE_FAILED;
    scheduler->following = true;
    make_entries(scheduler, &scheduler->later);
    match_forget_missing(context->position, &scheduler->later, false);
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
    scheduled->input_state = NULL;
    if (replayed) {
        ListedInput *entry = &scheduler->entries[replayed->input_state->slot];
        if (!open_entry(scheduler, entry, replayed->pass, error))
            return TAKE_FAILED;
        return take_from(scheduler, entry, most, INFINITY, scheduled, error);
    }
    while (!scheduler->planned || scheduler->head == scheduler->queued) {
        if (scheduler->planned && scheduler->epoch == scheduler->epochs) {
            scheduled->ends_epoch = scheduled->ends_all = !scheduler->follow;
            return scheduler->follow ? list_again(scheduler, deadline, error) : TAKE_END;
        }
        scheduler->epoch += scheduler->planned;
        plan_epoch(scheduler);
    }
    return take_next(scheduler, most, deadline, scheduled, error);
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
