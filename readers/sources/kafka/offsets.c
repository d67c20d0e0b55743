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

TopicPartition *offsets_add(KafkaOffsets *offsets, const char *topic, int32_t number)
{
    char *name = string_format("%s/%" PRId32, topic, number);
    TopicPartition *partition = memory_allocate(1, sizeof *partition);
    *partition = (TopicPartition){.part = offsets->sink->begin(offsets->sink, name, name),
                                  .topic = string_copy(topic),
                                  .number = number,
                                  .next = -1,
                                  .generation = offsets->generation};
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
    span->next_anchor = partition->within ? 0 : span->anchor;
    return true;
}

bool offsets_lose(KafkaOffsets *offsets, TopicPartition *partition, Watermarks watermarks,
                  Error *error)
{
    const char *name = partition->part->name;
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
                  "; was the topic recreated?",
                  name, partition->next, watermarks.high);
    if (partition->is_anchored && offsets->sink->config->kafka.on_lost != ON_LOST_CONTINUE)
        return error_hint(error, "To continue anyway, set kafka.on_lost = continue.");
    partition->next = partition->next < watermarks.low ? watermarks.low : watermarks.high;
    partition->within = 0;
    if (partition->is_anchored)
        log_warning("%s; continuing from offset %" PRId64, error->message, partition->next);
    return record_next(offsets, partition, error);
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
    if (!offsets_lose(offsets, partition, watermarks, error))
        return false;
    log_once("%s starts at offset %" PRId64 " of %" PRId64 ", by %s", part->name, partition->next,
             watermarks.high, reason);
    partition->done =
        partition->next >= partition->end ||
        !part_is_own(offsets->sink->assigned, part->name, offsets->sink->config->data.clicks.count);
    return record_next(offsets, partition, error);
}

bool offsets_is_beyond(const KafkaOffsets *offsets, const TopicPartition *partition,
                       const Message *message)
{
    return message->offset >= partition->end ||
           (offsets->range.stop == STOP_TIME && message->time >= offsets->range.stop_time);
}

static bool is_skipped(const KafkaOffsets *offsets, const TopicPartition *partition, int64_t time)
{
    for (size_t i = 0; i < offsets->range.skip_count; i++)
        if (time >= offsets->range.skips[i][0] && time < offsets->range.skips[i][1])
            return true;
    return time != NO_TIME && time < (int64_t)partition->part->stamp;
}

/* Whether a header in a message of its own can be ignored, because it lists the columns in the
 * order of [fields]. Any other header is refused, since a restart would not see it. */
static bool is_redundant_header(const Decoder *decoder)
{
    const Schema *schema = decoder->decoding->schema;
    bool in_order = decoder->columns.count == schema->count;
    for (size_t i = 0; in_order && i < schema->count; i++)
        in_order = !strcasecmp(decoder->columns.items[i], schema->fields[i].name);
    return in_order || !decoder->columns.count;
}

/* The first message that yields an example decides the format, so that a bad message cannot affect
 * later ones. If no decoder is set afterwards and `problem` is filled, the message is a bad
 * record. */
static void learn(KafkaOffsets *offsets, Part *part, const char *bytes, size_t size, Error *problem)
{
    Sample sample = {part->label, bytes, size, true, true};
    if (!offsets->sink->learn(offsets->sink, part, &sample, problem))
        return;
    Decoder *decoder = part->decoder;
    Block block;
    block_init(&block, decoder->decoding->schema);
    block_reset(&block, bytes);
    decoder->format->decode(decoder, bytes + decoder->preamble, size - decoder->preamble, &block);
    if (!block.examples.count) {
        if (block.reject_count)
            error_set(problem, "%s", block.reasons.data);
        else if (!is_redundant_header(decoder))
            error_set(problem, "a header applies only to its own message; rows without one must be "
                               "in the order of [fields]");
        decoder->format->close(decoder);
        part->decoder = NULL;
    }
    block_free(&block);
}

/* Appends the message to the chunk, in UTF-8 if it is text in data.encoding. */
static bool append_message(KafkaOffsets *offsets, const Message *message, bool *is_valid,
                           Error *error)
{
    const char *encoding = offsets->sink->config->data.encoding;
    Bytes *bytes = &offsets->chunk->bytes;
    size_t start = bytes->size;
    *is_valid = true;
    if (!encoding || lod_tensor_is_record((Slice){message->bytes, message->size})) {
        memcpy(bytes_reserve(bytes, message->size), message->bytes, message->size);
        bytes->size += message->size;
        return true;
    }
    if (!encoding_convert(encoding, message->bytes, message->size, bytes, error))
        return false;
    *is_valid = !memchr(bytes->data + start, INVALID_MARK, bytes->size - start);
    return true;
}

/* NULL with an error if the message cannot be converted. */
static Span *add_message(KafkaOffsets *offsets, TopicPartition *partition, const Message *message,
                         Error *error)
{
    Chunk *chunk = offsets->chunk;
    Part *part = partition->part;
    Bytes *bytes = &chunk->bytes;
    size_t start = bytes->size;
    if (message->size > offsets->sink->config->data.max_record)
        return chunk_add_bad_span(chunk, part, "it is longer than data.max_record");
    bool is_valid;
    if (!append_message(offsets, message, &is_valid, error))
        return NULL;
    if (!is_valid) {
        char *reason = encoding_describe_invalid(offsets->sink->config->data.encoding);
        Span *span = chunk_add_bad_span(chunk, part, reason);
        free(reason);
        return span;
    }
    size_t size = bytes->size - start, trained = MINIMUM(partition->within, size);
    if (!part->decoder) {
        Error problem = {0};
        learn(offsets, part, bytes->data + start, size, &problem);
        if (!part->decoder)
            return problem.kind && !trained ? chunk_add_bad_span(chunk, part, problem.message)
                                            : chunk_add_span(chunk, part, SPAN_PASSED);
        trained = MAXIMUM(trained, part->decoder->preamble);
    }
    if (trained)
        memmove(bytes->data + start, bytes->data + start + trained,
                (bytes->size -= trained) - start);
    Span *span = chunk_add_span(chunk, part, SPAN_RECORDS);
    span->within = trained;
    return span;
}

bool offsets_deliver(KafkaOffsets *offsets, TopicPartition *partition, const Message *message,
                     Error *error)
{
    if (message->offset < partition->next)
        return true;
    if (!claim(offsets, error))
        return false;
    if (message->offset > partition->next)
        partition->within = 0;
    if (!message->bytes && !offsets->tombstones++)
        log_info("%s has tombstones, which are skipped", partition->topic);
    Span *span = message->size && !is_skipped(offsets, partition, message->time)
                     ? add_message(offsets, partition, message, error)
                     : chunk_add_span(offsets->chunk, partition->part, SPAN_PASSED);
    if (!span)
        return error_prefix(error, "%s", partition->part->label);
    span->anchor = (uint64_t)message->offset;
    span->next_anchor = span->anchor + 1;
    span->time = message->time;
    partition->next = message->offset + 1;
    partition->within = 0;
    partition->is_anchored = true;
    partition->done = partition->next >= partition->end;
    if (atomic_load_explicit(&partition->part->available, memory_order_relaxed) < span->next_anchor)
        atomic_store_explicit(&partition->part->available, span->next_anchor, memory_order_relaxed);
    return true;
}

bool offsets_reach(KafkaOffsets *offsets, TopicPartition *partition, int64_t offset, Error *error)
{
    if (offset <= partition->next)
        return true;
    partition->next = offset;
    partition->within = 0;
    return record_next(offsets, partition, error);
}
