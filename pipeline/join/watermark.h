/* How far in event time each side of a join has got. A file, or a partition, has got as far as the
 * earlier of its last two events, so that one stray time counts for nothing. Start from a zeroed
 * one. */
#pragma once

#include "pipeline/join/join.h"
#include "pipeline/loader/input_scheduler.h"

typedef struct Watermark {
    int64_t passed[JOIN_SIDES];

    /* Of an input that has both sides, by partition. These are not saved: after a restart each has
     * first to be heard from again. */
    struct PartClock *clocks;
    size_t clock_count, clock_capacity, events;
    double started_at;
} Watermark;

/* Which side to read next, if they are inputs of their own. */
JoinSide watermark_laggard(const JoinMark *mark);

/* At the start, and then after each event that the join has been given, or wait that brought
 * none. */
void watermark_start(Watermark *watermark, const JoinMark *mark);
void watermark_note(Watermark *watermark, JoinMark *mark, const Scheduled *scheduled,
                    JoinSide asked, const LoaderContext *shared);
void watermark_wait(Watermark *watermark, const JoinMark *mark, const Scheduled *scheduled,
                    const LoaderContext *shared);
void watermark_free(Watermark *watermark);
