#include "readers/sources/kafka/consumer.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "readers/sources/kafka/client.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WAIT_MILLISECONDS = 5, CHORES_EVERY = 4096 };

/* Messages for a time may still be on their way for a moment after it. */
enum { LATE_MILLISECONDS = 1000 };

static const double CHORE_SECONDS = 0.1, REST_SECONDS = 1, USUAL_REFRESH_SECONDS = 10;

/* A small fetch is still in the cache when it is decoded. In a merge each partition has a queue of
 * its own, so each gets less. */
static const char *const LIVE_TUNING[] = {"queued.max.messages.kbytes", "16384", "fetch.max.bytes",
                                          "2097152", NULL};
static const char *const MERGE_TUNING[] = {"queued.max.messages.kbytes", "4096", NULL};

typedef struct Lane {
    rd_kafka_queue_t *queue; /* in a merge */
    rd_kafka_message_t *head;
    Message message; /* the head's */
    bool caught_up;
} Lane;

typedef struct Consumer {
    Client client;
    KafkaOffsets offsets;
    const Strings *topics;
    bool endless;
    bool merges; /* its partitions by time; a live one does for a join, so that neither side runs
                    ahead */
    double chores_due, refresh_due, refresh_every, nudge_due;
    size_t nudges;
    TopicPartition *last; /* messages come in runs from one partition */
    const rd_kafka_topic_t *last_topic;
} Consumer;

static bool assign(Consumer *consumer, const TopicPartition *partition, bool again, Error *error)
{
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(list, partition->topic, partition->number)->offset =
        partition->next;
    rd_kafka_error_t *failure =
        again ? rd_kafka_incremental_unassign(consumer->client.handle, list) : NULL;
    if (!failure)
        failure = rd_kafka_incremental_assign(consumer->client.handle, list);
    rd_kafka_topic_partition_list_destroy(list);
    if (!failure)
        return true;
    error_set(error, "kafka: cannot read %s: %s", partition->part->name,
              rd_kafka_error_string(failure));
    rd_kafka_error_destroy(failure);
    return false;
}

/* All offsets are settled before any fetch starts, since a question waits behind a fetch. */
static bool start_partitions(Consumer *consumer, size_t first, double deadline, Error *error)
{
    KafkaOffsets *offsets = &consumer->offsets;
    for (size_t i = first; i < offsets->count; i++) {
        Extent extent;
        if (!client_extent(&consumer->client, offsets->partitions[i], &offsets->range, deadline,
                           &extent, error) ||
            !offsets_start(offsets, offsets->partitions[i], extent, error))
            return false;
    }
    offsets_flush(offsets);
    for (size_t i = first; i < offsets->count; i++) {
        TopicPartition *partition = offsets->partitions[i];
        Lane *lane = partition->reading = memory_allocate(1, sizeof *lane);
        if (consumer->merges && (lane->queue = rd_kafka_queue_get_partition(
                                     consumer->client.handle, partition->topic, partition->number)))
            rd_kafka_queue_forward(lane->queue, NULL);
        if (consumer->merges && !lane->queue)
            return error_set(error, "kafka: cannot read %s", partition->part->name);
        if (!partition->done && !assign(consumer, partition, false, error))
            return false;
    }
    return true;
}

/* Only the first time must the brokers answer; afterwards it is tried again later. */
static bool find_partitions(Consumer *consumer, Error *error)
{
    KafkaOffsets *offsets = &consumer->offsets;
    size_t known = offsets->count;
    int32_t first_count = 0;
    double deadline = known ? 0 : clock_seconds() + consumer->client.config->kafka.connect_timeout;
    for (size_t i = 0; i < consumer->topics->count; i++) {
        const char *topic = consumer->topics->items[i];
        int32_t count = 0;
        if (!client_count_partitions(&consumer->client, topic, deadline, &count, error) && !known)
            return false;
        first_count = i ? first_count : count;
        if (!known && count != first_count && consumer->offsets.sink->share.size > 1 &&
            consumer->merges) {
            error_usage(
                error,
                "kafka: %s has %d partitions and %s has %d, so several trainers cannot join them",
                consumer->topics->items[0], first_count, topic, count);
            return error_hint(error,
                              "Key both topics by the id, and give them as many partitions.");
        }
        for (int32_t number = 0; number < count; number++)
            if (!offsets_find(offsets, topic, number))
                offsets_add(offsets, topic, number);
    }
    consumer->refresh_due = clock_seconds() + consumer->refresh_every;
    return start_partitions(consumer, known, INFINITY, error);
}

