#include "readers/sources/kafka/consumer.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "readers/sources/kafka/client.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WAIT_MILLISECONDS = 5, HOUSEKEEPING_EVERY = 4096 };

/* A message may arrive this long after its timestamp. */
enum { LATE_MILLISECONDS = 1000 };

static const double HOUSEKEEPING_SECONDS = 0.1, BACKOFF_SECONDS = 1, USUAL_REFRESH_SECONDS = 10;

/* A small fetch is still in the CPU cache when it is decoded. In a merge each partition has its own
 * queue, so the queues are smaller. */
static const char *const LIVE_TUNING[] = {"queued.max.messages.kbytes", "16384", "fetch.max.bytes",
                                          "2097152", NULL};
static const char *const MERGE_TUNING[] = {"queued.max.messages.kbytes", "4096", NULL};

typedef struct PartitionQueue {
    rd_kafka_queue_t *queue; /* in a merge */
    rd_kafka_message_t *head;
    Message message; /* the contents of `head` */
    bool caught_up;
} PartitionQueue;

typedef struct Consumer {
    Client client;
    KafkaOffsets offsets;
    const Strings *topics;
    bool endless;
    bool merges; /* partitions by time; a live join does too, so that neither side runs ahead */
    double housekeeping_due, refresh_due, refresh_every, wake_due;
    size_t wakes;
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

/* All offsets are looked up before any fetch starts, since a lookup would queue behind a fetch. */
static bool start_partitions(Consumer *consumer, size_t first, double deadline, Error *error)
{
    KafkaOffsets *offsets = &consumer->offsets;
    for (size_t i = first; i < offsets->count; i++) {
        Watermarks watermarks;
        if (!client_watermarks(&consumer->client, offsets->partitions[i], &offsets->range, deadline,
                               &watermarks, error) ||
            !offsets_start(offsets, offsets->partitions[i], watermarks, error))
            return false;
    }
    offsets_flush(offsets);
    for (size_t i = first; i < offsets->count; i++) {
        TopicPartition *partition = offsets->partitions[i];
        PartitionQueue *pending = partition->reading = memory_allocate(1, sizeof *pending);
        if (consumer->merges && (pending->queue = rd_kafka_queue_get_partition(
                                     consumer->client.handle, partition->topic, partition->number)))
            rd_kafka_queue_forward(pending->queue, NULL);
        if (consumer->merges && !pending->queue)
            return error_set(error, "kafka: cannot read %s", partition->part->name);
        if (!partition->done && !assign(consumer, partition, false, error))
            return false;
    }
    return true;
}

/* The brokers must answer on the first call. A later call that fails is retried at the next
 * refresh. */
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
        if (!known && count != first_count && consumer->offsets.sink->assigned.size > 1 &&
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

static bool do_housekeeping(Consumer *consumer, Error *error)
{
    double now = clock_seconds();
    if (now < consumer->housekeeping_due)
        return true;
    consumer->housekeeping_due = now + HOUSEKEEPING_SECONDS;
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
    return !partition->done && !((const PartitionQueue *)partition->reading)->caught_up;
}

/* Before librdkafka 2.2, a fetcher that finds its queue full sleeps for a second, however soon the
 * queue drains. Any request to its broker wakes it. This wakes the `awaited` partition, or else
 * each lagging partition in turn. It backs off if there is no answer, so that a leader that is down
 * does not hold up the others. */
static void wake_fetcher(Consumer *consumer, const TopicPartition *awaited)
{
    if (!consumer->client.stalls || consumer->client.is_in_outage ||
        clock_seconds() < consumer->wake_due)
        return;
    const KafkaOffsets *offsets = &consumer->offsets;
    const TopicPartition *partition = awaited;
    for (size_t i = 0; !awaited && i < offsets->count && !(partition && is_behind(partition)); i++)
        partition = offsets->partitions[consumer->wakes++ % offsets->count];
    bool unanswered =
        partition && is_behind(partition) && !client_wake(&consumer->client, partition);
    consumer->wake_due =
        clock_seconds() + (unanswered ? BACKOFF_SECONDS : WAIT_MILLISECONDS / 1000.0);
}

static Message unpack(Consumer *consumer, const rd_kafka_message_t *event)
{
    if (consumer->client.is_in_outage)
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

/* Handles an event that is not a message: the end of a partition, or an error. */
static bool handle_event(Consumer *consumer, const rd_kafka_message_t *event, Error *error)
{
    TopicPartition *partition = partition_of(consumer, event);
    Watermarks watermarks;
    if (partition && event->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
        ((PartitionQueue *)partition->reading)->caught_up = true;
        partition->done |= consumer->offsets.range.stop == STOP_END;
        return offsets_reach(&consumer->offsets, partition, MINIMUM(event->offset, partition->end),
                             error);
    }
    if (partition && (event->err == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET ||
                      event->err == RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE))
        return client_watermarks(&consumer->client, partition, &consumer->offsets.range, INFINITY,
                                 &watermarks, error) &&
               offsets_lose(&consumer->offsets, partition, watermarks, error) &&
               assign(consumer, partition, true, error);
    return client_note(&consumer->client, event->err, rd_kafka_message_errstr(event), error);
}

/* Gets the next event, if there is one soon. The current chunk is submitted before any wait. */
static bool next_event(Consumer *consumer, rd_kafka_queue_t *queue, const TopicPartition *awaited,
                       rd_kafka_message_t **event, Error *error)
{
    if ((*event = rd_kafka_consume_queue(queue, 0)))
        return true;
    offsets_flush(&consumer->offsets);
    wake_fetcher(consumer, awaited);
    *event = rd_kafka_consume_queue(queue, WAIT_MILLISECONDS);
    return *event || do_housekeeping(consumer, error);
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
            ((PartitionQueue *)partition->reading)->caught_up = false;
            going = offsets_deliver(&consumer->offsets, partition, &message, error);
        }
        rd_kafka_message_destroy(event);
        if (!going || (count % HOUSEKEEPING_EVERY == 0 && !do_housekeeping(consumer, error)))
            return false;
    }
}

/* Waits until the partition has a next message or is done. A live partition that has caught up does
 * not wait. */
static bool advance(Consumer *consumer, TopicPartition *partition, Error *error)
{
    PartitionQueue *pending = partition->reading;
    const Range *range = &consumer->offsets.range;
    while (!partition->done && !pending->head) {
        rd_kafka_message_t *event;
        if (consumer->endless && pending->caught_up) {
            if (!(event = rd_kafka_consume_queue(pending->queue, 0)))
                return true;
        } else if (!next_event(consumer, pending->queue, partition, &event, error)) {
            return false;
        }
        if (!event) {
            partition->done =
                pending->caught_up && timestamp_now() >= range->stop_time + LATE_MILLISECONDS;
            continue;
        }
        bool going = !event->err || handle_event(consumer, event, error);
        if (!event->err && event->offset >= partition->next) {
            pending->message = unpack(consumer, event);
            pending->caught_up = false;
            partition->done = offsets_is_beyond(&consumer->offsets, partition, &pending->message);
            pending->head = partition->done ? NULL : event;
        }
        if (!pending->head)
            rd_kafka_message_destroy(event);
        if (!going)
            return false;
    }
    return true;
}

/* Partitions are sorted by topic and number, and of messages with equal times the first is
 * taken. */
static bool read_merged(Consumer *consumer, Error *error)
{
    KafkaOffsets *offsets = &consumer->offsets;
    for (size_t count = 1;; count++) {
        TopicPartition *earliest = NULL;
        PartitionQueue *best = NULL;
        for (size_t i = 0; i < offsets->count; i++) {
            PartitionQueue *pending = offsets->partitions[i]->reading;
            if (!pending->head && !advance(consumer, offsets->partitions[i], error))
                return false;
            if (pending->head && (!best || pending->message.time < best->message.time))
                earliest = offsets->partitions[i], best = pending;
        }
        if (!best && !consumer->endless)
            return true;
        if (!best) {
            offsets_flush(offsets);
            usleep(WAIT_MILLISECONDS * 1000);
        }
        if ((!best || count % HOUSEKEEPING_EVERY == 0) && !do_housekeeping(consumer, error))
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
        PartitionQueue *pending = consumer->offsets.partitions[i]->reading;
        if (pending && pending->head)
            rd_kafka_message_destroy(pending->head);
        if (pending && pending->queue)
            rd_kafka_queue_destroy(pending->queue);
        free(pending);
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
