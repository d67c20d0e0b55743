#include "readers/sources/kafka/fetcher.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/loader/known_schemas.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static const double HOUSEKEEPING_SECONDS = 0.1, BACKOFF_SECONDS = 1, USUAL_REFRESH_SECONDS = 10;

/* A topic cannot be deleted, created and filled within a shorter silence. */
static const double SUSPECT_SILENCE = 0.25;

/* A small fetch is still in the CPU cache when it is decoded. If each partition has its own queue,
 * the queues are smaller. */
static const char *const ONE_QUEUE_TUNING[] = {"queued.max.messages.kbytes", "16384",
                                               "fetch.max.bytes", "2097152", NULL};
static const char *const MANY_QUEUES_TUNING[] = {"queued.max.messages.kbytes", "4096", NULL};

/* Starts to fetch the partition. If it was assigned before, its queued messages are dropped. */
static bool assign(Fetcher *fetcher, const TopicPartition *partition, bool again, Error *error)
{
    FetchState *state = partition->reading;
    state->restarts++;
    state->needs_check = false;
    state->heard_at = clock_seconds();
    state->end = -1;
    state->caught_up &= fetcher->endless;
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(list, partition->topic, partition->number)->offset =
        offsets_first_to_fetch(partition);
    rd_kafka_error_t *failure =
        again ? rd_kafka_incremental_unassign(fetcher->client.handle, list) : NULL;
    if (!failure)
        failure = rd_kafka_incremental_assign(fetcher->client.handle, list);
    rd_kafka_topic_partition_list_destroy(list);
    if (!failure)
        return true;
    error_set(error, "kafka: cannot read %s: %s", partition->part->name,
              rd_kafka_error_string(failure));
    rd_kafka_error_destroy(failure);
    return false;
}

static bool begin_fetching(Fetcher *fetcher, TopicPartition *partition, Error *error)
{
    FetchState *state = partition->reading = memory_allocate(1, sizeof *state);
    if (fetcher->has_partition_queues) {
        state->queue = rd_kafka_queue_get_partition(fetcher->client.handle, partition->topic,
                                                    partition->number);
        if (!state->queue)
            return error_set(error, "kafka: cannot read %s", partition->part->name);
        rd_kafka_queue_forward(state->queue, NULL);
    }
    if (partition->done)
        return true;
    watcher_add(fetcher->watcher, partition);
    return assign(fetcher, partition, false, error);
}

/* All offsets are looked up before any fetch starts, since a lookup would queue behind a fetch. */
static bool start_partitions(Fetcher *fetcher, size_t first, double deadline, Error *error)
{
    KafkaOffsets *offsets = &fetcher->offsets;
    for (size_t i = first; i < offsets->count; i++) {
        Watermarks watermarks;
        if (!client_watermarks(&fetcher->client, offsets->partitions[i], &offsets->range, deadline,
                               &watermarks, error) ||
            !offsets_start(offsets, offsets->partitions[i], watermarks, error))
            return false;
    }
    offsets_flush(offsets);
    if (!fetcher->watcher)
        fetcher->watcher = watcher_start(fetcher->client.brokers, offsets->sink, error);
    if (!fetcher->watcher)
        return false;
    for (size_t i = first; i < offsets->count; i++)
        if (!begin_fetching(fetcher, offsets->partitions[i], error))
            return false;
    return true;
}

static void add_partitions(KafkaOffsets *offsets, const char *topic, int32_t count)
{
    for (int32_t number = 0; number < count; number++)
        if (!offsets_find(offsets, topic, number))
            offsets_add(offsets, topic, number);
}

/* The brokers must answer within kafka.connect_timeout. */
static bool find_first_partitions(Fetcher *fetcher, Error *error)
{
    KafkaOffsets *offsets = &fetcher->offsets;
    double deadline = clock_seconds() + fetcher->client.config->kafka.connect_timeout;
    int32_t first_count = 0;
    for (size_t i = 0; i < fetcher->topics->count; i++) {
        const char *topic = fetcher->topics->items[i];
        int32_t count = 0;
        if (!client_count_partitions(&fetcher->client, topic, deadline, &count, error))
            return false;
        first_count = i ? first_count : count;
        if (count != first_count && offsets->sink->assigned.size > 1 &&
            fetcher->has_partition_queues) {
            error_usage(
                error,
                "kafka: %s has %d partitions and %s has %d, so several trainers cannot join them",
                fetcher->topics->items[0], first_count, topic, count);
            return error_hint(error,
                              "Key both topics by the id, and give them as many partitions.");
        }
        add_partitions(offsets, topic, count);
    }
    offsets->cluster = client_cluster(&fetcher->client);
    fetcher->refresh_due = clock_seconds() + fetcher->refresh_every;
    return start_partitions(fetcher, 0, deadline, error);
}

