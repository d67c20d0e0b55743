#include "trainer/telemetry/monitor.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/serve/deadlines.h"
#include "trainer/serve/http.h"
#include "trainer/telemetry/challenger_metrics.h"
#include "trainer/telemetry/guard_events.h"
#include "trainer/telemetry/milestone.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* /healthz says "stuck" after so many seconds without an update, even during an evaluation. */
static const double STUCK_AFTER = 300;

enum { MOST_CONNECTIONS = 32, IDLE_SECONDS = 30 };

struct Monitor {
    struct MHD_Daemon *daemon;
    Deadlines *deadlines;
    Recent recent;
    uint64_t examples;
    double speed, counted_at;

    pthread_mutex_t lock;
    Bytes page;
    StreamHealth health;
    double written_at; /* 0 until training starts */
};

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *body,
                              size_t *body_size, void **request)
{
    (void)version, (void)body, (void)body_size, (void)request;
    Monitor *monitor = context;
    deadlines_renew(monitor->deadlines, connection);
    if (strcmp(url, "/metrics") != 0 && strcmp(url, "/healthz") != 0)
        return http_say(connection, MHD_HTTP_NOT_FOUND, "the routes are /metrics and /healthz");
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return http_say(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "use GET");
    pthread_mutex_lock(&monitor->lock);
    enum MHD_Result result;
    if (!strcmp(url, "/metrics"))
        result = http_reply(connection, MHD_HTTP_OK, monitor->page.data, monitor->page.size, NULL);
    else if (monitor->written_at == 0)
        result = http_say(connection, MHD_HTTP_SERVICE_UNAVAILABLE, "starting");
    else if (clock_seconds() - monitor->written_at > STUCK_AFTER)
        result = http_say(connection, MHD_HTTP_SERVICE_UNAVAILABLE, "stuck");
    else if (monitor->health.state == STREAM_FAILED)
        result = http_say(connection, MHD_HTTP_SERVICE_UNAVAILABLE, monitor->health.cause);
    else
        result = http_say(connection, MHD_HTTP_OK, "ok");
    pthread_mutex_unlock(&monitor->lock);
    return result;
}

Monitor *monitor_open(const Config *config, Error *error)
{
    Monitor *monitor = memory_allocate(1, sizeof *monitor);
    pthread_mutex_init(&monitor->lock, NULL);
    Bytes bound = {0};
    int listener = http_listen(config->job.metrics_listen, &bound, error);
    if (listener >= 0)
        monitor->deadlines = deadlines_start(listener, MOST_CONNECTIONS, IDLE_SECONDS, error);
    if (monitor->deadlines)
        monitor->daemon = MHD_start_daemon(
            MHD_USE_AUTO_INTERNAL_THREAD, 0, NULL, NULL, answer, monitor, MHD_OPTION_LISTEN_SOCKET,
            listener, MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT,
            IDLE_SECONDS, MHD_OPTION_NOTIFY_CONNECTION, deadlines_track, monitor->deadlines,
            MHD_OPTION_END);
    if (monitor->daemon)
        log_info("metrics are at http://%s/metrics", bound.data);
    else if (monitor->deadlines)
        error_set(error, "cannot serve metrics on %s", bound.data);
    bytes_free(&bound);
    if (monitor->daemon)
        return monitor;
    monitor_close(monitor);
    return NULL;
}

void monitor_close(Monitor *monitor)
{
    if (!monitor)
        return;
    if (monitor->daemon)
        MHD_stop_daemon(monitor->daemon);
    deadlines_stop(monitor->deadlines);
    bytes_free(&monitor->page);
    free(monitor);
}

static void describe_join(Bytes *page, const Learner *learner)
{
    if (!learner->settings->config->data.clicks.count)
        return;
    prometheus_describe(page, "join_events_total", "Events counted by the join, over all runs.");
    for (JoinCount what = 0; what < JOIN_COUNTS; what++)
        prometheus_sample(page, "join_events_total", "kind", JOIN_COUNT_NAMES[what],
                          (double)learner->state->counters.joined[what]);
}

