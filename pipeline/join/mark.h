/* How far a join is: its place in its two logs, its counts and its clocks. */
#pragma once

#include "pipeline/loader/event_clock.h"

typedef enum JoinSide { SIDE_IMPRESSIONS, SIDE_CLICKS, JOIN_SIDES } JoinSide;

typedef enum JoinCount {
    JOINED_IMPRESSIONS,
    JOINED_CLICKS,
    JOINED_IN_TIME,
    JOINED_LATE,
    JOINED_UNMATCHED,
    JOINED_DUPLICATES,
    JOINED_FORCED,
    JOIN_COUNTS
} JoinCount;

/* How far the event time of each side is. watermark.c sets it. */
typedef struct JoinTime {
    int64_t passed[JOIN_SIDES];
    /* An event with a later time is an outlier. It is kept as long as the next event that is none.
     */
    int64_t believed[JOIN_SIDES];
} JoinTime;

/* A position in the two logs. Offsets count bytes from the start of the run. */
typedef struct JoinMark {
    uint64_t kept[JOIN_SIDES], end[JOIN_SIDES];
    uint64_t open; /* the first impression that has not been emitted */
    uint64_t late; /* one plus the offset of an impression to emit again for a late click; or 0 */
    int64_t times[JOIN_SIDES][2]; /* of each side's last two events */
    bool is_partitioned;          /* the last came from an input that has both sides */
    uint64_t counts[JOIN_COUNTS];
    uint64_t matched_bytes; /* of the clicks' log, in STATE_MATCHED events */
    JoinTime time;
    EventClock clocks[JOIN_SIDES]; /* unless it is partitioned */
    bool have_met;                 /* the two clocks have been within a window of each other */
    uint64_t events;               /* if it is */
} JoinMark;

typedef struct Join Join;
