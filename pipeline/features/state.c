#include "pipeline/features/state.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

/* What an entry takes, with its share of the slots and of the spare capacity. */
enum { ENTRY_BYTES = 112, EVENT_BYTES = 36 };

enum { FEWEST_BETWEEN_SWEEPS = 16384, RECENT_RECORDS = 1024, AGE_BINS = 1024 };

static const int64_t DAY = 86400000;

/* A large array is on huge pages, since nearly every use of it would otherwise miss the TLB. */
static void *allocate_array(size_t bytes)
{
    void *array = bytes < HUGE_PAGE ? memory_allocate(bytes, 1) : pages_reserve(bytes);
    if (!array)
        memory_exhausted(bytes);
    return array;
}

static void free_array(void *array, size_t bytes)
{
    if (bytes < HUGE_PAGE)
        free(array);
    else
        pages_release(array, bytes);
}

void state_free(FeatureState *state)
{
    for (size_t i = 0; i < state->count; i++)
        free(state->entries[i].events);
    free_array(state->entries, state->capacity * sizeof(StateEntry));
    free_array(state->slots, state->slot_count * sizeof(StateSlot));
    *state = (FeatureState){0};
}

size_t state_bytes(const FeatureState *state)
{
    return state->count * ENTRY_BYTES + state->event_count * EVENT_BYTES;
}

/* The slot that has this key, or else the empty one that would. */
static inline StateSlot *slot_of(const FeatureState *state, uint64_t key)
{
    for (uint64_t at = key;; at++) {
        StateSlot *slot = &state->slots[at & (state->slot_count - 1)];
        if (!slot->entry || (slot->tag == key >> 32 && state->entries[slot->entry - 1].key == key))
            return slot;
    }
}

static void index_entry(FeatureState *state, size_t index)
{
    uint64_t key = state->entries[index].key;
    *slot_of(state, key) = (StateSlot){(uint32_t)(key >> 32), (uint32_t)index + 1};
}

/* The slots are empty. */
static void index_entries(FeatureState *state)
{
    enum { AHEAD = 16 };
    for (size_t i = 0; i < state->count; i++) {
        if (i + AHEAD < state->count)
            state_prefetch_slot(state, state->entries[i + AHEAD].key);
        index_entry(state, i);
    }
}

static void reserve_entries(FeatureState *state, size_t needed)
{
    if (needed <= state->capacity)
        return;
    size_t capacity = MAXIMUM(needed, 4 * state->capacity);
    StateEntry *entries = allocate_array(capacity * sizeof *entries);
    if (state->count)
        memcpy(entries, state->entries, state->count * sizeof *entries);
    free_array(state->entries, state->capacity * sizeof *entries);
    state->entries = entries;
    state->capacity = capacity;
}

void state_reserve(FeatureState *state, size_t more)
{
    size_t needed = state->count + more, slot_count = MAXIMUM(state->slot_count, 64);
    reserve_entries(state, needed);
    while (slot_count < 2 * needed)
        slot_count *= 2;
    if (slot_count == state->slot_count)
        return;
    StateSlot *slots = allocate_array(slot_count * sizeof *slots);
    free_array(state->slots, state->slot_count * sizeof *slots);
    state->slots = slots;
    state->slot_count = slot_count;
    index_entries(state);
}

static inline const StateEntry *find(const FeatureState *state, uint64_t key)
{
    uint32_t entry = state->slots ? slot_of(state, key)->entry : 0;
    return entry ? &state->entries[entry - 1] : NULL;
}

static StateEntry *find_or_add(FeatureState *state, uint64_t key, int64_t time)
{
    StateEntry *found = (StateEntry *)find(state, key);
    if (found)
        return found;
    state_reserve(state, 1);
    state->entries[state->count] = (StateEntry){.key = key, .known.time = time};
    index_entry(state, state->count);
    return &state->entries[state->count++];
}

