/* Passes records' times to a clock, and counts and names the outliers that it finds. */
#pragma once

#include "pipeline/loader/input_stream.h"

/* The record that began a clock's latest vote. */
typedef struct FirstVoter {
    const EventClock *clock;
    Bytes place;
    int64_t time;
} FirstVoter;

/* Start from a zeroed one with `totals` set. */
typedef struct TimeOutliers {
    Totals *totals;
    unsigned named;
    FirstVoter *voters;
    size_t voter_count, voter_capacity;
} TimeOutliers;

/* As event_clock_note, for the record of `taken` that is at this row of its examples. */
void time_outliers_note(TimeOutliers *outliers, EventClock *clock, const ClockRule *rule,
                        int64_t time, int64_t confirmed, const Taken *taken, size_t row);
void time_outliers_free(TimeOutliers *outliers);
