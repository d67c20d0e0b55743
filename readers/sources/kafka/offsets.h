/* The bookkeeping of a Kafka input, with no Kafka in it: where each partition starts and ends, and
 * which span each message becomes. A partition is a part named TOPIC/NUMBER. Its anchor is an
 * offset, and its stamp the time before which its messages are left out, or 0. */
#pragma once

#include "pipeline/loader/source.h"

/* Which of the topics has the part of this name, or NULL. */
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

/* What the broker says of a partition. */
typedef struct Extent {
    int64_t low, high;
    int64_t at_start_time; /* at or before the first message that is late enough */
} Extent;

typedef struct TopicPartition {
    Part *part;
    char *topic;
    int32_t number;
    int64_t next, end; /* the offset that is wanted; and the one to stop at, if any */
    uint64_t within;   /* bytes of that message that are already trained */
    bool is_anchored;  /* something is lost if `next` cannot be had */
    bool done;
    size_t cohort; /* shared by those that were added together */
    void *reading; /* the consumer's */
} TopicPartition;

typedef struct Message {
    int64_t offset, time;
    const char *bytes; /* NULL for a tombstone */
    size_t size;
} Message;

/* Start from a zeroed one with `sink` and `range` set. Functions that return false have either
 * filled the error, or found that the sink has stopped. */
typedef struct KafkaOffsets {
    Sink *sink;
    Range range;
    Chunk *chunk;
    TopicPartition **partitions;
    size_t count, capacity, cohort;
    uint64_t tombstones;
} KafkaOffsets;

void offsets_free(KafkaOffsets *offsets);

TopicPartition *offsets_find(const KafkaOffsets *offsets, const char *topic, int32_t number);

/* Add all that are known before starting any: one that is new to a known topic starts at its
 * beginning, whatever kafka.start says. */
TopicPartition *offsets_add(KafkaOffsets *offsets, const char *topic, int32_t number);

/* Sets `next`, says why, and records it. */
bool offsets_start(KafkaOffsets *offsets, TopicPartition *partition, Extent extent, Error *error);

/* The broker no longer has `next`. Fails, or with kafka.on_lost = continue moves it. */
bool offsets_lose(KafkaOffsets *offsets, TopicPartition *partition, Extent extent, Error *error);

/* Whether the message lies past the range's end. It and those after it are then not wanted. */
bool offsets_is_beyond(const KafkaOffsets *offsets, const TopicPartition *partition,
                       const Message *message);

/* Offsets may have gaps. One that was delivered before is dropped. */
bool offsets_deliver(KafkaOffsets *offsets, TopicPartition *partition, const Message *message,
                     Error *error);

/* There is nothing to deliver before this offset. */
bool offsets_reach(KafkaOffsets *offsets, TopicPartition *partition, int64_t offset, Error *error);

/* Sends what has been gathered. */
void offsets_flush(KafkaOffsets *offsets);
