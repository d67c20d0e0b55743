/* Tells the user what the guard does: in the log, metrics.jsonl, summary.json, /metrics and the
 * report. All of those show the list of trips in GuardState. A record's number is a count of the
 * examples that the job has trained or passed over. */
#pragma once

#include "trainer/loop/settings.h"
#include "trainer/loop/state.h"
#include "trainer/telemetry/jsonl_log.h"

typedef struct Trip {
    json_t *signals;    /* as detector_describe_trip gives them */
    uint64_t since, at; /* the records at which the change began, and was found */
    uint64_t step, good_step, good_examples;
} Trip;

/* Adds a trip, and takes over its signals. */
bool guard_events_trip(GuardState *guard, const Trip *trip, JsonlLog *metrics, Error *error);

/* Ends the last trip. `how` is "recovered" or "accepted". */
bool guard_events_end(GuardState *guard, const char *how, uint64_t step, uint64_t record,
                      JsonlLog *metrics, Error *error);

/* Warnings for a job that starts, and for one that ends, while the guard is tripped. */
void guard_events_remind(const GuardState *guard);
void guard_events_warn_at_end(const TrainState *state);

/* A warning for a run that stops or ends while a signal is on its way to a trip. */
void guard_events_warn_of_suspicion(const GuardState *guard, bool publishes);

/* For summary.json and state.json; NULL if the job has never had a guard. */
json_t *guard_events_describe(const JobSettings *settings, const GuardState *guard);
void guard_events_restore(GuardState *guard, const json_t *saved);

/* Both append nothing if the job has never had a guard. */
void guard_events_append_metrics(Bytes *page, const JobSettings *settings, const GuardState *guard);
void guard_events_append_report(Bytes *page, const JobSettings *settings, const GuardState *guard);
