/* A librdkafka consumer that is set up for owning its offsets, and the questions that it asks of
 * the brokers. Each is retried through an outage until `deadline`, in clock_seconds, or until the
 * stop descriptor is readable. Nothing that it logs or reports holds a secret. */
#pragma once

#include "readers/sources/kafka/offsets.h"

#include <librdkafka/rdkafka.h>

typedef struct Client {
    rd_kafka_t *handle;
    const Config *config;
    char *brokers;
    int stop;          /* may be -1 */
    bool stalls;       /* this librdkafka pauses for a second whenever its queue has been full */
    int fetch_wait;    /* milliseconds that a question may spend behind an idle fetch */
    bool is_connected; /* it has had an answer */
    bool is_cut_off;
    Error trouble; /* the latest that librdkafka reported */
    bool is_refused;
} Client;

/* The client must not move afterwards. `tuning` is keys and values in turn, ending with NULL; the
 * user's own keys overrule them. Close it even if this fails. */
bool client_open(Client *client, const Config *config, const char *brokers, int stop,
                 const char *const *tuning, Error *error);
void client_close(Client *client);

bool client_is_stopped(const Client *client);

bool client_count_partitions(Client *client, const char *topic, double deadline, int32_t *count,
                             Error *error);
bool client_extent(Client *client, const TopicPartition *partition, const Range *range,
                   double deadline, Extent *extent, Error *error);

/* Makes one request of the partition's leader, for the sake of waking its fetcher. False if no
 * answer comes soon. */
bool client_wake(Client *client, const TopicPartition *partition);

/* Reports what a consumer event says, unless it is the end of a partition. False if it is fatal. */
bool client_note(Client *client, rd_kafka_resp_err_t code, const char *text, Error *error);

/* Something has arrived, so any outage is over. */
void client_note_contact(Client *client);

/* Whether the config sets this key of librdkafka's. */
const char *client_setting(const Config *config, const char *key);
