/* The offset bookkeeping of a Kafka input: where each partition starts and ends, and which span
 * each message becomes. It does not call librdkafka, so it can be tested alone. A partition is a
 * Part named TOPIC/NUMBER. Its anchor is an offset. Its stamp is a time before which its messages
 * are skipped, or 0. */
#pragma once

#include "readers/sources/kafka/topic_format.h"

/* The topic that a part named TOPIC/NUMBER belongs to, or NULL if it is not in `topics`. */
const char *topic_of_part(const Strings *topics, const char *part);

/* kafka.start, kafka.stop and kafka.skip. */
typedef struct Range {
    enum { START_BEGINNING, START_END, START_TIME } start;
    enum { STOP_NEVER, STOP_END, STOP_TIME } stop;
    int64_t start_time, stop_time;
    int64_t (*skips)[2];
    size_t skip_count;
} Range;

/* Free `skips` even if it fails. */
bool range_parse(Range *range, const Config *config, Error *error);

/* A partition's first offset and the offset after its last, as the broker reports them. */
typedef struct Watermarks {
    int64_t low, high;
    int64_t at_start_time; /* at or before the first message that is late enough */
} Watermarks;

typedef struct TopicPartition {
    Part *part;
    char *topic;
    int32_t number;
    int64_t next, end; /* the next offset to read, and the offset to stop at */
    uint64_t within;   /* bytes of that message that are already trained */
    bool is_anchored;  /* untrained messages are lost if `next` has been deleted */
    bool done;
    LastMessage last;     /* of those delivered */
    bool has_unsent_last; /* it was adopted, and no span has it yet */
    bool is_checking;     /* fetching has gone back to `last`, and that has not come yet */
    int64_t low;          /* the first offset, as last seen */
    TopicFormat *format;  /* shared by the topic's partitions, and owned by the first */
    bool owns_format, has_saved_format;
    size_t generation; /* the same for partitions that were added together */
    void *reading;     /* the consumer's state for this partition */
} TopicPartition;

typedef struct Message {
    int64_t offset, time;
    const char *bytes; /* NULL for a tombstone */
    size_t size;
    uint64_t hash;   /* never 0 */
    Slice schema_id; /* its header __value_schema_id, or empty */
    bool is_outlier; /* its time is far ahead of those of the messages after it */
} Message;

/* Zero it, and then set `sink` and `range`. Functions that return false have filled the error; the
 * cause may be that the sink has stopped. */
typedef struct KafkaOffsets {
    Sink *sink;
    Range range;
    Chunk *chunk;
    TopicPartition **partitions;
    size_t count, capacity, generation;
    uint64_t cluster; /* Part.cluster */
    uint64_t tombstones, outliers;
} KafkaOffsets;

void offsets_free(KafkaOffsets *offsets);

TopicPartition *offsets_find(const KafkaOffsets *offsets, const char *topic, int32_t number);

/* Add all known partitions before starting any. A partition added later to a known topic starts at
 * its beginning, whatever kafka.start says. */
TopicPartition *offsets_add(KafkaOffsets *offsets, const char *topic, int32_t number);

/* Chooses the partition's first offset, logs the reason, and sends the offset to the sink. */
bool offsets_start(KafkaOffsets *offsets, TopicPartition *partition, Watermarks watermarks,
                   Error *error);

/* Where fetching starts: at `next`, or before it if the last message is to be checked or found. */
int64_t offsets_first_to_fetch(const TopicPartition *partition);

typedef enum Check {
    CHECK_PASSED,    /* or none was due */
    CHECK_DIFFERENT, /* another message is at the last one's offset */
    CHECK_MISSING,   /* no message is */
} Check;

/* Call one of these for each message that is fetched, and for each end of the partition. */
Check offsets_check(TopicPartition *partition, const Message *message);
Check offsets_check_end(TopicPartition *partition, int64_t end);

/* Takes a message from before `next` as the last one, if none is known. That is so with
 * kafka.start = end, and for a checkpoint of the first release. */
void offsets_adopt(TopicPartition *partition, const Message *message);

/* These three fail, or with kafka.on_lost = continue move `next`. `lose` handles a `next` that the
 * broker does not have, and does nothing otherwise. `replace` handles a partition that is not the
 * one that was trained. `truncate` handles a log that was cut back to `end`. */
bool offsets_lose(KafkaOffsets *offsets, TopicPartition *partition, Watermarks watermarks,
                  Error *error);
bool offsets_replace(KafkaOffsets *offsets, TopicPartition *partition, Watermarks watermarks,
                     Error *error);
bool offsets_truncate(KafkaOffsets *offsets, TopicPartition *partition, int64_t end, Error *error);

/* Whether the message lies past the range's end, so that the partition is done. */
bool offsets_is_beyond(const KafkaOffsets *offsets, const TopicPartition *partition,
                       const Message *message);

/* Adds a message to the chunk. Offsets may have gaps. A message that was delivered before is
 * dropped. An outlier that is dated after the range's end is passed over. */
bool offsets_deliver(KafkaOffsets *offsets, TopicPartition *partition, const Message *message,
                     Error *error);

/* Moves `next` forward to this offset, when no messages lie before it. It also sends an adopted
 * message. */
bool offsets_reach(KafkaOffsets *offsets, TopicPartition *partition, int64_t offset, Error *error);

/* Submits the current chunk, if there is one. */
void offsets_flush(KafkaOffsets *offsets);