static void describe_table(Bytes *page, const Learner *learner)
{
    const Model *model = learner->model;
    prometheus_single(page, "table_ids", "Rows in the embedding table.",
                      (double)learner->state->counters.ids);
    prometheus_single(page, "table_bytes", "Memory that the table takes.",
                      (double)learner->state->counters.bytes);
    prometheus_single(page, "cut_crosses_total", "Crosses with too many products, over all runs.",
                      (double)learner->state->counters.cut_crosses);
    prometheus_describe(page, "table_evictions_total", "Rows dropped since this process started.");
    prometheus_sample(page, "table_evictions_total", "reason", "age",
                      (double)learner->state->counters.evicted_by_age);
    prometheus_sample(page, "table_evictions_total", "reason", "memory",
                      (double)learner->state->counters.evicted_at_limit);

    prometheus_describe(page, "unseen_id_rate",
                        "The share of a field's recent ids that had no row.");
    for (size_t i = 0;
         learner->feature_stats.features && !learner->pass.remote && i < model->spec.count; i++) {
        const FeatureCounts *counts = &learner->feature_stats.features[i];
        bool is_bucket =
            i >= model->spec.categories && i < model->spec.categories + model->spec.numbers;
        if (counts->values > 0 && !is_bucket)
            prometheus_sample(page, "unseen_id_rate", "field", model->spec.features[i].name,
                              counts->unseen / counts->values);
    }
}

void monitor_update(Monitor *monitor, const Learner *learner, const ServiceStatus *status)
{
    double now = clock_seconds();
    if (monitor->counted_at == 0)
        recent_start(&monitor->recent, learner->state);
    if (now - monitor->counted_at >= 1) {
        monitor->speed = monitor->counted_at > 0
                             ? (double)(learner->state->examples - monitor->examples) /
                                   (now - monitor->counted_at)
                             : 0;
        monitor->examples = learner->state->examples;
        monitor->counted_at = now;
    }
    Metrics recent = recent_measure(&monitor->recent, learner->state);
    Bytes page = {0};
    prometheus_single(&page, "steps_total", "Steps trained, over all runs.",
                      (double)learner->state->step);
    prometheus_single(&page, "examples_total",
                      "Examples trained, or skipped by the guard, over all runs.",
                      (double)learner->state->examples);
    prometheus_single(&page, "bad_records_total", "Records skipped, over all runs.",
                      (double)learner->state->counters.bad);
    prometheus_describe(&page, "dropped_records_total",
                        "Records that were not bad and gave no example, by reason.");
    for (Drop why = 0; why < DROPS; why++)
        prometheus_sample(&page, "dropped_records_total", "reason", DROP_KEYS[why],
                          (double)learner->state->counters.dropped[why]);
    prometheus_single(&page, "time_outliers_total",
                      "Records whose time was not believed, over all runs.",
                      (double)learner->state->counters.outliers);
    prometheus_single(&page, "rows_per_second", "Examples trained in the last second.",
                      monitor->speed);
    prometheus_single(&page, "recent_loss",
                      "Loss of recent examples, scored before they were learned.", recent.loss);
    prometheus_single(&page, "recent_auc", "AUC of recent examples.", recent.auc);
    prometheus_single(&page, "recent_calibration",
                      "Predicted over actual clicks of recent examples.", recent.calibration);
    prometheus_single(&page, "ring_fill", "How full the queue of batches is, from 0 to 1.",
                      loader_fill(status->loader));
    prometheus_single(&page, "checkpoint_age_seconds",
                      "Time since the last checkpoint, or since the start.",
                      now - status->saved_at);
    prometheus_single(&page, "published_version", "The newest published model, or 0.",
                      (double)status->published_version);
    prometheus_single(&page, "publish_withheld", "1 while the loss is above publish.max_loss.",
                      status->is_withholding);
    prometheus_single(&page, "synthetic", "1 if any of the training data were generated.",
                      learner->state->synthetic);
    describe_table(&page, learner);
    challenger_metrics_expose(learner->challengers, &page);
    input_status_expose(&status->inputs, &page);
    if (status->processes)
        process_stats_expose(status->processes, &page);
    describe_join(&page, learner);
    guard_events_append_metrics(&page, learner->settings, &learner->state->guard);

    pthread_mutex_lock(&monitor->lock);
    bytes_free(&monitor->page);
    monitor->page = page;
    monitor->health = status->inputs.health;
    monitor->written_at = now;
    pthread_mutex_unlock(&monitor->lock);
}
