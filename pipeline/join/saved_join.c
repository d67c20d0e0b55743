#include "pipeline/join/saved_join.h"

#include "pipeline/join/logs.h"
#include "pipeline/loader/examples.h"

#include <stdlib.h>
#include <string.h>

static const char *const SIDE_NAMES[JOIN_SIDES] = {"impressions", "clicks"};

static json_t *save_clocks(const JoinMark *mark)
{
    json_t *saved =
        json_pack("{so sb}", "events", json_count(mark->events), "have_met", mark->have_met);
    for (JoinSide side = 0; side < JOIN_SIDES; side++)
        json_object_set_new(saved, SIDE_NAMES[side],
                            json_pack("{so so so*}", "passed", json_time(mark->time.passed[side]),
                                      "believed", json_time(mark->time.believed[side]), "clock",
                                      event_clock_save(&mark->clocks[side])));
    return saved;
}

static void load_clocks(JoinMark *mark, const json_t *saved)
{
    mark->have_met = json_is_true(json_object_get(saved, "have_met"));
    mark->events = json_get_count(saved, "events");
    for (JoinSide side = 0; side < JOIN_SIDES; side++) {
        const json_t *own = json_object_get(saved, SIDE_NAMES[side]);
        mark->time.passed[side] = own ? json_get_time(own, "passed") : NO_TIME;
        mark->time.believed[side] = own ? json_get_time(own, "believed") : INT64_MAX;
        mark->clocks[side] = event_clock_load(json_object_get(own, "clock"));
    }
}

typedef struct Match {
    uint64_t id, offset;
} Match;

static int compare_matches(const void *one, const void *other)
{
    const Match *a = one, *b = other;
    if (a->id != b->id)
        return a->id < b->id ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static int compare_ids(const void *one, const void *other)
{
    uint64_t a = ((const Match *)one)->id, b = ((const Match *)other)->id;
    return (a > b) - (a < b);
}

/* The ids of the clicks that a STATE_MATCHED event comes after. It needs the lock. */
static json_t *save_matched(const Join *join)
{
    const JoinMark *mark = &join->trained;
    Match *matches = memory_allocate(mark->matched_bytes / sizeof(Event) + 1, sizeof *matches);
    size_t count = 0;
    for (uint64_t at = mark->kept[SIDE_CLICKS]; at < mark->end[SIDE_CLICKS]; at += sizeof(Event))
        if (event_at(join, SIDE_CLICKS, at)->state == STATE_MATCHED)
            matches[count++] = (Match){event_at(join, SIDE_CLICKS, at)->id, at};
    qsort(matches, count, sizeof *matches, compare_matches);
    json_t *ids = json_array();
    for (uint64_t at = mark->kept[SIDE_CLICKS]; at < mark->end[SIDE_CLICKS]; at += sizeof(Event)) {
        const Event *event = event_at(join, SIDE_CLICKS, at);
        const Match *match =
            bsearch(&(Match){event->id, 0}, matches, count, sizeof *matches, compare_ids);
        while (match && match + 1 < matches + count && match[1].id == event->id &&
               match->offset < at)
            match++;
        if (event->state == STATE_CLICK && match && match->offset > at)
            json_array_append_new(ids, json_count(event->id));
    }
    free(matches);
    return ids;
}

json_t *join_save(Join *join, Bytes *out)
{
    const JoinMark *mark = &join->trained;
    bytes_append(out,
                 &(Event){.size = sizeof(Event) + sizeof mark->times,
                          .state = STATE_TIMES,
                          .ids = mark->is_partitioned},
                 sizeof(Event));
    bytes_append(out, mark->times, sizeof mark->times);
    pthread_mutex_lock(&join->lock);
    for (JoinSide side = 0; side < JOIN_SIDES; side++)
        for (uint64_t at = mark->kept[side]; at < mark->end[side];
             at += event_at(join, side, at)->size) {
            const Event *event = event_at(join, side, at);
            if (event->state == STATE_MATCHED)
                continue;
            bytes_append(out, event, event->size);
            if (side != SIDE_IMPRESSIONS)
                continue;
            Event *copy = (Event *)(out->data + out->size - event->size);
            if (at + 1 == mark->late)
                copy->state = STATE_LATE;
            else
                copy->state = at < mark->open ? STATE_EMITTED : STATE_OPEN;
        }
    json_t *rest = save_clocks(mark);
    json_object_set_new(rest, "matched", save_matched(join));
    pthread_mutex_unlock(&join->lock);
    return rest;
}

const Event *logs_next_saved(const Bytes *saved, const Event *last)
{
    size_t at = last ? (size_t)((const char *)last - saved->data) + last->size : 0;
    if (saved->size - at < sizeof(Event))
        return NULL;
    const Event *event = (const Event *)(saved->data + at);
    if (event->size < sizeof *event || event->size % 8 || event->size > saved->size - at)
        return NULL;
    return event;
}

bool join_has_pending(const Bytes *saved)
{
    for (const Event *event = NULL; (event = logs_next_saved(saved, event));)
        if (event->state == STATE_OPEN)
            return true;
    return false;
}

/* Restores either the impressions that were already emitted, or all other events. The emitted ones
 * must be restored first, whichever trainer saved them. */
static bool restore(Join *join, const Bytes *saved, Partition assigned, bool emitted)
{
    JoinMark *mark = &join->mark;
    size_t size = 0;
    for (const Event *event = NULL; (event = logs_next_saved(saved, event)); size += event->size) {
        size_t expected = size_of_impression(join, event->ids);
        if (event->state == STATE_CLICK)
            expected = sizeof *event;
        else if (event->state == STATE_TIMES)
            expected = sizeof *event + sizeof mark->times;
        if (event->size != expected)
            return false;
        if (event->state == STATE_TIMES) {
            memcpy(mark->times, event + 1, sizeof mark->times);
            mark->is_partitioned = event->ids;
        }
        if (event->state == STATE_TIMES || !partition_has(assigned, event->partition) ||
            emitted != (event->state == STATE_EMITTED || event->state == STATE_LATE))
            continue;
        mark->late = event->state == STATE_LATE ? mark->end[SIDE_IMPRESSIONS] + 1 : mark->late;
        memcpy(logs_append(join, *event) + 1, event + 1, event->size - sizeof *event);
    }
    mark->open = emitted ? mark->end[SIDE_IMPRESSIONS] : mark->open;
    return size == saved->size;
}

bool join_restore(Join *join, const Bytes *saved, const json_t *rest, Partition assigned)
{
    load_clocks(&join->mark, rest);
    if (saved && !(restore(join, saved, assigned, true) && restore(join, saved, assigned, false)))
        return false;
    const json_t *matched = json_object_get(rest, "matched");
    for (size_t i = 0; i < json_array_size(matched); i++)
        logs_mark_as_matched(join, (uint64_t)json_integer_value(json_array_get(matched, i)));
    return true;
}

void join_merge(json_t *rest, const json_t *other)
{
    json_array_extend(json_object_get(rest, "matched"), json_object_get(other, "matched"));
}