/* A request that fails is repeated at the next refresh. */
static bool find_added_partitions(Fetcher *fetcher, Error *error)
{
    size_t known = fetcher->offsets.count;
    for (size_t i = 0; i < fetcher->topics->count; i++) {
        int32_t count = 0;
        client_count_partitions(&fetcher->client, fetcher->topics->items[i], 0, &count, error);
        add_partitions(&fetcher->offsets, fetcher->topics->items[i], count);
    }
    fetcher->refresh_due = clock_seconds() + fetcher->refresh_every;
    return start_partitions(fetcher, known, INFINITY, error);
}

/* Marks every partition for a check during an outage. A partition that was refused is fetched anew
 * each second, because librdkafka reports an error only once, and does not report its end. */
static bool review_errors(Fetcher *fetcher, Error *error)
{
    const char *cause = fetcher->client.is_refused ? fetcher->client.last_error.message : NULL;
    for (size_t i = 0; i < fetcher->offsets.count; i++) {
        TopicPartition *partition = fetcher->offsets.partitions[i];
        FetchState *state = partition->reading;
        state->needs_check |= fetcher->client.is_in_outage;
        if (!state->is_refused || partition->done)
            continue;
        cause = fetcher->refusal.message;
        if (clock_seconds() - state->heard_at < BACKOFF_SECONDS)
            continue;
        partition->is_checking = true;
        if (!assign(fetcher, partition, true, error))
            return false;
    }
    watcher_set_refusal(fetcher->watcher, cause);
    return true;
}

bool fetcher_do_housekeeping(Fetcher *fetcher, Error *error)
{
    double now = clock_seconds();
    if (now < fetcher->housekeeping_due)
        return true;
    fetcher->housekeeping_due = now + HOUSEKEEPING_SECONDS;
    rd_kafka_poll(fetcher->client.handle, 0);
    if (client_is_stopped(&fetcher->client))
        return error_set(error, "stopped");
    if (!review_errors(fetcher, error))
        return false;
    if (!fetcher->endless)
        return watcher_check_refusal(fetcher->watcher, error);
    return now < fetcher->refresh_due || find_added_partitions(fetcher, error);
}

static bool is_behind(const TopicPartition *partition)
{
    return !partition->done && !((const FetchState *)partition->reading)->caught_up;
}

/* Before librdkafka 2.2, a fetcher that finds its queue full sleeps for a second, however soon the
 * queue drains. Any request to its broker wakes it. This wakes the `awaited` partition, or else
 * each lagging partition in turn. It backs off if there is no answer, so that a leader that is down
 * does not hold up the others. */
static void wake_librdkafka(Fetcher *fetcher, const TopicPartition *awaited)
{
    if (!fetcher->client.stalls || fetcher->client.is_in_outage ||
        clock_seconds() < fetcher->wake_due)
        return;
    const KafkaOffsets *offsets = &fetcher->offsets;
    const TopicPartition *partition = awaited;
    for (size_t i = 0; !awaited && i < offsets->count && !(partition && is_behind(partition)); i++)
        partition = offsets->partitions[fetcher->wakes++ % offsets->count];
    bool unanswered =
        partition && is_behind(partition) && !client_wake(&fetcher->client, partition);
    fetcher->wake_due =
        clock_seconds() + (unanswered ? BACKOFF_SECONDS : WAIT_MILLISECONDS / 1000.0);
}

static TopicPartition *partition_of(Fetcher *fetcher, const rd_kafka_message_t *event)
{
    if (!event->rkt)
        return NULL;
    if (!fetcher->last || event->rkt != fetcher->last_topic ||
        event->partition != fetcher->last->number)
        fetcher->last =
            offsets_find(&fetcher->offsets, rd_kafka_topic_name(event->rkt), event->partition);
    fetcher->last_topic = event->rkt;
    return fetcher->last;
}

