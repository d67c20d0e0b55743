/* A librdkafka consumer whose offsets the program manages itself, and its metadata and offset
 * requests. Each request is retried through an outage until `deadline`, in clock_seconds, or until
 * the stop descriptor is readable. Secrets are removed from everything that it logs or reports. */
#pragma once

#include "readers/sources/kafka/offsets.h"

#include <librdkafka/rdkafka.h>

typedef struct Client {
    rd_kafka_t *handle;
    const Config *config;
    char *brokers;
    int stop;          /* may be -1 */
    bool stalls;       /* this librdkafka pauses for a second whenever its queue has been full */
    int fetch_wait;    /* milliseconds that a request may wait behind an idle fetch */
    bool is_connected; /* a broker has answered at least once */
    bool is_in_outage;
    Error last_error; /* the latest error that librdkafka reported */
    bool is_refused;  /* that was a refused login or certificate */
} Client;

/* The Client must stay at the same address afterwards. `tuning` is alternating keys and values,
 * ending with NULL; the user's settings override them. Call client_close even if this fails. */
bool client_open(Client *client, const Config *config, const char *brokers, int stop,
                 const char *const *tuning, Error *error);
void client_close(Client *client);

bool client_is_stopped(const Client *client);

bool client_count_partitions(Client *client, const char *topic, double deadline, int32_t *count,
                             Error *error);
bool client_watermarks(Client *client, const TopicPartition *partition, const Range *range,
                       double deadline, Watermarks *watermarks, Error *error);

/* Sends a request to the partition's leader, only to wake its fetcher. False if no answer comes
 * soon. */
bool client_wake(Client *client, const TopicPartition *partition);

/* A hash of the cluster's id, or 0. Call it once a broker has answered. */
uint64_t client_cluster(Client *client);

/* True only if the brokers say that the topic's cleanup.policy has no compaction. */
bool client_is_never_compacted(Client *client, const char *topic);

/* Handles a consumer's error event of no more special kind. False if the error is fatal. */
bool client_note(Client *client, const rd_kafka_message_t *event, Error *error);

/* Whether the event says that the broker does not have the offset that was asked for. */
bool client_is_offset_lost(const rd_kafka_message_t *event);

/* The offset at which such an event says that the log was truncated, or -1. */
int64_t client_truncation_point(const rd_kafka_message_t *event);

/* If the code means that the topic does not exist or may not be read, says so and returns true. */
bool client_describe_denial(const Client *client, const char *topic, rd_kafka_resp_err_t code,
                            Error *problem);

/* Finds out why a request about the partition has failed with this code. Returns true if the cause
 * will not mend by itself. */
bool client_diagnose(Client *client, const TopicPartition *partition, rd_kafka_resp_err_t code,
                     Error *problem);

/* Records that a broker has answered, which ends any outage. */
void client_note_contact(Client *client);

/* The config's value for this librdkafka key, or NULL. */
const char *client_setting(const Config *config, const char *key);
