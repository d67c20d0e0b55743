/* The event time that a stream of records has reached, for the join and for eviction. It depends on
 * the records alone, so a resumed job computes the same times.
 *
 * A record that is within the tolerance of the clock moves it. A record that is further away only
 * votes for a jump, and every record that is short of that jump votes against. If the lead of the
 * jump grows large enough, the stream has a true gap, and the clock jumps. If the lead falls to
 * zero, the records that voted for the jump were outliers. */
#pragma once

#include "pipeline/base/json.h"

/* All times are in milliseconds. */
typedef struct ClockRule {
    int64_t tolerance; /* the least; it is larger while records are far apart */
    int64_t usual_gap; /* true gaps up to this size, once seen, are tolerated for a while */
    int64_t horizon;   /* a jump needs no more lead than there are records in this much time */
    uint32_t most_lead;
    bool is_patient; /* nobody waits for a jump ahead, so it needs that lead from the first record
                        on */
} ClockRule;

enum { USUAL_MOST_LEAD = 4096 };

/* The vote on a jump in one direction. It is zero while there is none. */
typedef struct JumpVote {
    uint32_t lead, voters;
    int64_t first, last; /* the voters' times */
    int64_t least[2];    /* the earliest in the present block of voters, and in the one before */
} JumpVote;

/* Start from a zeroed one. */
typedef struct EventClock {
    uint64_t seen;
    int64_t start, now;
    int64_t false_start; /* how far it went back because its first records were outliers, or 0 */
    int64_t recent[2];   /* the times of the last two records that were not ahead, newest first */
    int64_t pace;        /* the mean advance in 256 records */
    int64_t gap;         /* the largest recent advance, which fades */
    JumpVote ahead, behind;
} EventClock;

typedef struct ClockNews {
    bool starts_vote;  /* this record may be the first of some outliers */
    uint32_t outliers; /* so many earlier records have turned out to be outliers */
    bool were_first;   /* they were the first records of all */
} ClockNews;

/* `confirmed` is a time that another stream of the same job has reached, or NO_TIME. A jump up to
 * that time needs no vote. */
ClockNews event_clock_note(EventClock *clock, const ClockRule *rule, int64_t time,
                           int64_t confirmed);

/* The latest time that the clock accepts without a vote. INT64_MAX before the first record. */
int64_t event_clock_limit(const EventClock *clock, const ClockRule *rule);

/* The earlier of the two recent times, or NO_TIME. Unlike `now`, it falls back at once. */
int64_t event_clock_reached(const EventClock *clock);

/* NULL for a clock that has seen nothing. Loading NULL gives such a clock. */
json_t *event_clock_save(const EventClock *clock);
EventClock event_clock_load(const json_t *saved);
