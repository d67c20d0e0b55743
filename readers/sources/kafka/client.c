#include "readers/sources/kafka/client.h"

#include "pipeline/base/log.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

/* A request first gets a short timeout, so that a stop is noticed. Retries get longer ones, for a
 * broker that is far away. */
enum { FIRST_TRY_MILLISECONDS = 250, LONGEST_TRY_MILLISECONDS = 4000, RETRY_MILLISECONDS = 50 };
enum { DIAGNOSIS_MILLISECONDS = 1000, MOST_DENIALS = 10 };

/* Exactly-once depends on these. */
static const char *const FORCED[] = {"enable.auto.commit",
                                     "false",
                                     "enable.auto.offset.store",
                                     "false",
                                     "auto.offset.reset",
                                     "error",
                                     "enable.partition.eof",
                                     "true",
                                     NULL};
static const char *const RESERVED[] = {"auto.commit.enable", "bootstrap.servers",
                                       "metadata.broker.list"};

static const char *const DEFAULTS[] = {"check.crcs",
                                       "true",
                                       "client.id",
                                       "pipeline",
                                       "fetch.wait.max.ms",
                                       "50",
                                       "fetch.error.backoff.ms",
                                       "100",
                                       "reconnect.backoff.max.ms",
                                       "1000",
                                       "allow.auto.create.topics",
                                       "false",
                                       "log.connection.close",
                                       "false",
                                       NULL};

static bool is_for_librdkafka(const Setting *setting)
{
    return !strcmp(setting->section, "kafka") && strchr(setting->key, '.') && *setting->value;
}

const char *client_setting(const Config *config, const char *key)
{
    for (size_t i = config->setting_count; i-- > 0;)
        if (is_for_librdkafka(&config->settings[i]) && !strcmp(config->settings[i].key, key))
            return config->settings[i].value;
    return NULL;
}

static bool may_be_secret(const char *key)
{
    return strstr(key, "password") || strstr(key, "secret") || strstr(key, "pem") ||
           strstr(key, "config") || strstr(key, "passphrase") || strstr(key, "username") ||
           strstr(key, "token");
}

/* librdkafka quotes settings in its messages, and so may a broker. */
static void redact(const Config *config, char *text)
{
    for (const Setting *setting = config->settings;
         setting < config->settings + config->setting_count; setting++)
        if (is_for_librdkafka(setting) && may_be_secret(setting->key))
            for (char *at = text; (at = strstr(at, setting->value)); at += strlen(setting->value))
                memset(at, '*', strlen(setting->value));
}

static bool is_refusal(rd_kafka_resp_err_t code)
{
    return code == RD_KAFKA_RESP_ERR__AUTHENTICATION || code == RD_KAFKA_RESP_ERR__SSL ||
           code == RD_KAFKA_RESP_ERR_SASL_AUTHENTICATION_FAILED ||
           code == RD_KAFKA_RESP_ERR_UNSUPPORTED_SASL_MECHANISM;
}

/* The login fails with the right password, because of a fault in librdkafka. */
static bool has_broken_scram(const Config *config)
{
    const char *mechanism = client_setting(config, "sasl.mechanism");
    if (!mechanism)
        mechanism = client_setting(config, "sasl.mechanisms");
    return mechanism && !strncmp(mechanism, "SCRAM", 5) && rd_kafka_version() < 0x02060100;
}

/* Called within a poll, on the client's own thread. A refusal is kept until a broker answers, since
 * the errors that follow it say less. */
static void on_error(rd_kafka_t *handle, int code, const char *text, void *context)
{
    Client *client = context;
    char cause[512];
    if (code == RD_KAFKA_RESP_ERR__FATAL && rd_kafka_fatal_error(handle, cause, sizeof cause))
        text = cause;
    client->is_in_outage = true;
    if (is_refusal(code) || code == RD_KAFKA_RESP_ERR__FATAL) {
        client->is_refused = true;
        error_set(&client->last_error, "kafka: %s refused the connection or the login: %s",
                  client->brokers, text);
        if (has_broken_scram(client->config))
            error_hint(&client->last_error,
                       "SCRAM on Kafka 4 needs librdkafka 2.6.1 or later, and this is %s.",
                       rd_kafka_version_str());
    } else if (client->is_refused ||
               (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN && client->last_error.kind)) {
        return;
    } else {
        error_set(&client->last_error, "%s", text);
    }
    redact(client->config, client->last_error.message);
}

