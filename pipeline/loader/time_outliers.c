#include "pipeline/loader/time_outliers.h"

#include "pipeline/base/log.h"
#include "pipeline/base/timestamp.h"

#include <inttypes.h>

enum { MOST_NAMED = 5 };

static void name_outliers(TimeOutliers *outliers, const EventClock *clock, uint32_t count)
{
    Bytes others = {0};
    if (count > 1)
        bytes_print(&others, ", like the times of %" PRIu32 " later records", count - 1);
    log_warning("%s: the time %s is an outlier%s; the data's clock stays at %s%s",
                outliers->place.data, timestamp_format(outliers->time).text,
                count > 1 ? others.data : "", timestamp_format(clock->now).text,
                ++outliers->named == MOST_NAMED ? " (further ones are only counted)" : "");
    bytes_free(&others);
}

void time_outliers_note(TimeOutliers *outliers, EventClock *clock, const ClockRule *rule,
                        int64_t time, int64_t confirmed, const Taken *taken, size_t row)
{
    ClockNews news = event_clock_note(clock, rule, time, confirmed);
    outliers->totals->outliers += news.outliers;
    if (outliers->named == MOST_NAMED)
        return;
    if (news.outliers && outliers->clock == clock) {
        name_outliers(outliers, clock, news.outliers);
        outliers->clock = NULL;
    }
    const EventClock *open = outliers->clock;
    if (news.starts_vote && (!open || open == clock || !(open->ahead.lead || open->behind.lead))) {
        outliers->clock = clock;
        outliers->time = time;
        taken_describe_place(taken, row, &outliers->place);
    }
}

void time_outliers_free(TimeOutliers *outliers)
{
    bytes_free(&outliers->place);
}
