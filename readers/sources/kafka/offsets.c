#include "readers/sources/kafka/offsets.h"

#include "pipeline/base/encoding.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "readers/formats/lod_tensor.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* Tombstones and skipped messages add no bytes, so a chunk is also full at this many spans. */
enum { MOST_SPANS = 4096 };

enum { MOST_NAMED_OUTLIERS = 5 };

const char *topic_of_part(const Strings *topics, const char *part)
{
    size_t size = strcspn(part, "/");
    for (size_t i = 0; i < topics->count; i++)
        if (strlen(topics->items[i]) == size && !strncmp(topics->items[i], part, size))
            return topics->items[i];
    return NULL;
}

static bool parse_time(const char *key, const char *text, size_t size, const char *words,
                       int64_t *time, Error *error)
{
    while (size && text[size - 1] == ' ')
        size--;
    for (; size && *text == ' '; size--)
        text++;
    return timestamp_parse(text, size, NULL, time) ||
           error_usage(error, "kafka.%s: \"%.*s\" is not %sa time such as 2026-03-01T12:00:00Z",
                       key, (int)size, text, words);
}

bool range_parse(Range *range, const Config *config, Error *error)
{
    const char *start = config->kafka.start, *stop = config->kafka.stop;
    const Strings *skips = &config->kafka.skip;
    *range = (Range){.start = !strcasecmp(start, "beginning") ? START_BEGINNING
                              : !strcasecmp(start, "end")     ? START_END
                                                              : START_TIME,
                     .stop = !strcasecmp(stop, "never") ? STOP_NEVER
                             : !strcasecmp(stop, "end") ? STOP_END
                                                        : STOP_TIME,
                     .skips = memory_allocate(skips->count, sizeof *range->skips),
                     .skip_count = skips->count};
    if ((range->start == START_TIME &&
         !parse_time("start", start, strlen(start), "beginning, end or ", &range->start_time,
                     error)) ||
        (range->stop == STOP_TIME &&
         !parse_time("stop", stop, strlen(stop), "never, end or ", &range->stop_time, error)))
        return false;
    if (range->start == START_TIME && range->stop == STOP_TIME &&
        range->stop_time <= range->start_time)
        return error_usage(error, "kafka.stop is not after kafka.start");
    for (size_t i = 0; i < skips->count; i++) {
        const char *text = skips->items[i], *dots = strstr(text, "..");
        if (dots &&
            (!parse_time("skip", text, (size_t)(dots - text), "", &range->skips[i][0], error) ||
             !parse_time("skip", dots + 2, strlen(dots + 2), "", &range->skips[i][1], error)))
            return false;
        if (range->skips[i][0] >= range->skips[i][1])
            return error_usage(error, "kafka.skip: \"%s\" is not T1..T2, with T1 before T2", text);
    }
    return true;
}

void offsets_free(KafkaOffsets *offsets)
{
    for (size_t i = 0; i < offsets->count; i++) {
        if (offsets->partitions[i]->owns_format) {
            message_reader_free(&offsets->partitions[i]->format->messages);
            free(offsets->partitions[i]->format);
        }
        free(offsets->partitions[i]->topic);
        free(offsets->partitions[i]);
    }
    free((void *)offsets->partitions);
    free((void *)offsets->range.skips);
}

TopicPartition *offsets_find(const KafkaOffsets *offsets, const char *topic, int32_t number)
{
    for (size_t i = 0; i < offsets->count; i++)
        if (offsets->partitions[i]->number == number &&
            !strcmp(offsets->partitions[i]->topic, topic))
            return offsets->partitions[i];
    return NULL;
}

static void flush(void *offsets)
{
    offsets_flush(offsets);
}

TopicPartition *offsets_add(KafkaOffsets *offsets, const char *topic, int32_t number)
{
    char *name = string_format("%s/%" PRId32, topic, number);
    TopicPartition *partition = memory_allocate(1, sizeof *partition);
    *partition = (TopicPartition){.part = offsets->sink->begin(offsets->sink, name, name),
                                  .topic = string_copy(topic),
                                  .number = number,
                                  .next = -1,
                                  .last.time = NO_TIME,
                                  .generation = offsets->generation};
    for (size_t i = 0; i < offsets->count && !partition->format; i++)
        if (!strcmp(offsets->partitions[i]->topic, topic))
            partition->format = offsets->partitions[i]->format;
    partition->owns_format = !partition->format;
    if (partition->owns_format) {
        partition->format = memory_allocate(1, sizeof *partition->format);
        partition->format->messages =
            (MessageReader){.sink = offsets->sink, .flush = flush, .context = offsets};
    }
    topic_format_restore(partition->format, offsets->sink->config, &partition->part->resume.format);
    partition->part->unit = UNIT_OFFSET;
    free(name);
    ARRAY_RESERVE(offsets->partitions, offsets->capacity, offsets->count + 1);
    return offsets->partitions[offsets->count++] = partition;
}

