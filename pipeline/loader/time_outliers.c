#include "pipeline/loader/time_outliers.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_NAMED = 5 };

static FirstVoter *first_voter_of(TimeOutliers *outliers, const EventClock *clock)
{
    for (size_t i = 0; i < outliers->voter_count; i++)
        if (outliers->voters[i].clock == clock)
            return &outliers->voters[i];
    ARRAY_RESERVE(outliers->voters, outliers->voter_capacity, outliers->voter_count + 1);
    outliers->voters[outliers->voter_count] = (FirstVoter){.clock = clock};
    return &outliers->voters[outliers->voter_count++];
}

/* A vote that began before a restart has no known place. */
static void name_outliers(TimeOutliers *outliers, const EventClock *clock, uint32_t count)
{
    FirstVoter *voter = first_voter_of(outliers, clock);
    if (!voter->place.size)
        return;
    Bytes others = {0};
    if (count > 1)
        bytes_print(&others, ", like the times of %" PRIu32 " later records", count - 1);
    log_warning("%s: the time %s is an outlier%s; the data's clock stays at %s%s",
                voter->place.data, timestamp_format(voter->time).text, count > 1 ? others.data : "",
                timestamp_format(clock->now).text,
                ++outliers->named == MOST_NAMED ? " (further ones are only counted)" : "");
    bytes_free(&others);
    voter->place.size = 0;
}

void time_outliers_note(TimeOutliers *outliers, EventClock *clock, const ClockRule *rule,
                        int64_t time, int64_t confirmed, const Taken *taken, size_t row)
{
    ClockNews news = event_clock_note(clock, rule, time, confirmed);
    outliers->totals->outliers += news.outliers;
    if (outliers->named == MOST_NAMED)
        return;
    if (news.were_first) {
        log_warning("%s: the times of the first %" PRIu32
                    " records, from %s on, are outliers; the data's clock goes back to %s",
                    taken->part->label, news.outliers, timestamp_format(clock->start).text,
                    timestamp_format(clock->now).text);
        outliers->named++;
    } else if (news.outliers) {
        name_outliers(outliers, clock, news.outliers);
    }
    if (news.starts_vote) {
        FirstVoter *voter = first_voter_of(outliers, clock);
        voter->time = time;
        taken_describe_place(taken, row, &voter->place);
    }
}

void time_outliers_free(TimeOutliers *outliers)
{
    for (size_t i = 0; i < outliers->voter_count; i++)
        bytes_free(&outliers->voters[i].place);
    free(outliers->voters);
}