static bool do_chores(Consumer *consumer, Error *error)
{
    double now = clock_seconds();
    if (now < consumer->chores_due)
        return true;
    consumer->chores_due = now + CHORE_SECONDS;
    rd_kafka_poll(consumer->client.handle, 0);
    for (size_t i = 0; i < consumer->offsets.count; i++) {
        const TopicPartition *partition = consumer->offsets.partitions[i];
        int64_t low, high;
        if (!rd_kafka_get_watermark_offsets(consumer->client.handle, partition->topic,
                                            partition->number, &low, &high) &&
            high >= partition->next)
            partition->part->available = (uint64_t)high;
    }
    if (client_is_stopped(&consumer->client))
        return error_set(error, "stopped");
    return !consumer->endless || now < consumer->refresh_due || find_partitions(consumer, error);
}

static bool is_behind(const TopicPartition *partition)
{
    return !partition->done && !((const Lane *)partition->reading)->caught_up;
}

/* Before version 2.2, a fetcher that has found its queue full sleeps for a second, however soon the
 * queue drains. Any request to its broker wakes it. Unless one partition is awaited, those that are
 * behind take turns. A leader that is down must not hold up the others, so silence earns a rest. */
static void nudge(Consumer *consumer, const TopicPartition *awaited)
{
    if (!consumer->client.stalls || consumer->client.is_cut_off ||
        clock_seconds() < consumer->nudge_due)
        return;
    const KafkaOffsets *offsets = &consumer->offsets;
    const TopicPartition *partition = awaited;
    for (size_t i = 0; !awaited && i < offsets->count && !(partition && is_behind(partition)); i++)
        partition = offsets->partitions[consumer->nudges++ % offsets->count];
    bool unanswered =
        partition && is_behind(partition) && !client_wake(&consumer->client, partition);
    consumer->nudge_due =
        clock_seconds() + (unanswered ? REST_SECONDS : WAIT_MILLISECONDS / 1000.0);
}

static Message unpack(Consumer *consumer, const rd_kafka_message_t *event)
{
    if (consumer->client.is_cut_off)
        client_note_contact(&consumer->client);
    int64_t time = rd_kafka_message_timestamp(event, NULL);
    return (Message){event->offset, time < 0 ? NO_TIME : time, event->payload, event->len};
}

static TopicPartition *partition_of(Consumer *consumer, const rd_kafka_message_t *event)
{
    if (!consumer->last || event->rkt != consumer->last_topic ||
        event->partition != consumer->last->number)
        consumer->last = event->rkt
                             ? offsets_find(&consumer->offsets, rd_kafka_topic_name(event->rkt),
                                            event->partition)
                             : NULL;
    consumer->last_topic = event->rkt;
    return consumer->last;
}

/* Anything but a message. */
static bool handle_event(Consumer *consumer, const rd_kafka_message_t *event, Error *error)
{
    TopicPartition *partition = partition_of(consumer, event);
    Extent extent;
    if (partition && event->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
        ((Lane *)partition->reading)->caught_up = true;
        partition->done |= consumer->offsets.range.stop == STOP_END;
        return offsets_reach(&consumer->offsets, partition, MINIMUM(event->offset, partition->end),
                             error);
    }
    if (partition && (event->err == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET ||
                      event->err == RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE))
        return client_extent(&consumer->client, partition, &consumer->offsets.range, INFINITY,
                             &extent, error) &&
               offsets_lose(&consumer->offsets, partition, extent, error) &&
               assign(consumer, partition, true, error);
    return client_note(&consumer->client, event->err, rd_kafka_message_errstr(event), error);
}

/* What has been gathered is sent before any wait. */
static bool next_event(Consumer *consumer, rd_kafka_queue_t *queue, const TopicPartition *awaited,
                       rd_kafka_message_t **event, Error *error)
{
    if ((*event = rd_kafka_consume_queue(queue, 0)))
        return true;
    offsets_flush(&consumer->offsets);
    nudge(consumer, awaited);
    *event = rd_kafka_consume_queue(queue, WAIT_MILLISECONDS);
    return *event || do_chores(consumer, error);
}

static bool read_live(Consumer *consumer, rd_kafka_queue_t *queue, Error *error)
{
    for (size_t count = 1;; count++) {
        rd_kafka_message_t *event;
        if (!next_event(consumer, queue, NULL, &event, error))
            return false;
        if (!event)
            continue;
        TopicPartition *partition = event->err ? NULL : partition_of(consumer, event);
        bool going = !event->err || handle_event(consumer, event, error);
        if (partition) {
            Message message = unpack(consumer, event);
            ((Lane *)partition->reading)->caught_up = false;
            going = offsets_deliver(&consumer->offsets, partition, &message, error);
        }
        rd_kafka_message_destroy(event);
        if (!going || (count % CHORES_EVERY == 0 && !do_chores(consumer, error)))
            return false;
    }
}