void offsets_flush(KafkaOffsets *offsets)
{
    if (offsets->chunk)
        offsets->sink->submit(offsets->sink, offsets->chunk);
    offsets->chunk = NULL;
}

static bool claim(KafkaOffsets *offsets, Error *error)
{
    if (offsets->chunk &&
        (offsets->chunk->bytes.size >= CHUNK_SIZE || offsets->chunk->span_count >= MOST_SPANS))
        offsets_flush(offsets);
    if (!offsets->chunk)
        offsets->chunk = offsets->sink->claim(offsets->sink);
    return offsets->chunk || error_set(error, "stopped");
}

static bool record_next(KafkaOffsets *offsets, TopicPartition *partition, Error *error)
{
    if (!claim(offsets, error))
        return false;
    Span *span = chunk_add_span(offsets->chunk, partition->part, SPAN_PASSED);
    span->anchor = (uint64_t)partition->next;
    span->within = partition->within;
    span->last = partition->last;
    const Cursor *resume = &partition->part->resume;
    if (!partition->within && !(resume->skip && resume->anchor == span->anchor))
        span->next_anchor = span->anchor;
    return true;
}

/* `error` already says what has been lost. */
static bool continue_from(KafkaOffsets *offsets, TopicPartition *partition, int64_t offset,
                          Error *error)
{
    if (partition->is_anchored && offsets->sink->config->kafka.on_lost != ON_LOST_CONTINUE)
        return error_hint(
            error, "To continue from offset %" PRId64 ", set kafka.on_lost = continue.", offset);
    if (partition->is_anchored)
        log_warning("%s; continuing from offset %" PRId64, error->message, offset);
    partition->next = offset;
    partition->within = 0;
    partition->last = (LastMessage){.time = NO_TIME};
    partition->is_checking = false;
    if (!record_next(offsets, partition, error))
        return false;
    offsets->chunk->spans[offsets->chunk->span_count - 1].abandons_record = true;
    return true;
}

bool offsets_lose(KafkaOffsets *offsets, TopicPartition *partition, Watermarks watermarks,
                  Error *error)
{
    const char *name = partition->part->name;
    partition->low = watermarks.low;
    if (partition->last.offset < watermarks.low)
        partition->last.hash = 0;
    if (partition->next >= watermarks.low && partition->next <= watermarks.high)
        return true;
    if (partition->next < watermarks.low)
        error_set(error,
                  "%s: retention has deleted %" PRId64
                  " offsets that were not trained, from %" PRId64 " to %" PRId64,
                  name, watermarks.low - partition->next, partition->next, watermarks.low - 1);
    else
        error_set(error,
                  "%s: it was trained up to offset %" PRId64 ", but now ends at %" PRId64
                  "; the topic was recreated, or its log was truncated",
                  name, partition->next, watermarks.high);
    return continue_from(offsets, partition, watermarks.low, error);
}

bool offsets_replace(KafkaOffsets *offsets, TopicPartition *partition, Watermarks watermarks,
                     Error *error)
{
    partition->low = watermarks.low;
    error_set(error,
              "%s: the message that was trained at offset %" PRId64
              " is no longer there; the topic was recreated, or its log was truncated",
              partition->part->name, partition->last.offset);
    return continue_from(offsets, partition, watermarks.low, error);
}

bool offsets_truncate(KafkaOffsets *offsets, TopicPartition *partition, int64_t end, Error *error)
{
    if (end >= partition->next)
        return true;
    error_set(error,
              "%s: it was read up to offset %" PRId64 ", but its log was truncated at %" PRId64,
              partition->part->name, partition->next, end);
    return continue_from(offsets, partition, end, error);
}

/* Another cluster may hold a copy of the topic with the same offsets. So with kafka.on_lost =
 * continue, the last message decides, if it is there to be checked. */
static bool check_cluster(KafkaOffsets *offsets, TopicPartition *partition, Watermarks watermarks,
                          Error *error)
{
    const Part *part = partition->part;
    if (!part->resume.cluster || part->resume.cluster == part->cluster)
        return true;
    error_set(error, "%s is on another Kafka cluster than the one that it was trained from",
              part->name);
    if (!partition->last.hash || partition->last.offset < watermarks.low)
        return continue_from(offsets, partition, watermarks.low, error);
    if (offsets->sink->config->kafka.on_lost != ON_LOST_CONTINUE)
        return error_hint(error, "Check the brokers' address. To continue on this cluster, set "
                                 "kafka.on_lost = continue.");
    log_warning("%s", error->message);
    return true;
}