static bool look_up_watermarks(Fetcher *fetcher, const TopicPartition *partition,
                               Watermarks *watermarks, Error *error)
{
    offsets_flush(&fetcher->offsets);
    double patience = fetcher->endless ? INFINITY : fetcher->client.config->kafka.connect_timeout;
    return client_watermarks(&fetcher->client, partition, &fetcher->offsets.range,
                             clock_seconds() + patience, watermarks, error);
}

/* A missing message is no mismatch if retention or compaction can have removed it. */
static bool handle_mismatch(Fetcher *fetcher, TopicPartition *partition, Check check, Error *error)
{
    Watermarks watermarks;
    if (!look_up_watermarks(fetcher, partition, &watermarks, error))
        return false;
    bool is_replaced =
        check == CHECK_DIFFERENT || (partition->last.offset >= watermarks.low &&
                                     client_is_never_compacted(&fetcher->client, partition->topic));
    bool may_continue;
    if (is_replaced) {
        may_continue = offsets_replace(&fetcher->offsets, partition, watermarks, error);
    } else {
        partition->last.hash = 0;
        may_continue = offsets_lose(&fetcher->offsets, partition, watermarks, error);
    }
    return may_continue && assign(fetcher, partition, true, error);
}

static bool handle_end(Fetcher *fetcher, TopicPartition *partition, int64_t offset, Error *error)
{
    FetchState *state = partition->reading;
    if (offsets_check_end(partition, offset) == CHECK_MISSING)
        return handle_mismatch(fetcher, partition, CHECK_MISSING, error);
    state->caught_up = true;
    state->end = offset;
    state->is_refused = false;
    state->heard_at = clock_seconds();
    return true;
}

bool fetcher_sees_open_transaction(const Fetcher *fetcher, const TopicPartition *partition)
{
    int64_t low, high = -1;
    rd_kafka_get_watermark_offsets(fetcher->client.handle, partition->topic, partition->number,
                                   &low, &high);
    return high > ((const FetchState *)partition->reading)->end;
}

static bool handle_lost_offset(Fetcher *fetcher, TopicPartition *partition,
                               const rd_kafka_message_t *event, Error *error)
{
    Watermarks watermarks;
    int64_t cut_at = client_truncation_point(event);
    if (!look_up_watermarks(fetcher, partition, &watermarks, error))
        return false;
    if (cut_at >= 0 && !offsets_truncate(&fetcher->offsets, partition, cut_at, error))
        return false;
    partition->is_checking = true;
    return offsets_lose(&fetcher->offsets, partition, watermarks, error) &&
           assign(fetcher, partition, true, error);
}

static bool handle_error(Fetcher *fetcher, TopicPartition *partition,
                         const rd_kafka_message_t *event, Error *error)
{
    if (!partition)
        return client_note(&fetcher->client, event, error);
    FetchState *state = partition->reading;
    if (event->err == RD_KAFKA_RESP_ERR__PARTITION_EOF)
        return handle_end(fetcher, partition, event->offset, error);
    if (client_is_offset_lost(event))
        return handle_lost_offset(fetcher, partition, event, error);
    state->needs_check = true;
    if (!client_describe_denial(&fetcher->client, partition->topic, event->err, &fetcher->refusal))
        return client_note(&fetcher->client, event, error);
    state->is_refused = true;
    return true;
}

/* Newer serialisers may put the schema's id there, and not before the value. */
static Slice find_schema_header(const rd_kafka_message_t *event)
{
    rd_kafka_headers_t *headers;
    const void *value;
    size_t size;
    if (rd_kafka_message_headers(event, &headers) ||
        rd_kafka_header_get_last(headers, "__value_schema_id", &value, &size))
        return (Slice){0};
    return (Slice){value, size};
}