/* Called on librdkafka's threads. */
static void on_log(const rd_kafka_t *handle, int level, const char *facility, const char *text)
{
    (void)level;
    const Config *config = ((const Client *)rd_kafka_opaque(handle))->config;
    if (!config->kafka.debug)
        return;
    char *copy = string_copy(text);
    redact(config, copy);
    log_info("librdkafka: %s: %s", facility, copy);
    free(copy);
}

void client_note_contact(Client *client)
{
    client->is_connected = true;
    client->is_in_outage = client->is_refused = false;
    client->last_error.kind = ERROR_NONE;
}

bool client_note(Client *client, const rd_kafka_message_t *event, Error *error)
{
    /* These are fatal, since librdkafka would skip messages that it cannot check or decompress. */
    rd_kafka_resp_err_t code = event->err;
    if (code != RD_KAFKA_RESP_ERR__BAD_MSG && code != RD_KAFKA_RESP_ERR__BAD_COMPRESSION &&
        code != RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED && code != RD_KAFKA_RESP_ERR__FATAL) {
        on_error(client->handle, code, rd_kafka_message_errstr(event), client);
        return true;
    }
    error_set(error, "kafka: %s", rd_kafka_message_errstr(event));
    redact(client->config, error->message);
    return false;
}

bool client_is_offset_lost(const rd_kafka_message_t *event)
{
    /* RD_KAFKA_RESP_ERR__LOG_TRUNCATION is not in the headers before librdkafka 2.1. */
    enum { LOG_TRUNCATION = -139 };
    return event->err == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET ||
           event->err == RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE || (int)event->err == LOG_TRUNCATION;
}

/* librdkafka gives the offset only in the error's text. */
int64_t client_truncation_point(const rd_kafka_message_t *event)
{
    static const char LABEL[] = "broker end offset is ";
    const char *label = strstr(rd_kafka_message_errstr(event), LABEL);
    return label ? strtoll(label + strlen(LABEL), NULL, 10) : -1;
}

bool client_describe_denial(const Client *client, const char *topic, rd_kafka_resp_err_t code,
                            Error *problem)
{
    const char *cause = NULL;
    if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
        cause = "this user may not read the topic: authorization failed";
    else if (code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ||
             code == RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION || code == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC)
        cause = "there is no such topic; it was deleted, or never created";
    else if (code == RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION)
        cause = "there is no such topic or partition; the topic was deleted";
    if (cause)
        error_set(problem, "kafka: %s at %s: %s", topic, client->brokers, cause);
    return cause;
}

static void set_all(rd_kafka_conf_t *conf, const char *const *pairs)
{
    for (; pairs && *pairs; pairs += 2)
        rd_kafka_conf_set(conf, pairs[0], pairs[1], NULL, 0);
}

static bool pass_through(rd_kafka_conf_t *conf, const Config *config, const Setting *setting,
                         Error *error)
{
    const char *key = setting->key + (strncmp(setting->key, "topic.", 6) ? 0 : 6);
    bool reserved = false;
    for (size_t i = 0; FORCED[i]; i += 2)
        reserved |= !strcmp(key, FORCED[i]) && strcasecmp(setting->value, FORCED[i + 1]) != 0;
    for (size_t i = 0; i < COUNT_OF(RESERVED); i++)
        reserved |= !strcmp(key, RESERVED[i]);
    if (reserved) {
        error_usage(error, "%s: kafka.%s cannot be set", setting->origin, setting->key);
        return error_hint(error, "The input names the brokers, and the checkpoint holds the "
                                 "offsets. See kafka.start and kafka.on_lost.");
    }
    char why[512];
    if (rd_kafka_conf_set(conf, setting->key, setting->value, why, sizeof why) == RD_KAFKA_CONF_OK)
        return true;
    redact(config, why);
    return error_usage(error, "%s: kafka.%s: %s", setting->origin, setting->key, why);
}

