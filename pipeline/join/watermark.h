/* The event time that each side of a join has reached. The time of a file or a partition is the
 * earlier of its last two events, so that one outlier cannot advance it. Start from a zeroed
 * one. */
#pragma once

#include "pipeline/join/join.h"
#include "pipeline/loader/input_scheduler.h"

typedef struct Watermark {
    int64_t passed[JOIN_SIDES];

    /* The time of each partition, if one input has both sides. These are not saved, so after a
     * restart each partition must deliver events again. */
    struct PartClock *clocks;
    size_t clock_count, clock_capacity, events;
    double started_at;
} Watermark;

/* Which side to read next, if they are inputs of their own. */
JoinSide watermark_slower_side(const JoinMark *mark);

/* Call `start` once, `note` after each event that is added to the join, and `wait` after each wait
 * that brought no event. */
void watermark_start(Watermark *watermark, const JoinMark *mark);
void watermark_note(Watermark *watermark, JoinMark *mark, const Scheduled *scheduled,
                    JoinSide asked, const LoaderContext *context);
void watermark_wait(Watermark *watermark, const JoinMark *mark, const Scheduled *scheduled,
                    const LoaderContext *context);
void watermark_free(Watermark *watermark);
