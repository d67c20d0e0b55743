#include "pipeline/join/watermark.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { EVENTS_BETWEEN_UPDATES = 64, LEAST_TOLERANCE = 1000 };

/* While a jump ahead has this lead, it may be a true gap, so its times are believed. */
enum { CREDIBLE_LEAD = 8 };

typedef struct Activity {
    const PartitionState *partition_state;
    bool has_new_events;
    double last_event_at;
} Activity;

static int64_t reached(const int64_t times[2])
{
    return MINIMUM(times[0], times[1]);
}

/* Nobody waits for the labels of a finite input, so there a jump needs the largest lead. */
static ClockRule rule_for(const Watermark *watermark, const Input *input)
{
    const Config *config = watermark->context->decoding->config;
    return (ClockRule){MAXIMUM((int64_t)(config->join.grace * 1000), LEAST_TOLERANCE),
                       (int64_t)(config->join.window * 1000) / 2,
                       input->endless ? (int64_t)(config->join.window * 1000) : INT64_MAX,
                       USUAL_MOST_LEAD, !input->endless};
}

static int64_t latest_believed(const EventClock *clock, const ClockRule *rule)
{
    const JumpVote *vote = &clock->ahead;
    int64_t limit = event_clock_limit(clock, rule);
    if (vote->lead < CREDIBLE_LEAD)
        return limit;
    return limit + MAXIMUM(MINIMUM(vote->least[0], vote->least[1]) - clock->now, 0);
}

JoinSide watermark_slower_side(const JoinMark *mark)
{
    const int64_t *passed = mark->time.passed;
    return passed[SIDE_CLICKS] <= passed[SIDE_IMPRESSIONS] ? SIDE_CLICKS : SIDE_IMPRESSIONS;
}

/* For sides that are files. If one starts over a window after the other, its first times may be
 * wrong. They count only once the sides have met, or a vote against them would have been won. */
static void set_passed(JoinMark *mark, const Config *config)
{
    int64_t *passed = mark->time.passed;
    for (JoinSide side = 0; side < JOIN_SIDES; side++)
        passed[side] = reached(mark->times[side]);
    if (mark->have_met || passed[SIDE_IMPRESSIONS] == NO_TIME || passed[SIDE_CLICKS] == NO_TIME)
        return;
    JoinSide later = passed[SIDE_CLICKS] > passed[SIDE_IMPRESSIONS];
    mark->have_met = (double)(passed[later] - passed[!later]) <=
                         1000 * (config->join.window + config->join.grace) ||
                     mark->clocks[later].seen >= USUAL_MOST_LEAD;
    if (!mark->have_met)
        passed[later] = NO_TIME;
}

Watermark watermark_start(JoinMark *mark, const LoaderContext *context, TimeOutliers *outliers)
{
    for (JoinSide side = 0; side < JOIN_SIDES; side++) {
        const int64_t *times = mark->times[side];
        if (mark->time.passed[side] == INT64_MAX || context->assigned.size > 1)
            mark->time.passed[side] = NO_TIME;
        /* A checkpoint of the first release has the last times, and no clock. */
        if (!mark->is_partitioned && !mark->clocks[side].seen && times[0] != NO_TIME)
            mark->clocks[side] =
                (EventClock){.seen = 1, .now = times[0], .recent = {times[0], times[1]}};
    }
    if (!mark->is_partitioned)
        set_passed(mark, context->decoding->config);
    return (Watermark){.mark = mark,
                       .context = context,
                       .outliers = outliers,
                       .started_at = clock_seconds(),
                       .reached_in_silence = NO_TIME};
}

static Activity *activity_of(Watermark *watermark, const PartitionState *partition_state)
{
    for (size_t i = 0; i < watermark->activity_count; i++)
        if (watermark->activities[i].partition_state == partition_state)
            return &watermark->activities[i];
    ARRAY_RESERVE(watermark->activities, watermark->activity_capacity,
                  watermark->activity_count + 1);
    Activity *added = &watermark->activities[watermark->activity_count++];
    *added = (Activity){partition_state, false, watermark->started_at};
    return added;
}

/* How long it is since any partition has had an event. */
static double measure_silence(Watermark *watermark, double now)
{
    double last_event_at = watermark->started_at;
    for (size_t i = 0; i < watermark->activity_count; i++) {
        Activity *activity = &watermark->activities[i];
        if (activity->has_new_events)
            activity->last_event_at = now;
        activity->has_new_events = false;
        last_event_at = MAXIMUM(last_event_at, activity->last_event_at);
    }
    return now - last_event_at;
}

/* The event time of an idle partition. It is the other partitions', and when all are silent it
 * advances with the wall clock. Once the silence has lasted for a whole window, every
 * waiting impression is due anyway, so the times that still wait for a vote are believed. */
