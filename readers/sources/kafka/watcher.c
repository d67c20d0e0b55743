#include "readers/sources/kafka/watcher.h"

#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "readers/sources/kafka/client.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { PAUSE_MILLISECONDS = 1000, REQUEST_MILLISECONDS = 2000 };

/* A leader election, or a topic's creation, can fail one request. */
enum { FAILURES_OF_A_PROBLEM = 2 };

/* Kafka's tools measure the lag from the last offset, even if a transaction is still open. */
static const char *const TUNING[] = {"isolation.level", "read_uncommitted", NULL};

struct Watcher {
    Sink *sink;
    Client client;
    char *brokers;
    int stop;
    pthread_t thread;
    unsigned failures; /* in a row */
    double failing_since;
    Reminder reminder;

    pthread_mutex_t lock; /* guards the rest */
    const TopicPartition **partitions;
    size_t count, capacity;
    StreamHealth health;
    char refusal[sizeof((StreamHealth){0}.cause)]; /* the consumer's; empty if there is none */
    bool is_refused;                               /* `health` has a cause that will not mend */
    double refused_since;
};

void watcher_add(Watcher *watcher, const TopicPartition *partition)
{
    pthread_mutex_lock(&watcher->lock);
    ARRAY_RESERVE(watcher->partitions, watcher->capacity, watcher->count + 1);
    watcher->partitions[watcher->count++] = partition;
    pthread_mutex_unlock(&watcher->lock);
}

void watcher_set_refusal(Watcher *watcher, const char *cause)
{
    pthread_mutex_lock(&watcher->lock);
    snprintf(watcher->refusal, sizeof watcher->refusal, "%s", cause ? cause : "");
    pthread_mutex_unlock(&watcher->lock);
}

bool watcher_check_refusal(Watcher *watcher, Error *error)
{
    pthread_mutex_lock(&watcher->lock);
    bool may_wait = !watcher->is_refused || clock_seconds() - watcher->refused_since <
                                                watcher->sink->config->kafka.connect_timeout;
    if (!may_wait)
        error_set(error, "%s", watcher->health.cause);
    pthread_mutex_unlock(&watcher->lock);
    return may_wait;
}

/* Asks for the partitions' ends, and stores them. Returns the first error, and its partition. */
static rd_kafka_resp_err_t update_ends(Watcher *watcher, const TopicPartition **failed)
{
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);
    pthread_mutex_lock(&watcher->lock);
    for (size_t i = 0; i < watcher->count; i++)
        rd_kafka_topic_partition_list_add(list, watcher->partitions[i]->topic,
                                          watcher->partitions[i]->number)
            ->offset = RD_KAFKA_OFFSET_END;
    pthread_mutex_unlock(&watcher->lock);
    size_t count = (size_t)list->cnt;
    rd_kafka_resp_err_t overall = RD_KAFKA_RESP_ERR_NO_ERROR, first = overall;
    if (count)
        overall = rd_kafka_offsets_for_times(watcher->client.handle, list, REQUEST_MILLISECONDS);

    pthread_mutex_lock(&watcher->lock);
    for (size_t i = 0; i < count; i++) {
        const TopicPartition *partition = watcher->partitions[i];
        const rd_kafka_topic_partition_t *answer =
            rd_kafka_topic_partition_list_find(list, partition->topic, partition->number);
        bool is_known = !answer->err && answer->offset >= 0;
        if (is_known)
            partition->part->available = (uint64_t)answer->offset;
        else if (watcher->failures + 1 >= FAILURES_OF_A_PROBLEM)
            partition->part->available = END_UNKNOWN;
        if (!is_known && !first) {
            first = answer->err ? answer->err : overall;
            *failed = partition;
        }
    }
    pthread_mutex_unlock(&watcher->lock);
    rd_kafka_topic_partition_list_destroy(list);
    return first;
}

/* Returns whether the brokers answer. If not, `problem` says why, and `is_refused` whether someone
 * has to act. */