/* How many of the entry's events are known at this time. Their times never fall. */
static size_t count_known(const StateEntry *entry, const StateRule *rule, int64_t time)
{
    size_t low = rule->delay ? 0 : entry->count, high = entry->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (entry->events[entry->first + middle].time <= time - rule->delay)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static Event decay(Event totals, const StateRule *rule, int64_t time)
{
    if (time <= totals.time)
        return totals;
    double factor =
        rule->half_life ? exp2(((double)totals.time - (double)time) / (double)rule->half_life) : 1;
    return (Event){time, {totals.count * factor}, totals.sum * factor};
}

static Event *last_event(const StateEntry *entry)
{
    return entry->count ? &entry->events[entry->first + entry->count - 1] : (Event *)&entry->known;
}

Event state_read_totals(const FeatureState *state, const StateRule *rule, uint64_t key,
                        int64_t time)
{
    const StateEntry *entry = find(state, key);
    if (!entry)
        return (Event){0};
    size_t known = count_known(entry, rule, time);
    return decay(known ? entry->events[entry->first + known - 1] : entry->known, rule, time);
}

const Event *state_read_items(const FeatureState *state, const StateRule *rule, uint64_t key,
                              int64_t time, size_t *count)
{
    const StateEntry *entry = find(state, key);
    size_t known = entry ? count_known(entry, rule, time) : 0;
    *count = MINIMUM(known, rule->length);
    return *count ? entry->events + entry->first + known - *count : NULL;
}

static void append_event(FeatureState *state, StateEntry *entry, Event event)
{
    if (entry->first + entry->count == entry->capacity) {
        if (entry->first)
            memmove(entry->events, entry->events + entry->first, entry->count * sizeof(Event));
        entry->first = 0;
        uint32_t wanted = entry->count + entry->count / 2 + 1;
        if (wanted > entry->capacity || wanted < entry->capacity / 4) {
            entry->events = memory_resize(entry->events, wanted, sizeof(Event));
            entry->capacity = wanted;
        }
    }
    entry->events[entry->first + entry->count++] = event;
    state->event_count++;
}

static void drop_first_events(FeatureState *state, StateEntry *entry, size_t count)
{
    entry->first += (uint32_t)count;
    entry->count -= (uint32_t)count;
    state->event_count -= count;
}

/* An entry whose time is far ahead of the record's would never decay, and its labels would never be
 * known. One of the two times is wrong, so the entry is moved back to the record's. */
static void repair_times(StateEntry *entry, const StateRule *rule, int64_t time)
{
    int64_t latest = time + 8 * MAXIMUM(rule->half_life, rule->delay) + DAY;
    size_t sound = entry->count;
    while (sound && entry->events[entry->first + sound - 1].time > latest)
        sound--;
    int64_t repaired = sound ? MAXIMUM(time, entry->events[entry->first + sound - 1].time) : time;
    for (size_t i = sound; i < entry->count; i++)
        entry->events[entry->first + i].time = repaired;
    if (entry->known.time > latest)
        entry->known.time = time;
}

static void update_in_time(FeatureState *state, StateEntry *entry, const StateRule *rule,
                           Event event)
{
    if (last_event(entry)->time > event.time && (rule->half_life || rule->delay))
        repair_times(entry, rule, event.time);
    size_t known = count_known(entry, rule, event.time);
    if (rule->length) {
        event.time = MAXIMUM(event.time, last_event(entry)->time);
        drop_first_events(state, entry, known - MINIMUM(known, rule->length - !rule->delay));
        append_event(state, entry, event);
        return;
    }
    Event totals = decay(*last_event(entry), rule, event.time);
    totals.count += event.count;
    totals.sum += event.sum;
    if (known)
        entry->known = entry->events[entry->first + known - 1];
    drop_first_events(state, entry, known);
    if (rule->delay)
        append_event(state, entry, totals);
    else
        entry->known = totals;
}

/* Plain totals, with no half-life and no delay, need no work on times or events. */
static inline void update(FeatureState *state, StateEntry *entry, const StateRule *rule,
                          const Event *event)
{
    entry->seen = state->clock.records;
    if (rule->length || rule->half_life || rule->delay || entry->count) {
        update_in_time(state, entry, rule, *event);
        return;
    }
    entry->known.time = MAXIMUM(entry->known.time, event->time);
    entry->known.count += event->count;
    entry->known.sum += event->sum;
}

uint32_t state_update(FeatureState *state, const StateRule *rule, uint64_t key, const Event *event)
{
    StateEntry *entry = find_or_add(state, key, event->time);
    update(state, entry, rule, event);
    return (uint32_t)(entry - state->entries);
}

void state_repeat(FeatureState *state, const StateRule *rule, uint32_t entry, uint64_t key,
                  const Event *event)
{
    if (entry == state->count) {
        free_array(state->slots, state->slot_count * sizeof(StateSlot));
        state->slots = NULL;
        state->slot_count = 0;
        reserve_entries(state, state->count + 1);
        state->entries[state->count++] = (StateEntry){.key = key, .known.time = event->time};
    }
    update(state, &state->entries[entry], rule, event);
}

static bool is_evicted(const StateEntry *entry, const StateClock *clock)
{
    return entry->seen < clock->oldest_seen ||
           (entry->seen < clock->swept && last_event(entry)->time < clock->oldest_time);
}

static void evict(FeatureState *state)
{
    size_t kept = 0;
    for (StateEntry *entry = state->entries; entry < state->entries + state->count; entry++) {
        if (!is_evicted(entry, &state->clock)) {
            state->entries[kept++] = *entry;
            continue;
        }
        state->event_count -= entry->count;
        free(entry->events);
    }
    if (kept == state->count)
        return;
    state->count = kept;
    if (!state->slots)
        return;
    memset(state->slots, 0, state->slot_count * sizeof(StateSlot));
    index_entries(state);
}

/* Evicts the entries that were seen longest ago, until a quarter of the limit is free. */
static void evict_for_room(FeatureState *state, uint64_t limit)
{
    StateClock *clock = &state->clock;
    uint64_t sizes[AGE_BINS] = {0}, width = (clock->records - clock->oldest_seen) / AGE_BINS + 1;
    for (const StateEntry *entry = state->entries; entry < state->entries + state->count; entry++)
        sizes[(entry->seen - clock->oldest_seen) / width] +=
            ENTRY_BYTES + (uint64_t)entry->count * EVENT_BYTES;
    size_t bins = 0;
    for (uint64_t bytes = state_bytes(state); bytes > limit / 4 * 3; bins++)
        bytes -= sizes[bins];
    clock->oldest_seen = MINIMUM(clock->oldest_seen + bins * width, clock->records);
    evict(state);
}

/* The age goes by the earliest recent time, so a time that is wrongly late evicts nothing. */
static void evict_by_age(FeatureState *state, const StateLimits *limits)
{
    StateClock *clock = &state->clock;
    if (limits->records && clock->records > limits->records)
        clock->oldest_seen = MAXIMUM(clock->oldest_seen, clock->records - limits->records);
    if (limits->time && clock->next_sweep) {
        int64_t oldest = clock->recent_time - limits->time;
        clock->oldest_time = clock->swept ? MAXIMUM(clock->oldest_time, oldest) : oldest;
        clock->swept = clock->records;
    }
    evict(state);
    clock->next_sweep = clock->records + MAXIMUM(FEWEST_BETWEEN_SWEEPS, state->count / 4);
    clock->recent_time = INT64_MAX;
}

void state_end_record(FeatureState *state, const StateLimits *limits, int64_t time)
{
    StateClock *clock = &state->clock;
    clock->records++;
    clock->time = time;
    if (clock->records + RECENT_RECORDS > clock->next_sweep)
        clock->recent_time = MINIMUM(clock->recent_time, time);
    if ((limits->records || limits->time) && clock->records >= clock->next_sweep)
        evict_by_age(state, limits);
    if (state_bytes(state) > limits->bytes)
        evict_for_room(state, limits->bytes);
}

static void add_entry(FeatureState *state, StateEntry entry, const Event *events)
{
    StateEntry *own = find_or_add(state, entry.key, 0);
    own->seen = entry.seen;
    own->known = entry.known;
    if (!entry.count)
        return;
    own->events = memcpy(memory_resize(NULL, entry.count, sizeof(Event)), events,
                         entry.count * sizeof(Event));
    own->count = own->capacity = entry.count;
    state->event_count += entry.count;
}

void state_copy(FeatureState *to, const FeatureState *from)
{
    state_free(to);
    state_reserve(to, from->count);
    to->clock = from->clock;
    for (const StateEntry *entry = from->entries; entry < from->entries + from->count; entry++)
        add_entry(to, *entry, entry->count ? entry->events + entry->first : NULL);
}

/* An entry as it is saved. Its events follow it. */
typedef struct SavedEntry {
    uint64_t key, seen, count;
    Event known;
} SavedEntry;

void state_save(const FeatureState *state, uint64_t since, Bytes *out)
{
    size_t count = since ? 0 : state->count;
    for (size_t i = 0; since && i < state->count; i++)
        count += state->entries[i].seen >= since;
    bytes_reserve(out, count * sizeof(SavedEntry) +
                           (since ? 0 : state->event_count * sizeof(Event)) + sizeof *state);
    words_put_array(out, &state->clock, sizeof state->clock);
    words_put(out, count);
    for (const StateEntry *entry = state->entries; entry < state->entries + state->count; entry++) {
        if (entry->seen < since)
            continue;
        words_put_array(out, &(SavedEntry){entry->key, entry->seen, entry->count, entry->known},
                        sizeof(SavedEntry));
        if (entry->count)
            words_put_array(out, entry->events + entry->first, entry->count * sizeof(Event));
    }
}

/* Sums and differences of times must not overflow. */
static bool is_usual_time(int64_t time)
{
    return time > INT64_MIN / 4 && time < INT64_MAX / 4;
}

bool state_load(FeatureState *state, WordReader *reader)
{
    const StateClock *clock = words_take_array(reader, 1, sizeof *clock);
    uint64_t count = words_take(reader);
    if (reader->has_failed || count > reader->left / sizeof(SavedEntry) ||
        !is_usual_time(clock->time) || clock->recent_time < INT64_MIN / 4 ||
        clock->oldest_seen > clock->records)
        return false;
    state->clock = *clock;
    state_reserve(state, count);
    for (size_t i = 0; i < count; i++) {
        const SavedEntry *saved = words_take_array(reader, 1, sizeof *saved);
        const Event *events = saved ? words_take_array(reader, saved->count, sizeof *events) : NULL;
        if (!events || find(state, saved->key) || saved->count > UINT32_MAX / 2 ||
            saved->seen < clock->oldest_seen || saved->seen > clock->records)
            return false;
        add_entry(
            state,
            (StateEntry){saved->key, saved->seen, saved->known, .count = (uint32_t)saved->count},
            events);
    }
    return true;
}

void state_merge(FeatureState *state, FeatureState *changes)
{
    bool has_evicted = changes->clock.oldest_seen != state->clock.oldest_seen ||
                       changes->clock.swept != state->clock.swept;
    state->clock = changes->clock;
    if (has_evicted)
        evict(state);
    for (StateEntry *entry = changes->entries; entry < changes->entries + changes->count; entry++) {
        StateEntry *own = find_or_add(state, entry->key, 0);
        state->event_count += (size_t)entry->count - own->count;
        free(own->events);
        *own = *entry;
    }
    changes->count = 0;
    state_free(changes);
}
