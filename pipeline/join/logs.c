#include "pipeline/join/logs.h"

#include <stdlib.h>
#include <string.h>

enum { TRIMMED_FROM = 1 << 16 };

Entry *logs_find(const Join *join, uint64_t id)
{
    size_t at = id & join->mask;
    while (join->entries[at].id && join->entries[at].id != id)
        at = (at + 1) & join->mask;
    return &join->entries[at];
}

static Entry *find_or_add(Join *join, uint64_t id)
{
    if (2 * join->entry_count > join->mask) {
        Entry *old = join->entries, *end = old + join->mask + 1;
        join->mask = 2 * join->mask + 1;
        join->entries = memory_allocate(join->mask + 1, sizeof *old);
        for (const Entry *at = old; at < end; at++)
            if (at->id)
                *logs_find(join, at->id) = *at;
        free(old);
    }
    Entry *entry = logs_find(join, id);
    join->entry_count += !entry->id;
    entry->id = id;
    return entry;
}

/* Deletes an entry that has no events, by backward shift: the entries after it move up, unless
 * that would put them before their home slot. */
void logs_remove_if_empty(Join *join, const Entry *entry)
{
    if (!entry->id || entry->impression || entry->clicks)
        return;
    size_t hole = (size_t)(entry - join->entries);
    for (size_t at = (hole + 1) & join->mask; join->entries[at].id; at = (at + 1) & join->mask)
        if (((at - join->entries[at].id) & join->mask) >= ((at - hole) & join->mask)) {
            join->entries[hole] = join->entries[at];
            hole = at;
        }
    join->entries[hole] = (Entry){0};
    join->entry_count--;
}

Event *logs_append(Join *join, Event event)
{
    JoinSide side = event.state >= STATE_CLICK ? SIDE_CLICKS : SIDE_IMPRESSIONS;
    Log *log = &join->logs[side];
    if (log->bytes.size + event.size > log->bytes.capacity) {
        pthread_mutex_lock(&join->lock);
        size_t dead = join->trained.kept[side] - log->base;
        if (dead >= MAXIMUM(log->bytes.size / 4, TRIMMED_FROM)) {
            memmove(log->bytes.data, log->bytes.data + dead, log->bytes.size -= dead);
            log->base += dead;
        }
        bytes_reserve(&log->bytes, event.size);
        pthread_mutex_unlock(&join->lock);
    }
    Event *added = memset(event_at(join, side, join->mark.end[side]), 0, event.size);
    *added = event;
    Entry *entry = event.id ? find_or_add(join, event.id) : &(Entry){0};
    if (event.state == STATE_MATCHED) {
        entry->was_matched = true;
        join->mark.matched_bytes += event.size;
    } else if (side == SIDE_CLICKS) {
        entry->clicked_at = event.time;
        entry->clicks++;
    } else {
        entry->impression = join->mark.end[side] + 1;
    }
    log->bytes.size += event.size;
    join->mark.end[side] += event.size;
    return added;
}

void logs_mark_as_matched(Join *join, uint64_t id)
{
    if (logs_find(join, id)->clicks)
        logs_append(join, (Event){.size = sizeof(Event), .state = STATE_MATCHED, .id = id});
}
