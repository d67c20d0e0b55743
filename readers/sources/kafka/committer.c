#include "readers/sources/kafka/committer.h"

#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "readers/sources/kafka/client.h"

#include <stdlib.h>
#include <string.h>

/* How long the last commit may hold up the end of the job. */
static const double LAST_COMMIT_SECONDS = 2;

struct Committer {
    Client client;
    rd_kafka_queue_t *answers;
    size_t unanswered;
    rd_kafka_topic_partition_list_t *newest; /* set if an older commit may overtake it */
};

static void note_answer(rd_kafka_t *handle, rd_kafka_resp_err_t code,
                        rd_kafka_topic_partition_list_t *offsets, void *context)
{
    (void)handle, (void)offsets;
    ((Committer *)context)->unanswered--;
    if (code)
        log_once("kafka: the group's offsets were not updated, so its lag may look too high: %s",
                 rd_kafka_err2str(code));
}

Committer *committer_open(const Config *config, const char *brokers)
{
    Committer *committer = memory_allocate(1, sizeof *committer);
    Error ignored; /* the consumer has reported the same */
    if (client_open(&committer->client, config, brokers, -1,
                    (const char *const[]){"session.timeout.ms", "3000", NULL}, &ignored))
        committer->answers = rd_kafka_queue_new(committer->client.handle);
    return committer;
}

static void send_commit(Committer *committer, const rd_kafka_topic_partition_list_t *offsets)
{
    if (offsets->cnt && !rd_kafka_commit_queue(committer->client.handle, offsets,
                                               committer->answers, note_answer, committer))
        committer->unanswered++;
}

void committer_send(Committer *committer, const Strings *topics, const NamedCursor *parts,
                    size_t count)
{
    if (!committer->answers)
        return;
    rd_kafka_topic_partition_list_t *offsets = rd_kafka_topic_partition_list_new((int)count);
    for (const NamedCursor *part = parts; part < parts + count; part++) {
        const char *topic = topic_of_part(topics, part->name);
        if (topic)
            rd_kafka_topic_partition_list_add(
                offsets, topic, (int32_t)strtol(part->name + strlen(topic) + 1, NULL, 10))
                ->offset = (int64_t)part->cursor.anchor;
    }
    rd_kafka_poll(committer->client.handle, 0);
    rd_kafka_queue_poll_callback(committer->answers, 0);
    if (committer->newest)
        rd_kafka_topic_partition_list_destroy(committer->newest);
    committer->newest = committer->unanswered ? rd_kafka_topic_partition_list_copy(offsets) : NULL;
    send_commit(committer, offsets);
    rd_kafka_topic_partition_list_destroy(offsets);
}

static void await_answers(Committer *committer, double deadline)
{
    while (committer->unanswered && clock_seconds() < deadline)
        rd_kafka_queue_poll_callback(committer->answers, 10);
}

void committer_close(Committer *committer)
{
    double deadline = clock_seconds() + LAST_COMMIT_SECONDS;
    await_answers(committer, deadline);
    if (committer->newest) { /* commits that wait for the coordinator are retried in any order */
        send_commit(committer, committer->newest);
        await_answers(committer, deadline);
        rd_kafka_topic_partition_list_destroy(committer->newest);
    }
    if (committer->answers)
        rd_kafka_queue_destroy(committer->answers);
    client_close(&committer->client);
    free(committer);
}
