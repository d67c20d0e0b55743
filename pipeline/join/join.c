#include "pipeline/join/join.h"

#include "pipeline/base/log.h"
#include "pipeline/join/logs.h"
#include "pipeline/join/saved_join.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FEWEST_ENTRIES = 1 << 10 };

const char *const JOIN_COUNT_NAMES[JOIN_COUNTS] = {"impressions", "clicks",     "in_time", "late",
                                                   "unmatched",   "duplicates", "forced"};

static char *put(char *to, const void *from, size_t size)
{
    return size ? mempcpy(to, from, size) : to;
}

static const char *get(const char *from, void *to, size_t size)
{
    put(to, from, size);
    return from + size;
}

static void add_impression(Join *join, Event event, const Examples *from, size_t row)
{
    size_t first = from->offsets[row];
    event.ids = from->offsets[row + 1] - (uint32_t)first;
    event.size = (uint32_t)size_of_impression(join, event.ids);
    char *to = put((char *)(logs_append(join, event) + 1), from->keys + first,
                   event.ids * sizeof *from->keys);
    to = put(to, from->labels + row * join->labels, join->labels * sizeof(float));
    to = put(to, from->numbers + row * join->numbers, join->numbers * sizeof(float));
    put(put(to, from->values + first, event.ids * sizeof(float)), from->fields + first,
        event.ids * sizeof *from->fields);
}

static void emit(const Join *join, const Event *event, float label, Examples *to)
{
    examples_reserve(to, 1, event->ids);
    size_t row = to->count++, first = to->offsets[row];
    const char *from =
        get((const char *)(event + 1), to->keys + first, event->ids * sizeof *to->keys);
    from = get(from, to->labels + row * join->labels, join->labels * sizeof(float));
    from = get(from, to->numbers + row * join->numbers, join->numbers * sizeof(float));
    get(get(from, to->values + first, event->ids * sizeof(float)), to->fields + first,
        event->ids * sizeof *to->fields);
    to->offsets[row + 1] = (uint32_t)first + event->ids;
    to->contexts[row] = (Context){event->time, event->group, event->id, (float)event->weight};
    float *labels = to->labels + row * join->labels;
    for (size_t i = 0; i < join->labels; i++) {
        if (!i)
            labels[i] = label;
        else if (label == LABEL_LATE)
            labels[i] = NAN; /* it was trained when the impression was first emitted */
    }
}

static void note_late(Join *join, const Entry *entry)
{
    if (entry->clicked_at - event_at(join, SIDE_IMPRESSIONS, entry->impression - 1)->time >
        join->window + join->late_window)
        return;
    join->mark.counts[JOINED_LATE]++;
    join->mark.late = join->config->join.train_late ? entry->impression : 0;
}

/* If an id has several clicks, the earliest by event time counts, even if it arrives last. */
void join_add(Join *join, JoinSide side, uint32_t partition, const Examples *from, size_t row)
{
    JoinMark *mark = &join->mark;
    Context context = from->contexts[row];
    if (context.time == NO_TIME)
        log_once("warning: some events have no time, and are taken to be as old as the one before");
    mark->times[side][1] = mark->times[side][0];
    mark->times[side][0] =
        context.time == NO_TIME ? MAXIMUM(mark->times[side][1], 0) : context.time;
    Event event = {sizeof event,
                   side == SIDE_CLICKS ? STATE_CLICK : STATE_OPEN,
                   partition,
                   0,
                   context.id,
                   context.group,
                   mark->times[side][0],
                   context.weight};
    Entry before = *logs_find(join, event.id);
    bool is_duplicate = side == SIDE_CLICKS ? before.clicks : before.impression;
    if (is_duplicate)
        mark->counts[JOINED_DUPLICATES]++;
    else
        mark->counts[side == SIDE_CLICKS ? JOINED_CLICKS : JOINED_IMPRESSIONS]++;
    if (side == SIDE_IMPRESSIONS && !is_duplicate)
        add_impression(join, event, from, row);
    if (side == SIDE_CLICKS && (!is_duplicate || event.time < before.clicked_at)) {
        logs_append(join, event);
        if (before.was_matched)
            logs_mark_as_matched(join, event.id);
    }
    if (side == SIDE_CLICKS && !is_duplicate && before.impression &&
        before.impression <= mark->open)
        note_late(join, logs_find(join, event.id));
}

static bool is_full(const Join *join)
{
    const JoinMark *mark = &join->mark;
    return mark->end[0] - mark->kept[0] + mark->end[1] - mark->kept[1] - mark->matched_bytes +
               4 * sizeof(Entry) * join->entry_count >
           join->config->join.max_memory / 2;
}

/* The time by which the event at this offset is emitted and dropped. */
static int64_t time_at(const Join *join, JoinSide side, uint64_t offset)
{
    for (uint64_t at = offset; at < join->mark.end[side]; at += event_at(join, side, at)->size) {
        const Event *event = event_at(join, side, at);
        if (event->time <= join->mark.time.believed[side] && event->state != STATE_MATCHED)
            return event->time;
    }
    return event_at(join, side, offset)->time;
}