static bool ask_brokers(Watcher *watcher, Error *problem, bool *is_refused)
{
    const TopicPartition *failed = NULL;
    rd_kafka_resp_err_t code = update_ends(watcher, &failed);
    rd_kafka_poll(watcher->client.handle, 0);
    if (!code) {
        client_note_contact(&watcher->client);
        watcher->failures = 0;
        return true;
    }
    if (!watcher->failures++)
        watcher->failing_since = clock_seconds();
    if (watcher->failures < FAILURES_OF_A_PROBLEM || client_is_stopped(&watcher->client))
        return true;
    *is_refused = client_diagnose(&watcher->client, failed, code, problem);
    return false;
}

static void log_change(Watcher *watcher, const StreamHealth *health, StreamState before)
{
    if (health->state != STREAM_CONNECTED && reminder_is_due(&watcher->reminder))
        log_warning("%s; retrying", health->cause);
    else if (health->state == STREAM_CONNECTED && before != STREAM_CONNECTED)
        log_info("kafka: the brokers answer again");
}

static void check_health(Watcher *watcher)
{
    Error problem;
    bool is_refused = false, is_answered = ask_brokers(watcher, &problem, &is_refused);
    double now = clock_seconds();
    pthread_mutex_lock(&watcher->lock);
    if (*watcher->refusal && !is_refused) {
        is_answered = error_set(&problem, "%s", watcher->refusal);
        is_refused = true;
    }
    StreamHealth health = {STREAM_CONNECTED, ""};
    if (!is_answered) {
        bool is_long = now - watcher->failing_since >= watcher->sink->config->kafka.connect_timeout;
        health.state = is_refused || is_long ? STREAM_FAILED : STREAM_RETRYING;
        snprintf(health.cause, sizeof health.cause, "%.*s", (int)sizeof health.cause - 1,
                 problem.message);
    }
    if (is_answered || is_refused != watcher->is_refused) {
        watcher->refused_since = now;
        watcher->reminder = (Reminder){0};
    }
    watcher->is_refused = is_refused;
    StreamState before = watcher->health.state;
    watcher->health = health;
    pthread_mutex_unlock(&watcher->lock);
    log_change(watcher, &health, before);
    watcher->sink->report(watcher->sink, &health);
}

/* A job that ends within the first pause opens no further connection. */
static void *watch(void *argument)
{
    Watcher *watcher = argument;
    if (await_readable(watcher->stop, PAUSE_MILLISECONDS))
        return NULL;
    Error error;
    if (client_open(&watcher->client, watcher->sink->config, watcher->brokers, watcher->stop,
                    TUNING, &error)) {
        do
            check_health(watcher);
        while (!await_readable(watcher->stop, PAUSE_MILLISECONDS));
    } else {
        log_warning("%s; the lag will not be measured", error.message);
    }
    client_close(&watcher->client);
    return NULL;
}

static void free_watcher(Watcher *watcher)
{
    if (watcher->stop >= 0)
        close(watcher->stop);
    free((void *)watcher->partitions);
    free(watcher->brokers);
    free(watcher);
}

Watcher *watcher_start(const char *brokers, Sink *sink, Error *error)
{
    Watcher *watcher = memory_allocate(1, sizeof *watcher);
    *watcher = (Watcher){.sink = sink,
                         .brokers = string_copy(brokers),
                         .stop = eventfd(0, EFD_CLOEXEC),
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .health.state = STREAM_CONNECTED};
    sink->report(sink, &watcher->health);
    if (watcher->stop < 0)
        error_system(error, "cannot watch %s", brokers);
    else if (thread_start(&watcher->thread, "kafka-watcher", watch, watcher, error))
        return watcher;
    free_watcher(watcher);
    return NULL;
}

void watcher_stop(Watcher *watcher)
{
    if (!watcher)
        return;
    eventfd_write(watcher->stop, 1);
    pthread_join(watcher->thread, NULL);
    free_watcher(watcher);
}