static int number_in(const rd_kafka_conf_t *conf, const char *key)
{
    char text[16] = "";
    rd_kafka_conf_get(conf, key, text, &(size_t){sizeof text});
    return (int)strtol(text, NULL, 10);
}

/* librdkafka refuses a fetch size below message.max.bytes, so the default fetch size is raised to
 * it. */
static void fit_fetches(rd_kafka_conf_t *conf, const Config *config)
{
    const char *largest = client_setting(config, "message.max.bytes");
    if (largest && !client_setting(config, "fetch.max.bytes") &&
        number_in(conf, "fetch.max.bytes") < number_in(conf, "message.max.bytes"))
        rd_kafka_conf_set(conf, "fetch.max.bytes", largest, NULL, 0);
}

/* librdkafka needs a group even for assigned partitions. By default it is named after the output
 * folder. */
static void set_group(rd_kafka_conf_t *conf, const char *output)
{
    size_t end = strlen(output), start;
    while (end && output[end - 1] == '/')
        end--;
    for (start = end; start && output[start - 1] != '/';)
        start--;
    char *group = string_format("pipeline-%.*s", (int)(end - start), output + start);
    rd_kafka_conf_set(conf, "group.id", group, NULL, 0);
    free(group);
}

bool client_open(Client *client, const Config *config, const char *brokers, int stop,
                 const char *const *tuning, Error *error)
{
    *client = (Client){.config = config, .brokers = string_copy(brokers), .stop = stop};
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set_opaque(conf, client);
    rd_kafka_conf_set_error_cb(conf, on_error);
    rd_kafka_conf_set_log_cb(conf, on_log);
    set_all(conf, (const char *const[]){"bootstrap.servers", brokers, NULL});
    set_all(conf, FORCED);
    set_all(conf, DEFAULTS);
    set_all(conf, tuning);
    set_group(conf, config->job.output);
    client->stalls =
        rd_kafka_conf_set(conf, "fetch.queue.backoff.ms", "10", NULL, 0) != RD_KAFKA_CONF_OK;

    char why[512];
    bool valid = !config->kafka.debug ||
                 rd_kafka_conf_set(conf, "debug", config->kafka.debug, why, sizeof why) ==
                     RD_KAFKA_CONF_OK ||
                 error_usage(error, "kafka.debug: %s", why);
    for (size_t i = 0; valid && i < config->setting_count; i++)
        valid = !is_for_librdkafka(&config->settings[i]) ||
                pass_through(conf, config, &config->settings[i], error);
    fit_fetches(conf, config);
    client->fetch_wait = number_in(conf, "fetch.wait.max.ms");
    if (valid && (client->handle = rd_kafka_new(RD_KAFKA_CONSUMER, conf, why, sizeof why)))
        return true;
    rd_kafka_conf_destroy(conf);
    if (valid) {
        redact(config, why);
        error_usage(error, "kafka: %s", why);
    }
    return false;
}