/* Whether the first event of the clicks' log is this id's only click, which is dropped next. */
static bool is_only_click_first(const Join *join, const Entry *entry)
{
    return entry->clicks == 1 &&
           event_at(join, SIDE_CLICKS, join->mark.kept[SIDE_CLICKS])->id == entry->id;
}

/* Drops expired events. A click is kept as long as its impression. A click without an impression
 * is kept for one window, in case the impression arrives. */
static void drop_expired(Join *join)
{
    JoinMark *mark = &join->mark;
    const int64_t *passed = mark->time.passed;
    while (mark->kept[SIDE_IMPRESSIONS] < mark->open) {
        const Event *event = event_at(join, SIDE_IMPRESSIONS, mark->kept[SIDE_IMPRESSIONS]);
        int64_t time = time_at(join, SIDE_IMPRESSIONS, mark->kept[SIDE_IMPRESSIONS]);
        if (time + join->window + join->late_window + join->grace >= passed[SIDE_CLICKS] &&
            !is_full(join))
            break;
        Entry *entry = logs_find(join, event->id);
        entry->impression = 0;
        entry->was_matched = entry->id;
        mark->kept[SIDE_IMPRESSIONS] += event->size;
        if (entry->clicks && !is_only_click_first(join, entry))
            logs_mark_as_matched(join, event->id);
        else
            logs_remove_if_empty(join, entry);
    }
    while (mark->kept[SIDE_CLICKS] < mark->end[SIDE_CLICKS]) {
        const Event *event = event_at(join, SIDE_CLICKS, mark->kept[SIDE_CLICKS]);
        if (event->state == STATE_MATCHED) {
            mark->kept[SIDE_CLICKS] += event->size;
            mark->matched_bytes -= event->size;
            continue;
        }
        Entry *entry = logs_find(join, event->id);
        if (entry->impression)
            break;
        int64_t time = time_at(join, SIDE_CLICKS, mark->kept[SIDE_CLICKS]);
        bool is_expired = time + join->window + join->grace < passed[SIDE_IMPRESSIONS];
        bool is_forced = is_full(join) && mark->open == mark->end[SIDE_IMPRESSIONS];
        if (!is_expired && !entry->was_matched && !is_forced)
            break;
        mark->counts[JOINED_FORCED] += !is_expired && !entry->was_matched;
        mark->counts[JOINED_UNMATCHED] += entry->clicks <= 1 && !entry->was_matched;
        entry->clicks -= entry->clicks > 0;
        logs_remove_if_empty(join, entry);
        mark->kept[SIDE_CLICKS] += event->size;
    }
}

bool join_emit(Join *join, Examples *to)
{
    JoinMark *mark = &join->mark;
    if (mark->late) {
        emit(join, event_at(join, SIDE_IMPRESSIONS, mark->late - 1), LABEL_LATE, to);
        mark->late = 0;
        return true;
    }
    drop_expired(join);
    if (mark->open == mark->end[SIDE_IMPRESSIONS])
        return false;
    const Event *event = event_at(join, SIDE_IMPRESSIONS, mark->open);
    if (time_at(join, SIDE_IMPRESSIONS, mark->open) + join->window + join->grace >=
        mark->time.passed[SIDE_CLICKS]) {
        if (!is_full(join))
            return false;
        if (!mark->counts[JOINED_FORCED]++)
            log_warning("the join has reached join.max_memory, so some impressions are labelled "
                        "before their window ends");
    }
    const Entry *entry = logs_find(join, event->id);
    bool is_clicked = entry->clicks && entry->clicked_at <= event->time + join->window;
    emit(join, event, is_clicked, to);
    mark->open += event->size;
    mark->counts[JOINED_IN_TIME] += is_clicked;
    if (entry->clicks && !is_clicked)
        note_late(join, entry);
    return true;
}

JoinMark *join_mark(Join *join)
{
    return &join->mark;
}

void join_apply(Join *join, const JoinMark *mark)
{
    pthread_mutex_lock(&join->lock);
    join->trained = *mark;
    pthread_mutex_unlock(&join->lock);
}

const JoinMark *join_trained(const Join *join)
{
    return &join->trained;
}

Join *join_create(const Config *config, const Schema *schema, const Bytes *saved,
                  const json_t *rest, Partition assigned, Error *error)
{
    Join *join = memory_allocate(1, sizeof *join);
    double late_window =
        config->join.late_window > 0 ? config->join.late_window : config->join.window;
    *join = (Join){config,
                   schema->labels,
                   schema->numbers,
                   (int64_t)(config->join.window * 1000),
                   (int64_t)(config->join.grace * 1000),
                   (int64_t)(late_window * 1000),
                   memory_allocate(FEWEST_ENTRIES, sizeof(Entry)),
                   FEWEST_ENTRIES - 1,
                   .mark.times = {{NO_TIME, NO_TIME}, {NO_TIME, NO_TIME}},
                   .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!join_restore(join, saved, rest, assigned)) {
        join_destroy(join);
        error_set(error, "the checkpoint's pending impressions do not fit [fields]");
        return NULL;
    }
    join->trained = join->mark;
    return join;
}

void join_destroy(Join *join)
{
    if (!join)
        return;
    for (JoinSide side = 0; side < JOIN_SIDES; side++)
        bytes_free(&join->logs[side].bytes);
    free(join->entries);
    free(join);
}
