#include "readers/sources/kafka/committer.h"

#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "readers/sources/kafka/client.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* How long the last commit may hold up the end of the job. */
static const double LAST_COMMIT_SECONDS = 2;

enum { POLL_MILLISECONDS = 10 };

struct Committer {
    Client client;
    rd_kafka_queue_t *answers;
    pthread_t thread;
    bool is_running;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    rd_kafka_topic_partition_list_t *newest; /* that has not been sent, or NULL */
    _Atomic double deadline;                 /* infinite until the committer is closed */
};

static void note_answer(rd_kafka_t *handle, rd_kafka_resp_err_t code,
                        rd_kafka_topic_partition_list_t *offsets, void *context)
{
    (void)handle, (void)offsets, (void)context;
    if (code)
        log_once("kafka: the group's offsets were not updated, so its lag may look too high: %s",
                 rd_kafka_err2str(code));
}

/* Returns NULL once the committer is closed and nothing is left to send. */
static rd_kafka_topic_partition_list_t *await_offsets(Committer *committer)
{
    pthread_mutex_lock(&committer->lock);
    while (!committer->newest && isinf(committer->deadline))
        pthread_cond_wait(&committer->changed, &committer->lock);
    rd_kafka_topic_partition_list_t *offsets = committer->newest;
    committer->newest = NULL;
    pthread_mutex_unlock(&committer->lock);
    return offsets;
}

/* librdkafka retries the commits that wait for the coordinator in any order, so an older one could
 * overtake a newer. This thread therefore sends one at a time. */
static void *commit_in_order(void *argument)
{
    Committer *committer = argument;
    rd_kafka_t *handle = committer->client.handle;
    for (rd_kafka_topic_partition_list_t *offsets; (offsets = await_offsets(committer));) {
        bool is_awaited =
            clock_seconds() < committer->deadline &&
            !rd_kafka_commit_queue(handle, offsets, committer->answers, note_answer, NULL);
        rd_kafka_topic_partition_list_destroy(offsets);
        while (is_awaited && clock_seconds() < committer->deadline) {
            rd_kafka_poll(handle, 0);
            is_awaited = !rd_kafka_queue_poll_callback(committer->answers, POLL_MILLISECONDS);
        }
    }
    return NULL;
}

Committer *committer_open(const Config *config, const char *brokers)
{
    Committer *committer = memory_allocate(1, sizeof *committer);
    pthread_mutex_init(&committer->lock, NULL);
    pthread_cond_init(&committer->changed, NULL);
    committer->deadline = INFINITY;
    Error error;
    if (!client_open(&committer->client, config, brokers, -1,
                     (const char *const[]){"session.timeout.ms", "3000", NULL}, &error))
        return committer; /* the consumer has reported the same error */
    committer->answers = rd_kafka_queue_new(committer->client.handle);
    committer->is_running =
        thread_start(&committer->thread, "committer", commit_in_order, committer, &error);
    if (!committer->is_running)
        log_warning("kafka: the group's offsets will not be updated: %s", error.message);
    return committer;
}

void committer_send(Committer *committer, const Strings *topics, const NamedCursor *parts,
                    size_t count)
{
    if (!committer->is_running)
        return;
    rd_kafka_topic_partition_list_t *offsets = rd_kafka_topic_partition_list_new((int)count);
    for (const NamedCursor *part = parts; part < parts + count; part++) {
        const char *topic = topic_of_part(topics, part->name);
        if (topic)
            rd_kafka_topic_partition_list_add(
                offsets, topic, (int32_t)strtol(part->name + strlen(topic) + 1, NULL, 10))
                ->offset = (int64_t)part->cursor.anchor;
    }
    rd_kafka_topic_partition_list_t *unsent = offsets;
    pthread_mutex_lock(&committer->lock);
    if (offsets->cnt) {
        unsent = committer->newest;
        committer->newest = offsets;
    }
    pthread_cond_signal(&committer->changed);
    pthread_mutex_unlock(&committer->lock);
    if (unsent)
        rd_kafka_topic_partition_list_destroy(unsent);
}

void committer_close(Committer *committer)
{
    pthread_mutex_lock(&committer->lock);
    committer->deadline = clock_seconds() + LAST_COMMIT_SECONDS;
    pthread_cond_signal(&committer->changed);
    pthread_mutex_unlock(&committer->lock);
    if (committer->is_running)
        pthread_join(committer->thread, NULL);
    if (committer->answers)
        rd_kafka_queue_destroy(committer->answers);
    client_close(&committer->client);
    free(committer);
}