static int64_t time_of_idle_partition(const Watermark *watermark, const InputState *input_state,
                                      double silence)
{
    const Config *config = watermark->context->decoding->config;
    const JoinMark *mark = watermark->mark;
    if (silence < config->join.idle)
        return MAXIMUM(reached(mark->times[SIDE_IMPRESSIONS]), reached(mark->times[SIDE_CLICKS]));
    int64_t latest = MAXIMUM(mark->times[SIDE_IMPRESSIONS][0], mark->times[SIDE_CLICKS][0]);
    bool is_window_over = silence > config->join.window + config->join.grace;
    for (size_t i = 0; is_window_over && i < input_state->partition_count; i++) {
        const JumpVote *vote = &input_state->partitions[i]->cursors[AHEAD].clock.ahead;
        if (vote->lead)
            latest = MAXIMUM(latest, vote->last);
    }
    return latest + (int64_t)(silence * 1000);
}

/* A partition is idle if it has been silent for join.idle, and has nothing left to read. */
void watermark_update(Watermark *watermark, const Scheduled *scheduled)
{
    const Input *input = scheduled->input;
    if (!scheduled->input_state || !input_has_both_sides(input))
        return;
    JoinMark *mark = watermark->mark;
    double now = clock_seconds(), silence = measure_silence(watermark, now);
    double idle = watermark->context->decoding->config->join.idle;
    int64_t present = time_of_idle_partition(watermark, scheduled->input_state, silence);
    watermark->is_silent = input->endless && silence >= idle;
    if (watermark->is_silent)
        watermark->reached_in_silence =
            MAXIMUM(mark->times[SIDE_IMPRESSIONS][0], mark->times[SIDE_CLICKS][0]) +
            (int64_t)(silence * 1000);
    ClockRule rule = rule_for(watermark, input);
    JoinTime time = {{INT64_MAX, INT64_MAX}, {NO_TIME, NO_TIME}};
    for (size_t i = 0; i < scheduled->input_state->partition_count; i++) {
        const PartitionState *part = scheduled->input_state->partitions[i];
        if (!input->source->owns(input, part->name) ||
            (input->endless && !part_is_own(watermark->context->assigned, part->name, true)))
            continue;
        const Cursor *cursor = &part->cursors[AHEAD];
        bool is_idle = input->endless &&
                       now - activity_of(watermark, part)->last_event_at >= idle &&
                       cursor->anchor >= part->available;
        JoinSide side = input_has_clicks(input, part->name);
        time.passed[side] =
            MINIMUM(time.passed[side], is_idle ? present : event_clock_reached(&cursor->clock));
        if (cursor->clock.seen)
            time.believed[side] =
                MAXIMUM(time.believed[side], latest_believed(&cursor->clock, &rule));
    }
    for (JoinSide side = 0; side < JOIN_SIDES; side++) {
        mark->time.passed[side] = time.passed[side] == INT64_MAX ? NO_TIME : time.passed[side];
        mark->time.believed[side] =
            time.believed[side] == NO_TIME ? INT64_MAX : time.believed[side];
    }
}

/* If an event of a file is not from the side that was asked for, that side has ended, and from then
 * on it takes the other side's times. */
void watermark_note(Watermark *watermark, const Scheduled *scheduled, JoinSide asked)
{
    JoinMark *mark = watermark->mark;
    const Taken *taken = &scheduled->taken;
    JoinSide side = taken->is_click;
    mark->is_partitioned = input_has_both_sides(scheduled->input);
    EventClock *clock =
        mark->is_partitioned ? &taken->partition_state->cursors[AHEAD].clock : &mark->clocks[side];
    ClockRule rule = rule_for(watermark, scheduled->input);
    int64_t confirmed = MAXIMUM(mark->time.passed[!side], watermark->reached_in_silence);
    if (mark->is_partitioned)
        confirmed = MAXIMUM(confirmed, mark->times[side][1]);
    time_outliers_note(watermark->outliers, clock, &rule, mark->times[side][0], confirmed, taken,
                       taken->first);
    if (mark->is_partitioned) {
        mark->times[side][0] = clock->recent[0];
        activity_of(watermark, taken->partition_state)->has_new_events = true;
        if (++mark->events % EVENTS_BETWEEN_UPDATES == 0 || watermark->is_silent)
            watermark_update(watermark, scheduled);
        return;
    }
    memcpy(mark->times[side], clock->recent, sizeof clock->recent);
    memcpy(mark->times[asked], clock->recent, sizeof clock->recent);
    mark->time.believed[side] = latest_believed(clock, &rule);
    set_passed(mark, watermark->context->decoding->config);
}

void watermark_free(Watermark *watermark)
{
    free(watermark->activities);
}
