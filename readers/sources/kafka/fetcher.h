/* Fetches the partitions of some topics. Partitions are assigned at explicit offsets, never by a
 * group, so no rebalance can take a partition away while its messages wait to be trained.
 *
 * Before it trusts an offset, the fetcher reads again the last message that it delivered, and
 * compares its hash. It does so at the start, after an error, and after a silence, since the topic
 * may have been created anew in the meantime. */
#pragma once

#include "readers/sources/kafka/client.h"
#include "readers/sources/kafka/watcher.h"

enum { WAIT_MILLISECONDS = 5, HOUSEKEEPING_EVERY = 4096 };

/* TopicPartition.reading. */
typedef struct FetchState {
    rd_kafka_queue_t *queue; /* if each partition has its own */
    bool caught_up;          /* the last event was the end of the partition */
    int64_t end;             /* the offset of that end */
    bool is_refused;         /* the last event was an error that will not mend by itself */
    bool needs_check;
    double heard_at;
    unsigned restarts; /* counts each time that fetching goes back, so held messages are stale */
} FetchState;

typedef struct Fetcher {
    Client client;
    KafkaOffsets offsets;
    Watcher *watcher;
    const Strings *topics;
    bool endless;
    bool has_partition_queues;
    bool reads_headers; /* parsing them takes time, and only a schema's id is of use */
    double housekeeping_due, refresh_due, refresh_every, wake_due;
    size_t wakes;
    Error refusal;        /* the latest error of a partition that `is_refused` */
    TopicPartition *last; /* messages come in runs from one partition */
    const rd_kafka_topic_t *last_topic;
} Fetcher;

/* The Fetcher must stay at the same address. Call fetcher_close even if this fails, and only after
 * every Fetched.event has been destroyed. */
bool fetcher_open(Fetcher *fetcher, const char *brokers, const Strings *topics, bool endless,
                  Sink *sink, Error *error);
void fetcher_close(Fetcher *fetcher);

typedef struct Fetched {
    rd_kafka_message_t *event; /* for the caller to destroy; NULL if there is no message to use */
    TopicPartition *partition;
    Message message;
    bool is_idle; /* there was no event at all */
} Fetched;

typedef enum Patience { DO_NOT_WAIT, WAIT_BRIEFLY } Patience;

/* Takes one event from the queue, and handles it unless it is a new message. The current chunk is
 * submitted before any wait. `awaited` is the queue's partition, if it has only one. */
bool fetcher_next(Fetcher *fetcher, rd_kafka_queue_t *queue, const TopicPartition *awaited,
                  Patience patience, Fetched *fetched, Error *error);

/* Whether a partition that has caught up has further messages, which an open transaction hides. */
bool fetcher_sees_open_transaction(const Fetcher *fetcher, const TopicPartition *partition);

/* Looks for new partitions, errors and a stop. Call it after HOUSEKEEPING_EVERY messages. */
bool fetcher_do_housekeeping(Fetcher *fetcher, Error *error);