/* Waits until the partition has a head, or is done; or if it is live, until it has caught up. */
static bool advance(Consumer *consumer, TopicPartition *partition, Error *error)
{
    Lane *lane = partition->reading;
    const Range *range = &consumer->offsets.range;
    while (!partition->done && !lane->head) {
        rd_kafka_message_t *event;
        if (consumer->endless && lane->caught_up) {
            if (!(event = rd_kafka_consume_queue(lane->queue, 0)))
                return true;
        } else if (!next_event(consumer, lane->queue, partition, &event, error)) {
            return false;
        }
        if (!event) {
            partition->done =
                lane->caught_up && timestamp_now() >= range->stop_time + LATE_MILLISECONDS;
            continue;
        }
        bool going = !event->err || handle_event(consumer, event, error);
        if (!event->err && event->offset >= partition->next) {
            lane->message = unpack(consumer, event);
            lane->caught_up = false;
            partition->done = offsets_is_beyond(&consumer->offsets, partition, &lane->message);
            lane->head = partition->done ? NULL : event;
        }
        if (!lane->head)
            rd_kafka_message_destroy(event);
        if (!going)
            return false;
    }
    return true;
}

/* Partitions are listed by topic and number, so the first of equal times wins. */
static bool read_merged(Consumer *consumer, Error *error)
{
    KafkaOffsets *offsets = &consumer->offsets;
    for (size_t count = 1;; count++) {
        TopicPartition *earliest = NULL;
        Lane *best = NULL;
        for (size_t i = 0; i < offsets->count; i++) {
            Lane *lane = offsets->partitions[i]->reading;
            if (!lane->head && !advance(consumer, offsets->partitions[i], error))
                return false;
            if (lane->head && (!best || lane->message.time < best->message.time))
                earliest = offsets->partitions[i], best = lane;
        }
        if (!best && !consumer->endless)
            return true;
        if (!best) {
            offsets_flush(offsets);
            usleep(WAIT_MILLISECONDS * 1000);
        }
        if ((!best || count % CHORES_EVERY == 0) && !do_chores(consumer, error))
            return false;
        if (!best)
            continue;
        bool delivered = offsets_deliver(offsets, earliest, &best->message, error);
        rd_kafka_message_destroy(best->head);
        best->head = NULL;
        if (!delivered)
            return false;
    }
}

static void close_consumer(Consumer *consumer)
{
    for (size_t i = 0; i < consumer->offsets.count; i++) {
        Lane *lane = consumer->offsets.partitions[i]->reading;
        if (lane && lane->head)
            rd_kafka_message_destroy(lane->head);
        if (lane && lane->queue)
            rd_kafka_queue_destroy(lane->queue);
        free(lane);
    }
    if (consumer->client.handle)
        rd_kafka_assign(consumer->client.handle, NULL);
    client_close(&consumer->client);
    offsets_free(&consumer->offsets);
    free(consumer);
}

bool consume(const char *brokers, const Strings *topics, bool endless, Sink *sink, Error *error)
{
    const char *refresh = client_setting(sink->config, "topic.metadata.refresh.interval.ms");
    Consumer *consumer = memory_allocate(1, sizeof *consumer);
    *consumer = (Consumer){.offsets.sink = sink,
                           .topics = topics,
                           .endless = endless,
                           .merges = !endless || sink->config->data.clicks.count,
                           .refresh_every = refresh && strtod(refresh, NULL) > 0
                                                ? strtod(refresh, NULL) / 1000
                                                : USUAL_REFRESH_SECONDS};
    Range *range = &consumer->offsets.range;
    bool read = range_parse(range, sink->config, error);
    if (!endless && range->stop == STOP_NEVER)
        range->stop = STOP_END;
    read = read &&
           client_open(&consumer->client, sink->config, brokers, sink->stop,
                       consumer->merges ? MERGE_TUNING : LIVE_TUNING, error) &&
           find_partitions(consumer, error);
    if (read && !consumer->merges) {
        rd_kafka_queue_t *queue = rd_kafka_queue_get_consumer(consumer->client.handle);
        read = read_live(consumer, queue, error);
        rd_kafka_queue_destroy(queue);
    } else if (read) {
        read = read_merged(consumer, error);
    }
    offsets_flush(&consumer->offsets);
    close_consumer(consumer);
    return read;
}