int64_t offsets_first_to_fetch(const TopicPartition *partition)
{
    if (partition->last.hash)
        return partition->is_checking ? partition->last.offset : partition->next;
    /* A transaction's marker may lie between the last message and `next`. */
    return MAXIMUM(partition->next - 2, partition->low);
}

Check offsets_check(TopicPartition *partition, const Message *message)
{
    bool is_due = partition->is_checking && partition->last.hash;
    partition->is_checking = false;
    if (!is_due)
        return CHECK_PASSED;
    if (message->offset != partition->last.offset)
        return CHECK_MISSING;
    return message->hash == partition->last.hash ? CHECK_PASSED : CHECK_DIFFERENT;
}

Check offsets_check_end(TopicPartition *partition, int64_t end)
{
    bool is_due = partition->is_checking && partition->last.hash;
    return is_due && end > partition->last.offset ? CHECK_MISSING : CHECK_PASSED;
}

void offsets_adopt(TopicPartition *partition, const Message *message)
{
    if (partition->last.hash && partition->last.offset >= message->offset)
        return;
    partition->last.offset = message->offset;
    partition->last.hash = message->hash;
    partition->has_unsent_last = true;
}

/* A partition of the same topic that was in the checkpoint, or that started before this one was
 * added. */
static const TopicPartition *find_older_partition(const KafkaOffsets *offsets,
                                                  const TopicPartition *partition)
{
    for (size_t i = 0; i < offsets->count; i++) {
        const TopicPartition *other = offsets->partitions[i];
        if (!strcmp(other->topic, partition->topic) &&
            (other->part->resume.started || other->generation < partition->generation))
            return other;
    }
    return NULL;
}

bool offsets_start(KafkaOffsets *offsets, TopicPartition *partition, Watermarks watermarks,
                   Error *error)
{
    Part *part = partition->part;
    const TopicPartition *older = find_older_partition(offsets, partition);
    const char *reason = "the beginning";
    offsets->generation = partition->generation + 1;
    partition->next = watermarks.low;
    part->cluster = offsets->cluster ? offsets->cluster : part->resume.cluster;
    if (part->resume.last.hash)
        partition->last = part->resume.last;
    if (part->resume.started) {
        partition->next = (int64_t)part->resume.anchor;
        partition->within = part->resume.within;
        part->stamp = part->resume.stamp;
        reason = "the checkpoint";
    } else if (older) {
        part->stamp = older->part->resume.started ? older->part->resume.stamp : older->part->stamp;
        reason = "the beginning, since the partition is new";
    } else if (offsets->range.start == START_END) {
        partition->next = watermarks.high;
        reason = "the end";
    } else if (offsets->range.start == START_TIME) {
        partition->next = watermarks.at_start_time;
        part->stamp = (uint64_t)MAXIMUM(offsets->range.start_time, 0);
        reason = "kafka.start's time";
    }
    partition->is_anchored = part->resume.started || older;
    partition->end = offsets->range.stop == STOP_END ? watermarks.high : INT64_MAX;
    part->available = (uint64_t)watermarks.high;
    if (!check_cluster(offsets, partition, watermarks, error) ||
        !offsets_lose(offsets, partition, watermarks, error))
        return false;
    log_once("%s starts at offset %" PRId64 " of %" PRId64 ", by %s", part->name, partition->next,
             watermarks.high, reason);
    partition->is_checking = true;
    partition->done =
        !part_is_own(offsets->sink->assigned, part->name, offsets->sink->config->data.clicks.count);
    return record_next(offsets, partition, error);
}

static bool is_after_stop(const KafkaOffsets *offsets, const Message *message)
{
    return offsets->range.stop == STOP_TIME && message->time >= offsets->range.stop_time;
}

bool offsets_is_beyond(const KafkaOffsets *offsets, const TopicPartition *partition,
                       const Message *message)
{
    return message->offset >= partition->end ||
           (is_after_stop(offsets, message) && !message->is_outlier);
}

static void name_outlier(KafkaOffsets *offsets, const TopicPartition *partition,
                         const Message *message)
{
    if (offsets->outliers++ < MOST_NAMED_OUTLIERS)
        log_warning("%s: offset %" PRId64 ": the time %s is far ahead of the messages after it, so "
                    "it does not end the range, and is not trained%s",
                    partition->part->name, message->offset, timestamp_format(message->time).text,
                    offsets->outliers == MOST_NAMED_OUTLIERS ? " (further ones are only counted)"
                                                             : "");
}

static bool is_skipped(const KafkaOffsets *offsets, const TopicPartition *partition, int64_t time)
{
    for (size_t i = 0; i < offsets->range.skip_count; i++)
        if (time >= offsets->range.skips[i][0] && time < offsets->range.skips[i][1])
            return true;
    return time != NO_TIME && time < (int64_t)partition->part->stamp;
}

