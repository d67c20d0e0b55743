/* The join's two logs and its hash table, for the files of this folder alone. */
#pragma once

#include "pipeline/base/memory.h"
#include "pipeline/config/config.h"
#include "pipeline/join/mark.h"

#include <pthread.h>

/* State and Event are stored in checkpoints, so their layout must not change. In memory, the logs
 * use only STATE_OPEN, STATE_CLICK and STATE_MATCHED. The last is an entry of the clicks' log,
 * which records that the impression of an id's earlier clicks has been dropped. */
typedef enum State {
    STATE_OPEN,
    STATE_EMITTED,
    STATE_LATE,
    STATE_TIMES,
    STATE_CLICK,
    STATE_MATCHED
} State;

/* An impression's Event is followed by its keys, labels, numbers, values and fields. */
typedef struct Event {
    uint32_t size, state, partition, ids;
    uint64_t id, group;
    int64_t time;
    double weight;
} Event;

typedef struct Log {
    Bytes bytes;
    uint64_t base; /* the log offset of the first of `bytes` */
} Log;

/* The hash table's entry for one id. */
typedef struct Entry {
    uint64_t id, impression; /* `impression` is its log offset plus one, or 0 */
    int64_t clicked_at;
    uint32_t clicks;
    bool was_matched; /* by an impression that has since been dropped */
} Entry;

struct Join {
    const Config *config;
    size_t labels, numbers;
    int64_t window, grace, late_window; /* in milliseconds */
    Entry *entries;
    size_t mask, entry_count;
    JoinMark mark;

    pthread_mutex_t lock; /* guards `trained`, and moving the logs */
    Log logs[JOIN_SIDES];
    JoinMark trained;
};

static inline Event *event_at(const Join *join, JoinSide side, uint64_t offset)
{
    return (Event *)(join->logs[side].bytes.data + (offset - join->logs[side].base));
}

static inline size_t size_of_impression(const Join *join, size_t ids)
{
    return round_up(sizeof(Event) + ids * (sizeof(uint64_t) + sizeof(float) + sizeof(uint16_t)) +
                        (join->labels + join->numbers) * sizeof(float),
                    8);
}

/* Of what join_save wrote: the event after `last`, which may be NULL. Returns NULL at the end, or
 * if that event's size is invalid. */
const Event *logs_next_saved(const Bytes *saved, const Event *last);

/* Adds the event to its log and to its id's entry, with room for what follows it. */
Event *logs_append(Join *join, Event event);

/* Records that the impression of this id's clicks has been dropped, if it has any clicks. */
void logs_mark_as_matched(Join *join, uint64_t id);

/* The id's entry, or the empty one where it would go. */
Entry *logs_find(const Join *join, uint64_t id);

/* Deletes the entry if it has no events. */
void logs_remove_if_empty(Join *join, const Entry *entry);
