/* What counts, rates and histories remember of earlier records: an entry for each key.
 *
 * The state is a function of the updates that it has had, and of nothing else. So the batcher's
 * copy and the trainer's stay equal, and a saved one goes on as the original would have. A read
 * changes nothing, and any number of threads may read.
 *
 * A label that is not known yet waits in its entry, as an event that holds the totals up to and
 * including it. A read at some time takes the last event that is known by then. */
#pragma once

#include "pipeline/features/words.h"

/* Times are in milliseconds. */
typedef struct Event {
    int64_t time;
    union {
        double count;
        uint64_t item; /* of a history */
    };
    double sum; /* of the labels */
} Event;

typedef struct StateEntry {
    uint64_t key;
    uint64_t seen; /* StateClock.records at its last update */
    Event known;   /* the totals that every read may use */
    Event *events; /* from `first` on: the labels that wait, or a history's items */
    uint32_t first, count, capacity;
} StateEntry;

typedef struct StateClock {
    uint64_t records;
    int64_t time;        /* of the last record that had one; it stands in for a missing time */
    uint64_t next_sweep; /* the record at which entries are next evicted by age */
    int64_t recent_time; /* the earliest time among the records just before that one */

    /* Entries have been evicted if they were last seen before `oldest_seen`, or before `swept` with
     * a time before `oldest_time`. */
    uint64_t oldest_seen, swept;
    int64_t oldest_time;
} StateClock;

typedef struct StateSlot {
    uint32_t tag;   /* the upper half of the key */
    uint32_t entry; /* one more than its index, or 0 */
} StateSlot;

/* Start from a zeroed one. */
typedef struct FeatureState {
    StateEntry *entries; /* in the order that they were added */
    size_t count, capacity;
    StateSlot *slots; /* placed by their keys; NULL after state_repeat */
    size_t slot_count;
    size_t event_count;
    StateClock clock;
} FeatureState;

/* How one feature uses its entries. */
typedef struct StateRule {
    int64_t half_life, delay;
    uint32_t length; /* of a history; 0 for totals */
} StateRule;

/* When entries are evicted. An age of 0 is no limit. */
typedef struct StateLimits {
    uint64_t bytes, records;
    int64_t time;
} StateLimits;

void state_free(FeatureState *state);
void state_copy(FeatureState *to, const FeatureState *from);
size_t state_bytes(const FeatureState *state);

/* Call the first for some keys, then the second for them, and then read them. */
static inline void state_prefetch_slot(const FeatureState *state, uint64_t key)
{
    if (state->slots)
        __builtin_prefetch(&state->slots[key & (state->slot_count - 1)]);
}

static inline void state_prefetch_entry(const FeatureState *state, uint64_t key)
{
    const StateSlot *slot = state->slots ? &state->slots[key & (state->slot_count - 1)] : NULL;
    while (slot && slot->entry && slot->tag != key >> 32 &&
           slot + 1 < state->slots + state->slot_count)
        slot++;
    if (slot && slot->entry)
        __builtin_prefetch(&state->entries[slot->entry - 1]);
}

/* The totals that are known at this time, decayed to it. */
Event state_read_totals(const FeatureState *state, const StateRule *rule, uint64_t key,
                        int64_t time);

/* The last items that are known at this time, oldest first. */
const Event *state_read_items(const FeatureState *state, const StateRule *rule, uint64_t key,
                              int64_t time, size_t *count);

/* Adds an event's count and sum to the totals, or its item to the history. Returns the entry's
 * index.
 */
uint32_t state_update(FeatureState *state, const StateRule *rule, uint64_t key, const Event *event);

/* Repeats an update that an equal state has had. It is quick, since it looks up no key. Call
 * state_reserve before the state is next read. */
void state_repeat(FeatureState *state, const StateRule *rule, uint32_t entry, uint64_t key,
                  const Event *event);

/* Ends a record's updates, and evicts what is past the limits. */
void state_end_record(FeatureState *state, const StateLimits *limits, int64_t time);

/* Appends the entries that were updated once there had been `since` records; with 0, all. */
void state_save(const FeatureState *state, uint64_t since, Bytes *out);

/* Fills an empty state. False if the words are not a saved one. */
bool state_load(FeatureState *state, WordReader *reader);

/* Applies a state that was saved with `since`, and empties it. Only the first function allocates.
 */
void state_reserve(FeatureState *state, size_t more);
void state_merge(FeatureState *state, FeatureState *changes);