/* The consumer never joined its group, so it skips the protocol for leaving it. */
void client_close(Client *client)
{
    if (client->handle)
        rd_kafka_destroy_flags(client->handle, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    free(client->brokers);
}

bool client_is_stopped(const Client *client)
{
    return await_readable(client->stop, 0);
}

static void describe_silence(const Client *client, const char *who, rd_kafka_resp_err_t code,
                             Error *problem)
{
    error_set(problem, "kafka: no answer from %s: %s", who,
              client->last_error.kind ? client->last_error.message : rd_kafka_err2str(code));
}

static bool may_retry(Client *client, rd_kafka_resp_err_t code, double deadline, int *timeout,
                      Error *error)
{
    *timeout = MINIMUM(*timeout + *timeout / 4, LONGEST_TRY_MILLISECONDS);
    rd_kafka_poll(client->handle, 0);
    bool is_late = clock_seconds() >= deadline;
    if (client->is_refused && (!client->is_connected || is_late)) {
        *error = client->last_error;
        return false;
    }
    if (is_late) {
        describe_silence(client, client->brokers, code, error);
        return error_hint(
            error,
            "Check the address and kafka.security.protocol, or raise kafka.connect_timeout.");
    }
    if (client->last_error.kind && *timeout > 2 * FIRST_TRY_MILLISECONDS)
        log_once("kafka: no answer from %s yet; retrying", client->brokers);
    return !await_readable(client->stop, RETRY_MILLISECONDS) || error_set(error, "stopped");
}

/* Returns the request's error, or else the topic's. If there is none, the caller destroys
 * `metadata`. */
static rd_kafka_resp_err_t ask_metadata(Client *client, const char *name, int timeout,
                                        const rd_kafka_metadata_t **metadata)
{
    rd_kafka_topic_t *topic = rd_kafka_topic_new(client->handle, name, NULL);
    if (!topic)
        return rd_kafka_last_error();
    rd_kafka_resp_err_t code = rd_kafka_metadata(client->handle, 0, topic, metadata, timeout);
    rd_kafka_topic_destroy(topic);
    if (code)
        return code;
    code = (*metadata)->topic_cnt ? (*metadata)->topics[0].err : RD_KAFKA_RESP_ERR__PARTIAL;
    if (!code && !(*metadata)->topics[0].partition_cnt)
        code = RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
    if (code)
        rd_kafka_metadata_destroy(*metadata);
    return code;
}

/* An unknown topic is retried a few times, since a new topic takes a moment to reach every
 * broker. */
bool client_count_partitions(Client *client, const char *topic, double deadline, int32_t *count,
                             Error *error)
{
    const rd_kafka_metadata_t *metadata = NULL;
    rd_kafka_resp_err_t code;
    int timeout = FIRST_TRY_MILLISECONDS, denials = 0;
    while ((code = ask_metadata(client, topic, timeout, &metadata))) {
        denials += client_describe_denial(client, topic, code, error);
        if (denials == MOST_DENIALS || !may_retry(client, code, deadline, &timeout, error)) {
            client_describe_denial(client, topic, code, error);
            return false;
        }
    }
    client_note_contact(client);
    *count = metadata->topics[0].partition_cnt;
    rd_kafka_metadata_destroy(metadata);
    return true;
}

static const rd_kafka_metadata_broker_t *find_leader(const rd_kafka_metadata_t *metadata,
                                                     int32_t number)
{
    const rd_kafka_metadata_topic_t *topic = metadata->topics;
    for (int i = 0; i < topic->partition_cnt; i++)
        for (int j = 0; topic->partitions[i].id == number && j < metadata->broker_cnt; j++)
            if (metadata->brokers[j].id == topic->partitions[i].leader)
                return &metadata->brokers[j];
    return NULL;
}

bool client_diagnose(Client *client, const TopicPartition *partition, rd_kafka_resp_err_t code,
                     Error *problem)
{
    if (client->is_refused) {
        *problem = client->last_error;
        return true;
    }
    const rd_kafka_metadata_t *metadata = NULL;
    rd_kafka_resp_err_t failure =
        ask_metadata(client, partition->topic, DIAGNOSIS_MILLISECONDS, &metadata);
    if (failure) {
        describe_silence(client, client->brokers, failure, problem);
        return client_describe_denial(client, partition->topic, failure, problem);
    }
    const rd_kafka_metadata_broker_t *leader = find_leader(metadata, partition->number);
    if (leader) {
        char *who = string_format("the leader of %s, which is advertised as %s:%d",
                                  partition->part->name, leader->host, leader->port);
        describe_silence(client, who, code, problem);
        error_hint(problem, "Check that broker, and its advertised.listeners.");
        free(who);
    } else {
        error_set(problem, "kafka: %s has no leader", partition->part->name);
    }
    rd_kafka_metadata_destroy(metadata);
    return false;
}

uint64_t client_cluster(Client *client)
{
    char *id = rd_kafka_clusterid(client->handle, LONGEST_TRY_MILLISECONDS);
    uint64_t hash = id ? cursor_checksum(0, id, strlen(id)) : 0;
    rd_kafka_mem_free(client->handle, id);
    return hash;
}

static bool says_only_delete(rd_kafka_event_t *event)
{
    const rd_kafka_DescribeConfigs_result_t *result = rd_kafka_event_DescribeConfigs_result(event);
    if (!result || rd_kafka_event_error(event))
        return false;
    size_t count;
    const rd_kafka_ConfigResource_t **topics =
        rd_kafka_DescribeConfigs_result_resources(result, &count);
    const rd_kafka_ConfigEntry_t **entries =
        count ? rd_kafka_ConfigResource_configs(topics[0], &count) : NULL;
    for (size_t i = 0; i < count; i++)
        if (string_equals(rd_kafka_ConfigEntry_name(entries[i]), "cleanup.policy"))
            return string_equals(rd_kafka_ConfigEntry_value(entries[i]), "delete");
    return false;
}

bool client_is_never_compacted(Client *client, const char *topic)
{
    rd_kafka_queue_t *answers = rd_kafka_queue_new(client->handle);
    rd_kafka_ConfigResource_t *resource =
        rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic);
    rd_kafka_DescribeConfigs(client->handle, &resource, 1, NULL, answers);
    rd_kafka_ConfigResource_destroy(resource);
    rd_kafka_event_t *event = rd_kafka_queue_poll(answers, LONGEST_TRY_MILLISECONDS);
    bool is_never_compacted = event && says_only_delete(event);
    rd_kafka_event_destroy(event);
    rd_kafka_queue_destroy(answers);
    return is_never_compacted;
}