static Message unpack(const rd_kafka_message_t *event)
{
    int64_t time = rd_kafka_message_timestamp(event, NULL);
    uint64_t seed = (uint64_t)time + (event->key_len ? XXH3_64bits(event->key, event->key_len) : 0);
    return (Message){.offset = event->offset,
                     .time = time < 0 ? NO_TIME : time,
                     .bytes = event->payload,
                     .size = event->len,
                     .hash = (XXH3_64bits(event->payload, event->len) + seed) | 1};
}

/* Sets fetched->event if the message is new. */
static bool handle_message(Fetcher *fetcher, rd_kafka_message_t *event, Fetched *fetched,
                           Error *error)
{
    TopicPartition *partition = fetched->partition;
    FetchState *state = partition->reading;
    if (fetcher->client.is_in_outage)
        client_note_contact(&fetcher->client);
    state->is_refused = false;
    state->needs_check |= state->caught_up && clock_seconds() - state->heard_at > SUSPECT_SILENCE;
    if (state->needs_check && !partition->is_checking && partition->last.hash) {
        partition->is_checking = true;
        return assign(fetcher, partition, true, error);
    }
    state->needs_check = state->caught_up = false;
    fetched->message = unpack(event);
    if (fetcher->reads_headers)
        fetched->message.schema_id = find_schema_header(event);
    Check check = offsets_check(partition, &fetched->message);
    if (check != CHECK_PASSED)
        return handle_mismatch(fetcher, partition, check, error);
    if (event->offset < partition->next)
        offsets_adopt(partition, &fetched->message);
    else
        fetched->event = event;
    return true;
}

bool fetcher_next(Fetcher *fetcher, rd_kafka_queue_t *queue, const TopicPartition *awaited,
                  Patience patience, Fetched *fetched, Error *error)
{
    rd_kafka_message_t *event = rd_kafka_consume_queue(queue, 0);
    if (!event && patience == WAIT_BRIEFLY) {
        offsets_flush(&fetcher->offsets);
        wake_librdkafka(fetcher, awaited);
        event = rd_kafka_consume_queue(queue, WAIT_MILLISECONDS);
    }
    fetched->event = NULL;
    fetched->is_idle = !event;
    if (!event)
        return patience == DO_NOT_WAIT || fetcher_do_housekeeping(fetcher, error);
    fetched->partition = partition_of(fetcher, event);
    bool is_handled = true;
    if (event->err)
        is_handled = handle_error(fetcher, fetched->partition, event, error);
    else if (fetched->partition)
        is_handled = handle_message(fetcher, event, fetched, error);
    if (!fetched->event)
        rd_kafka_message_destroy(event);
    return is_handled;
}

bool fetcher_open(Fetcher *fetcher, const char *brokers, const Strings *topics, bool endless,
                  Sink *sink, Error *error)
{
    const char *refresh = client_setting(sink->config, "topic.metadata.refresh.interval.ms");
    double refresh_every = refresh ? strtod(refresh, NULL) / 1000 : 0;
    *fetcher =
        (Fetcher){.offsets.sink = sink,
                  .topics = topics,
                  .endless = endless,
                  .reads_headers = sink->config->data.registry || sink->config->data.schema ||
                                   known_schemas_exist(),
                  .has_partition_queues = !endless || sink->config->data.clicks.count,
                  .refresh_every = refresh_every > 0 ? refresh_every : USUAL_REFRESH_SECONDS};
    Range *range = &fetcher->offsets.range;
    if (!range_parse(range, sink->config, error))
        return false;
    if (!endless && range->stop == STOP_NEVER)
        range->stop = STOP_END;
    return client_open(&fetcher->client, sink->config, brokers, sink->stop,
                       fetcher->has_partition_queues ? MANY_QUEUES_TUNING : ONE_QUEUE_TUNING,
                       error) &&
           find_first_partitions(fetcher, error);
}

void fetcher_close(Fetcher *fetcher)
{
    offsets_flush(&fetcher->offsets);
    watcher_stop(fetcher->watcher);
    for (size_t i = 0; i < fetcher->offsets.count; i++) {
        FetchState *state = fetcher->offsets.partitions[i]->reading;
        if (state && state->queue)
            rd_kafka_queue_destroy(state->queue);
        free(state);
    }
    if (fetcher->client.handle)
        rd_kafka_assign(fetcher->client.handle, NULL);
    client_close(&fetcher->client);
    offsets_free(&fetcher->offsets);
}
