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
    bool is_refused;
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

/* Handles a consumer error event other than the end of a partition. False if the error is fatal. */
bool client_note(Client *client, rd_kafka_resp_err_t code, const char *text, Error *error);

/* Records that a broker has answered, which ends any outage. */
void client_note_contact(Client *client);

/* The config's value for this librdkafka key, or NULL. */
const char *client_setting(const Config *config, const char *key);
