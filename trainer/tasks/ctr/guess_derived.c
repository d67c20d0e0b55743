#include "trainer/tasks/ctr/guess_derived.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "trainer/tasks/init/column_sample.h"
#include "trainer/tasks/init/settings.h"

#include <stdlib.h>

/* A rate tells the model about an id sooner than that id's own weights can. A field with few values
 * does not need that, and one whose values never recur gains nothing. Counts are not proposed: they
 * grow without end, so later records have values that training has never seen. */
enum { FEWEST_ROWS = 1000, FEWEST_IDS = 100, FEWEST_ROWS_PER_ID = 2, MOST_RATES = 4 };

/* An hour is proposed if the sample has seen so many, over several days. */
enum { FEWEST_HOURS = 6, FEWEST_DAYS = 2 };
static const int64_t HOUR = 3600000, DAY = 86400000;

/* A row is late if it is older than an earlier one by this share of the sample's span. As large a
 * share of the rows may be late in a log that counts as sorted. */
static const double LATE_SHARE = 0.02;

typedef struct Timeline {
    size_t rows, late; /* the first are those with a time */
    int64_t span;
    int hours; /* of the day, that occur */
} Timeline;

static Timeline read_timeline(const Column *column, const char *pattern)
{
    Timeline timeline = {0};
    int64_t *times = memory_allocate(column->rows, sizeof *times);
    int64_t first = INT64_MAX, last = 0;
    uint32_t hours = 0;
    for (size_t row = 0; row < column->rows; row++) {
        const Value *value = column->firsts[row];
        int64_t time;
        if (!value || !timestamp_parse(value->text, strlen(value->text), pattern, &time) ||
            time < 0)
            continue;
        times[timeline.rows++] = time;
        first = MINIMUM(first, time);
        last = MAXIMUM(last, time);
        hours |= 1U << time % DAY / HOUR;
    }
    timeline.span = timeline.rows ? last - first : 0;
    timeline.hours = __builtin_popcount(hours);
    int64_t newest = 0;
    for (size_t i = 0; i < timeline.rows; i++) {
        timeline.late += (double)(newest - times[i]) > LATE_SHARE * (double)timeline.span;
        newest = MAXIMUM(newest, times[i]);
    }
    free(times);
    return timeline;
}

/* A definition cannot hold a name with these characters. */
static bool can_be_argument(const Column *column)
{
    return column->role && !strpbrk(column->name, ",*()\"");
}

static bool is_recurring_id(const Column *column)
{
    return can_be_argument(column) && !strcmp(column->role, "category") &&
           column->distinct >= FEWEST_IDS &&
           column->present >= FEWEST_ROWS_PER_ID * column->distinct;
}

/* Keeps those with the most values, in the order of the columns. */
static size_t choose_ids(const ColumnSample *sample, const Column *ids[MOST_RATES])
{
    const Column *end = sample->columns + sample->count;
    size_t count = 0;
    for (const Column *column = sample->columns; column < end && count < MOST_RATES; column++) {
        size_t larger = 0;
        for (const Column *other = sample->columns; other < end; other++)
            larger += is_recurring_id(other) && other->distinct > column->distinct;
        if (is_recurring_id(column) && larger < MOST_RATES)
            ids[count++] = column;
    }
    return count;
}

static const Column *find_time(const ColumnSample *sample)
{
    for (const Column *column = sample->columns; column < sample->columns + sample->count; column++)
        if (can_be_argument(column) &&
            (!strcmp(column->role, "time") || !strncmp(column->role, "time ", 5)))
            return column;
    return NULL;
}

static void append_feature(Bytes *out, const ColumnSample *sample, const char *function,
                           const Column *column, const char *reason)
{
    Bytes name = {0};
    bytes_print(&name, "%s_%s", column->name, function);
    while (column_sample_find(sample, name.data))
        bytes_print(&name, "_");
    char *definition = string_format("%s(%s)", function, column->name);
    settings_append(out, name.data, definition, reason);
    free(definition);
    bytes_free(&name);
}

static bool has_own_features(const Config *config)
{
    for (const Setting *at = config->settings; at < config->settings + config->setting_count; at++)
        if (!strcmp(at->section, "features") && setting_names_field(at))
            return true;
    return false;
}

bool guess_derived_append(Bytes *out, const InitRequest *request)
{
    const ColumnSample *sample = request->sample;
    const Column *time = find_time(sample), *ids[MOST_RATES];
    size_t id_count = choose_ids(sample, ids);
    if (!time || !id_count || sample->rows < FEWEST_ROWS || has_own_features(request->config))
        return false;
    Timeline timeline = read_timeline(time, time->role[4] ? time->role + 5 : NULL);
    if (!timeline.span)
        return false;

    bytes_print(out, "\n[features]\n");
    if (timeline.hours >= FEWEST_HOURS && timeline.span >= FEWEST_DAYS * DAY)
        append_feature(out, sample, "hour", time, "of the day, in UTC");
    bool is_sorted = (double)timeline.late <= LATE_SHARE * (double)timeline.rows;
    if (!is_sorted) {
        log_warning("the rows are not in order of %s, so the config leaves out the ids' rates, "
                    "which would see the future; sort the rows by it to use them",
                    time->name);
        settings_append_comment(
            out, "WARNING: these need the rows in order of %s, and %zu of %zu are not.", time->name,
            timeline.late, timeline.rows);
    }
    for (size_t i = 0; i < id_count; i++) {
        bytes_print(out, "%s", is_sorted ? "" : "# ");
        append_feature(out, sample, "rate", ids[i], "the label's mean in this id's earlier rows");
    }
    if (is_sorted) {
        settings_append_comment(
            out, "If a label is known only some time after its row, set that as delay = 30m.");
        settings_append_comment(
            out, "eval.advance_features = true tests the model as if it kept learning the rates.");
    }
    return is_sorted;
}
