/* The event time that each side of a join has reached. A side that is read from files has one
 * EventClock, which is kept in the JoinMark. If one input has both sides, each of its partitions
 * has a clock in its cursor, and a side is as far as its slowest partition. */
#pragma once

#include "pipeline/join/join.h"
#include "pipeline/loader/input_scheduler.h"
#include "pipeline/loader/time_outliers.h"

typedef struct Watermark {
    JoinMark *mark;
    const LoaderContext *context;
    TimeOutliers *outliers;

    /* For join.idle, in clock_seconds. */
    struct Activity *activities;
    size_t activity_count, activity_capacity;
    double started_at;
    bool is_silent; /* all partitions were at the last update, so the next event needs another */
    int64_t reached_in_silence; /* the event time that the wall clock has led to, or NO_TIME */
} Watermark;

Watermark watermark_start(JoinMark *mark, const LoaderContext *context, TimeOutliers *outliers);
void watermark_free(Watermark *watermark);

/* Which side to read next, if they are inputs of their own. */
JoinSide watermark_slower_side(const JoinMark *mark);

/* Call `note` after each event that is added to the join, and `update` after each wait that brought
 * no event. They set JoinMark.time. */
void watermark_note(Watermark *watermark, const Scheduled *scheduled, JoinSide asked);
void watermark_update(Watermark *watermark, const Scheduled *scheduled);
