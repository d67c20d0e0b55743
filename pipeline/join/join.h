/* Labels impressions by the clicks that share their ids. It is a stage of the batcher.
 *
 * Each side is a log that grows at its end and is trimmed at its start, and all other state is
 * derived from the two logs. So a JoinMark, which travels with each batch, is enough for the
 * trainer to save the join as it was at that batch, however far ahead the batcher is.
 *
 * An impression is held until the clicks' event time has passed the end of its window. It is then
 * emitted in arrival order, clicked or not. Emitting positives sooner would inflate the click rate
 * of the newest data. */
#pragma once

#include "pipeline/base/partition.h"
#include "pipeline/loader/event_clock.h"
#include "pipeline/loader/examples.h"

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
extern const char *const JOIN_COUNT_NAMES[JOIN_COUNTS];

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
    uint64_t events;               /* if it is */
} JoinMark;

typedef struct Join Join;

/* `saved` is what any number of join_save calls have appended, and `rest` what one has
 * returned. Both may be NULL. The join keeps only the events of the Kafka partitions in `assigned`.
 */
Join *join_create(const Config *config, const Schema *schema, const Bytes *saved,
                  const json_t *rest, Partition assigned, Error *error);
void join_destroy(Join *join); /* which may be NULL */

/* For the batcher, which must call join_emit until it returns false before it adds the next
 * event. */
void join_add(Join *join, JoinSide side, uint32_t partition, const Examples *from, size_t row);

/* Appends one example, if any is due at the mark's time. */
bool join_emit(Join *join, Examples *to);
JoinMark *join_mark(Join *join);

/* For the trainer. */
void join_apply(Join *join, const JoinMark *mark);
const JoinMark *join_trained(const Join *join);
json_t *join_save(Join *join, Bytes *out);

/* Adds to what join_save has returned that of another trainer. */
void join_merge(json_t *rest, const json_t *other);

/* Whether what was saved holds an impression that was not yet trained. */
bool join_has_pending(const Bytes *saved);