/* The time may also be RD_KAFKA_OFFSET_BEGINNING or _END. rd_kafka_query_watermark_offsets would
 * give those too, but while the leader is down it overruns its timeout, by minutes in 2.0.2. */
static rd_kafka_resp_err_t offset_at(Client *client, const TopicPartition *partition, int64_t time,
                                     int timeout, int64_t *offset)
{
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(list, partition->topic, partition->number)->offset = time;
    rd_kafka_resp_err_t code =
        rd_kafka_offsets_for_times(client->handle, list, timeout + client->fetch_wait);
    code = code ? code : list->elems[0].err;
    *offset = list->elems[0].offset;
    rd_kafka_topic_partition_list_destroy(list);
    return code;
}

bool client_wake(Client *client, const TopicPartition *partition)
{
    int64_t offset;
    return !offset_at(client, partition, RD_KAFKA_OFFSET_END, FIRST_TRY_MILLISECONDS, &offset);
}

/* If a broker finds no message at or after the time, that is trusted only if it can look up times
 * at all. Otherwise the partition is read from its beginning, and offsets.c skips the messages that
 * are too early. */
static int64_t find_start_time(Client *client, const TopicPartition *partition, int64_t time,
                               const Watermarks *watermarks)
{
    int64_t offset, first;
    if (offset_at(client, partition, time, LONGEST_TRY_MILLISECONDS, &offset) ||
        offset_at(client, partition, 1, LONGEST_TRY_MILLISECONDS, &first) || first < 0)
        return watermarks->low;
    return offset < 0 ? watermarks->high
                      : MAXIMUM(MINIMUM(offset, watermarks->high), watermarks->low);
}

bool client_watermarks(Client *client, const TopicPartition *partition, const Range *range,
                       double deadline, Watermarks *watermarks, Error *error)
{
    rd_kafka_resp_err_t code;
    int timeout = FIRST_TRY_MILLISECONDS;
    while ((code = offset_at(client, partition, RD_KAFKA_OFFSET_BEGINNING, timeout,
                             &watermarks->low)) ||
           (code = offset_at(client, partition, RD_KAFKA_OFFSET_END, timeout, &watermarks->high)))
        if (!may_retry(client, code, deadline, &timeout, error)) {
            if (!client_is_stopped(client))
                client_diagnose(client, partition, code, error);
            return false;
        }
    bool needs_time =
        range->start == START_TIME && !partition->part->resume.started && partition->next < 0;
    watermarks->at_start_time =
        needs_time ? find_start_time(client, partition, range->start_time, watermarks)
                   : watermarks->low;
    return true;
}
