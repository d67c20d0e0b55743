#include "trainer/telemetry/guard_events.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "trainer/serve/http.h"
#include "trainer/telemetry/html.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_TRIPS_KEPT = 100 };

static json_t *last_trip(const GuardState *guard)
{
    return json_array_get(guard->trips, json_array_size(guard->trips) - 1);
}

static bool has_guard(const JobSettings *settings, const GuardState *guard)
{
    return settings->has_guard || guard->trip_count;
}

static void append_signals(Bytes *text, const json_t *trip)
{
    static const struct {
        const char *signal, *phrase;
        bool is_share;
    } PHRASES[] = {{"label_rate", "the label rate of", true},
                   {"target_mean", "the mean of", false},
                   {"missing", "the share of missing values in", true},
                   {"unseen", "the share of unseen values in", true},
                   {"calibration", "the calibration error of", false},
                   {"loss", "the loss of", false}};
    const json_t *signals = json_object_get(trip, "signals");
    bytes_append(text, "", 0);
    for (size_t i = 0; i < json_array_size(signals); i++) {
        const json_t *signal = json_array_get(signals, i);
        size_t kind = 0;
        while (kind + 1 < COUNT_OF(PHRASES) &&
               !string_equals(PHRASES[kind].signal, json_get_string(signal, "signal")))
            kind++;
        double scale = PHRASES[kind].is_share ? 100 : 1;
        const char *unit = PHRASES[kind].is_share ? "%" : "";
        char *field = json_copy_text(json_object_get(signal, "field"));
        bytes_print(text, "%s%s %s went from %.3g%s to %.3g%s", i ? "; " : "", PHRASES[kind].phrase,
                    field, scale * metric_value(signal, "usual"), unit,
                    scale * metric_value(signal, "recent"), unit);
        free(field);
    }
}

static void warn_of_trip(const char *start, const json_t *trip, const char *end)
{
    Bytes signals = {0};
    append_signals(&signals, trip);
    log_warning("%s at record %" PRIu64 ": after record %" PRIu64 ", %s. %s", start,
                json_get_count(trip, "record"), json_get_count(trip, "since"), signals.data, end);
    bytes_free(&signals);
}

static bool log_event(JsonlLog *metrics, uint64_t step, const char *state, json_t *details,
                      Error *error)
{
    json_t *event =
        json_pack("{so ss ss}", "step", json_count(step), "event", "guard", "state", state);
    json_object_update_missing(event, details);
    return jsonl_log_append_json(metrics, event, error);
}

bool guard_events_trip(GuardState *guard, const Trip *trip, JsonlLog *metrics, Error *error)
{
    json_t *saved =
        json_pack("{so ss so so so so so}", "step", json_count(trip->step), "time",
                  timestamp_format(timestamp_now()).text, "record", json_count(trip->at), "since",
                  json_count(trip->since), "signals", trip->signals, "good_step",
                  json_count(trip->good_step), "good_examples", json_count(trip->good_examples));
    json_object_set_new(saved, "unix_time", json_count((uint64_t)timestamp_now() / 1000));
    if (!guard->trips)
        guard->trips = json_array();
    if (json_array_size(guard->trips) >= MOST_TRIPS_KEPT)
        json_array_remove(guard->trips, 0);
    json_array_append_new(guard->trips, saved);
    guard->trip_count++;
    char *end =
        string_format("The model returns to step %" PRIu64 ", and records are passed over until "
                      "the data is normal again. If the change is real, send SIGUSR1.",
                      trip->good_step);
    warn_of_trip("the guard has tripped", saved, end);
    free(end);
    return log_event(metrics, trip->step, "tripped", saved, error);
}

bool guard_events_end(GuardState *guard, const char *how, uint64_t step, uint64_t record,
                      JsonlLog *metrics, Error *error)
{
    log_info("the guard %s at record %" PRIu64 ", and training goes on",
             string_equals(how, "accepted") ? "accepts the data as the new normal"
                                            : "finds the data normal again",
             record);
    json_t *end = json_pack("{ss ss so}", "state", how, "time",
                            timestamp_format(timestamp_now()).text, "record", json_count(record));
    bool logged = log_event(metrics, step, how, end, error);
    json_object_set_new(last_trip(guard), "end", end);
    return logged;
}

static bool is_tripped(const GuardState *guard)
{
    return guard->passes_over && !json_object_get(last_trip(guard), "end");
}

void guard_events_remind(const GuardState *guard)
{
    if (is_tripped(guard))
        warn_of_trip("the guard is still tripped, as it was", last_trip(guard),
                     "If the change is real, send SIGUSR1.");
}

void guard_events_warn_at_end(const TrainState *state)
{
    if (is_tripped(&state->guard))
        log_warning(
            "the job ends while the guard is tripped, so the model is the last good one, of "
            "step %" PRIu64,
            json_get_count(last_trip(&state->guard), "good_step"));
    if (state->guard.skipped)
        log_warning("the guard has skipped %" PRIu64 " of %" PRIu64 " records",
                    state->guard.skipped, state->examples);
}

