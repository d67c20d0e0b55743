#include "pipeline/join/watermark.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { EVENTS_BETWEEN_UPDATES = 64 };

typedef struct PartClock {
    const PartitionState *partition_state;
    int64_t times[2];
    bool has_new_events;
    double last_event_at;
} PartClock;

static int64_t reached(const int64_t times[2])
{
    return MINIMUM(times[0], times[1]);
}

JoinSide watermark_slower_side(const JoinMark *mark)
{
    return reached(mark->times[SIDE_CLICKS]) <= reached(mark->times[SIDE_IMPRESSIONS])
               ? SIDE_CLICKS
               : SIDE_IMPRESSIONS;
}

void watermark_start(Watermark *watermark, const JoinMark *mark)
{
    watermark->started_at = clock_seconds();
    for (JoinSide side = 0; side < JOIN_SIDES; side++)
        watermark->passed[side] = mark->is_partitioned ? NO_TIME : reached(mark->times[side]);
}

static PartClock *clock_of(Watermark *watermark, const PartitionState *partition_state)
{
    for (size_t i = 0; i < watermark->clock_count; i++)
        if (watermark->clocks[i].partition_state == partition_state)
            return &watermark->clocks[i];
    ARRAY_RESERVE(watermark->clocks, watermark->clock_capacity, watermark->clock_count + 1);
    watermark->clocks[watermark->clock_count] =
        (PartClock){partition_state, {NO_TIME, NO_TIME}, false, watermark->started_at};
    return &watermark->clocks[watermark->clock_count++];
}

/* A partition that has been silent for join.idle, with nothing left to read, is treated as being
 * at the others' event time. When all are silent, event time advances with the wall clock. */
void watermark_wait(Watermark *watermark, const JoinMark *mark, const Scheduled *scheduled,
                    const LoaderContext *context)
{
    if (!scheduled->input_state || !input_has_both_sides(scheduled->input))
        return;
    double now = clock_seconds(), last_event = watermark->started_at;
    for (PartClock *clock = watermark->clocks; clock < watermark->clocks + watermark->clock_count;
         clock++) {
        clock->last_event_at = clock->has_new_events ? now : clock->last_event_at;
        clock->has_new_events = false;
        last_event = MAXIMUM(last_event, clock->last_event_at);
    }
    double idle = context->decoding->config->join.idle;
    int64_t present = MAXIMUM(mark->times[SIDE_IMPRESSIONS][0], mark->times[SIDE_CLICKS][0]);
    if (now - last_event < idle)
        present =
            MAXIMUM(reached(mark->times[SIDE_IMPRESSIONS]), reached(mark->times[SIDE_CLICKS]));
    else
        present += (int64_t)((now - last_event) * 1000);
    int64_t least[JOIN_SIDES] = {INT64_MAX, INT64_MAX};
    for (size_t i = 0; i < scheduled->input_state->partition_count; i++) {
        const PartitionState *part = scheduled->input_state->partitions[i];
        if (!scheduled->input->source->owns(scheduled->input, part->name) ||
            (scheduled->input->endless && !part_is_own(context->assigned, part->name, true)))
            continue;
        const PartClock *clock = clock_of(watermark, part);
        bool is_idle = scheduled->input->endless && now - clock->last_event_at >= idle &&
                       part->cursors[AHEAD].anchor >= part->available;
        JoinSide side = input_has_clicks(scheduled->input, part->name);
        least[side] = MINIMUM(least[side], is_idle ? present : reached(clock->times));
    }
    for (JoinSide side = 0; side < JOIN_SIDES; side++)
        watermark->passed[side] = least[side] == INT64_MAX ? NO_TIME : least[side];
}

/* If the event is not from the side that was asked for, that side has ended, and from then on it
 * takes the other side's times. */
void watermark_note(Watermark *watermark, JoinMark *mark, const Scheduled *scheduled,
                    JoinSide asked, const LoaderContext *context)
{
    JoinSide side = scheduled->taken.is_click;
    if (!(mark->is_partitioned = input_has_both_sides(scheduled->input))) {
        if (side != asked)
            memcpy(mark->times[asked], mark->times[side], sizeof mark->times[side]);
        for (side = 0; side < JOIN_SIDES; side++)
            watermark->passed[side] = reached(mark->times[side]);
        return;
    }
    PartClock *clock = clock_of(watermark, scheduled->taken.partition_state);
    *clock = (PartClock){clock->partition_state,
                         {mark->times[side][0], clock->times[0]},
                         true,
                         clock->last_event_at};
    if (++watermark->events % EVENTS_BETWEEN_UPDATES == 0)
        watermark_wait(watermark, mark, scheduled, context);
}

void watermark_free(Watermark *watermark)
{
    free(watermark->clocks);
}