/* Appends the message to the chunk, in UTF-8 if it is text in data.encoding. */
static bool append_message(KafkaOffsets *offsets, const Unwrapped *message, bool *is_valid,
                           Error *error)
{
    const char *encoding = offsets->sink->config->data.encoding;
    Bytes *bytes = &offsets->chunk->bytes;
    size_t start = bytes->size;
    *is_valid = true;
    Slice body = message->body;
    if (!encoding || message->decoder || message->problem || lod_tensor_is_record(body)) {
        memcpy(bytes_reserve(bytes, body.size), body.text, body.size);
        bytes->size += body.size;
        return true;
    }
    if (!encoding_convert(encoding, body.text, body.size, bytes, error))
        return false;
    *is_valid = !memchr(bytes->data + start, INVALID_MARK, bytes->size - start);
    return true;
}

/* NULL with an error if the message cannot be converted. */
static Span *add_message(KafkaOffsets *offsets, TopicPartition *partition, const Unwrapped *message,
                         Error *error)
{
    Chunk *chunk = offsets->chunk;
    Part *part = partition->part;
    Bytes *bytes = &chunk->bytes;
    size_t start = bytes->size;
    if (message->body.size > offsets->sink->config->data.max_record)
        return chunk_add_bad_span(chunk, part, "it is longer than data.max_record");
    bool is_valid;
    if (!append_message(offsets, message, &is_valid, error))
        return NULL;
    if (message->problem)
        return chunk_add_bad_span(chunk, part, message->problem);
    if (!is_valid) {
        char *reason = encoding_describe_invalid(offsets->sink->config->data.encoding);
        Span *span = chunk_add_bad_span(chunk, part, reason);
        free(reason);
        return span;
    }
    size_t size = bytes->size - start, trained = MINIMUM(partition->within, size);
    TopicFormat *format = partition->format;
    if (!message->decoder && !topic_format_is_settled(format)) {
        Error problem = {0};
        size_t preamble = topic_format_learn(format, offsets->sink, part,
                                             (Slice){bytes->data + start, size}, &problem);
        if (!format->decoder)
            return problem.kind && !trained ? chunk_add_bad_span(chunk, part, problem.message)
                                            : chunk_add_span(chunk, part, SPAN_PASSED);
        trained = MAXIMUM(trained, preamble);
    }
    if (trained)
        memmove(bytes->data + start, bytes->data + start + trained,
                (bytes->size -= trained) - start);
    Span *span = chunk_add_span(chunk, part, SPAN_RECORDS);
    span->within = trained;
    span->decoder = message->decoder ? message->decoder : format->decoder;
    if (!message->decoder && !partition->has_saved_format && topic_format_is_settled(format))
        span->settles_format = partition->has_saved_format = true;
    return span;
}

bool offsets_deliver(KafkaOffsets *offsets, TopicPartition *partition, const Message *message,
                     Error *error)
{
    if (message->offset < partition->next)
        return true;
    bool is_outlier = is_after_stop(offsets, message);
    Envelope envelope = {partition->part,
                         (uint64_t)message->offset,
                         {message->bytes, message->size},
                         message->schema_id};
    Unwrapped unwrapped = {0};
    if (message->bytes && !is_outlier && !is_skipped(offsets, partition, message->time) &&
        !message_unwrap(&partition->format->messages, &envelope, &unwrapped, error))
        return false;
    if (!claim(offsets, error))
        return false;
    if (message->offset > partition->next)
        partition->within = 0;
    if (!message->bytes && !offsets->tombstones++)
        log_info("%s has tombstones, which are skipped", partition->topic);
    if (is_outlier)
        name_outlier(offsets, partition, message);
    Span *span = unwrapped.body.size ? add_message(offsets, partition, &unwrapped, error)
                                     : chunk_add_span(offsets->chunk, partition->part, SPAN_PASSED);
    if (!span)
        return error_prefix(error, "%s", partition->part->label);
    span->anchor = (uint64_t)message->offset;
    span->next_anchor = span->anchor + 1;
    span->time = message->time;
    span->is_outlier = is_outlier;
    span->last = partition->last = (LastMessage){
        message->offset, message->hash, message->is_outlier ? partition->last.time : message->time};
    partition->next = message->offset + 1;
    partition->within = 0;
    partition->is_anchored = true;
    partition->has_unsent_last = false;
    if (atomic_load_explicit(&partition->part->available, memory_order_relaxed) < span->next_anchor)
        atomic_store_explicit(&partition->part->available, span->next_anchor, memory_order_relaxed);
    return true;
}

bool offsets_reach(KafkaOffsets *offsets, TopicPartition *partition, int64_t offset, Error *error)
{
    if (offset <= partition->next && !partition->has_unsent_last)
        return true;
    if (offset > partition->next) {
        partition->next = offset;
        partition->within = 0;
    }
    partition->has_unsent_last = false;
    return record_next(offsets, partition, error);
}