void guard_events_warn_of_suspicion(const GuardState *guard, bool publishes)
{
    if (guard->is_suspicious)
        log_warning("the last records have moved a signal of the guard, but were too few to trip "
                    "it. model/ has learned from them%s",
                    publishes ? ". published/ keeps the model from before the signal moved; a run "
                                "with guard.enabled = false publishes the newest"
                              : "");
}

/* The trips are copied, since another thread writes a checkpoint's state. */
json_t *guard_events_describe(const JobSettings *settings, const GuardState *guard)
{
    if (!has_guard(settings, guard))
        return NULL;
    return json_pack("{so sb so so}", "skipped", json_count(guard->skipped), "tripped",
                     is_tripped(guard), "trips", json_count(guard->trip_count), "events",
                     guard->trips ? json_deep_copy(guard->trips) : json_array());
}

void guard_events_restore(GuardState *guard, const json_t *saved)
{
    const json_t *trips = json_object_get(saved, "events");
    guard->skipped = json_get_count(saved, "skipped");
    guard->trip_count = json_get_count(saved, "trips");
    guard->trips = json_is_array(trips) ? json_deep_copy(trips) : NULL;
}

/* A field's name and its signal make one label, as in missing:C3. */
static void append_moved_signals(Bytes *page, const GuardState *guard)
{
    prometheus_describe(page, "guard_signal", "1 for each signal that has tripped the guard.");
    const json_t *signals = is_tripped(guard) ? json_object_get(last_trip(guard), "signals") : NULL;
    for (size_t i = 0; i < json_array_size(signals); i++) {
        const json_t *signal = json_array_get(signals, i);
        char *field = json_copy_text(json_object_get(signal, "field"));
        char *name = string_format("%s:%s", json_get_string(signal, "signal"), field);
        prometheus_sample(page, "guard_signal", "signal", name, 1);
        free(name);
        free(field);
    }
}

void guard_events_append_metrics(Bytes *page, const JobSettings *settings, const GuardState *guard)
{
    if (!has_guard(settings, guard))
        return;
    const json_t *last = last_trip(guard);
    prometheus_single(page, "guard_tripped", "1 while the guard is tripped.", is_tripped(guard));
    prometheus_single(page, "guard_suspicious", "1 while a signal moves, and publishing waits.",
                      guard->is_suspicious);
    prometheus_single(page, "guard_trips_total", "Trips of the guard, over all runs.",
                      (double)guard->trip_count);
    prometheus_single(page, "guard_skipped_total",
                      "Records discarded or passed over, over all runs.", (double)guard->skipped);
    prometheus_single(page, "guard_last_trip_record", "The record at which the guard last tripped.",
                      (double)json_get_count(last, "record"));
    prometheus_single(page, "guard_last_trip_timestamp_seconds",
                      "When the guard last tripped, or 0.",
                      (double)json_get_count(last, "unix_time"));
    append_moved_signals(page, guard);
}

static void append_trip_row(Bytes *page, const json_t *trip)
{
    const json_t *end = json_object_get(trip, "end");
    Bytes signals = {0};
    append_signals(&signals, trip);
    bytes_print(page, "\n<tr><th>");
    html_text(page, json_get_string(trip, "time"));
    bytes_print(page, "<td style='text-align:left;white-space:normal;min-width:16em'>");
    html_text(page, signals.data);
    bytes_print(page, "<td>%" PRIu64 "<td>%" PRIu64 "<td>%" PRIu64 "<td>",
                json_get_count(trip, "since"), json_get_count(trip, "record"),
                json_get_count(trip, "good_step"));
    html_text(page, json_get_string(end, "state"));
    if (end)
        bytes_print(page, " at record %" PRIu64, json_get_count(end, "record"));
    bytes_free(&signals);
}

void guard_events_append_report(Bytes *page, const JobSettings *settings, const GuardState *guard)
{
    if (!has_guard(settings, guard))
        return;
    bytes_print(page, "<section><h2>The guard</h2><p>");
    if (!guard->trip_count) {
        bytes_print(page, "It has not tripped.</section>\n");
        return;
    }
    if (is_tripped(guard))
        bytes_print(page, "<b>It is tripped, and the model is the last good one.</b> ");
    bytes_print(page,
                "Trips: %" PRIu64 ". Records skipped: %" PRIu64 ".<table><thead><tr><th>tripped"
                "<th style='text-align:left'>what moved<th>after record<th>found at record"
                "<th>back to step<th>end<tbody>",
                guard->trip_count, guard->skipped);
    for (size_t i = json_array_size(guard->trips); i-- > 0;)
        append_trip_row(page, json_array_get(guard->trips, i));
    bytes_print(page, "</table></section>\n");
}
