/* Hosts librdkafka's mock cluster on loopback, for tests, benchmarks and `make run-kafka`.
 *
 * It prints its brokers' addresses, and then answers each line of stdin with one line: "ok", a
 * number, or what went wrong. It ends with stdin. The mock keeps only the newest 5 MB of each
 * partition. */
#include "pipeline/base/machine.h"

#include <librdkafka/rdkafka.h>
#include <librdkafka/rdkafka_mock.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char USAGE[] =
    "topic NAME PARTITIONS | down BROKER | up BROKER | leader TOPIC PARTITION BROKER | "
    "fail TOPIC CODE | send TOPIC PARTITION MILLISECONDS [TEXT] | flush | "
    "feed TOPIC PARTITIONS ROWS_PER_SECOND FILE | committed TOPIC PARTITION GROUP";

enum { BROKERS = 3, PATIENCE_MILLISECONDS = 60000, RUN_OF_ROWS = 64 };

typedef struct Host {
    rd_kafka_mock_cluster_t *cluster;
    rd_kafka_t *producer;
} Host;

static rd_kafka_t *open_handle(rd_kafka_type_t type, const char *brokers, const char *key,
                               const char *value)
{
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set(conf, "log_level", "0", NULL, 0);
    rd_kafka_conf_set(conf, "bootstrap.servers", brokers, NULL, 0);
    rd_kafka_conf_set(conf, key, value, NULL, 0);
    return rd_kafka_new(type, conf, NULL, 0);
}

static char *next_word(char **rest)
{
    char *word = strsep(rest, " ");
    return word ? word : "";
}

static int32_t next_number(char **rest)
{
    return (int32_t)strtol(next_word(rest), NULL, 10);
}

/* A time of 0 is now, and no text is a tombstone. */
static rd_kafka_resp_err_t send_one(const Host *host, const char *topic, int32_t partition,
                                    int64_t time, char *text, size_t size)
{
    rd_kafka_resp_err_t code;
    while ((code = rd_kafka_producev(host->producer, RD_KAFKA_V_TOPIC(topic),
                                     RD_KAFKA_V_PARTITION(partition), RD_KAFKA_V_TIMESTAMP(time),
                                     RD_KAFKA_V_VALUE(text, size),
                                     RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_END)) ==
           RD_KAFKA_RESP_ERR__QUEUE_FULL)
        rd_kafka_poll(host->producer, 1);
    return code;
}

/* In the text, | stands for a newline. */
static rd_kafka_resp_err_t send_text(const Host *host, const char *topic, char *rest)
{
    int32_t partition = next_number(&rest);
    int64_t time = strtoll(next_word(&rest), NULL, 10);
    for (char *bar = rest; bar && (bar = strchr(bar, '|'));)
        *bar = '\n';
    return send_one(host, topic, partition, time, rest, rest ? strlen(rest) : 0);
}

/* Each line is a message. A rate of 0 is as fast as can be. */
static rd_kafka_resp_err_t feed(const Host *host, const char *topic, char *rest)
{
    int32_t partitions = next_number(&rest), rate = next_number(&rest);
    FILE *file = rest && partitions > 0 ? fopen(rest, "re") : NULL;
    rd_kafka_resp_err_t code = file ? 0 : RD_KAFKA_RESP_ERR__FS;
    char *line = NULL;
    size_t capacity = 0;
    double start = clock_seconds();
    for (ssize_t size, row = 0; !code && (size = getline(&line, &capacity, file)) > 0; row++) {
        code = send_one(host, topic, (int32_t)(row / RUN_OF_ROWS % partitions), 0, line,
                        (size_t)size - (line[size - 1] == '\n'));
        while (rate && (double)row > (clock_seconds() - start) * rate)
            usleep(1000);
    }
    free(line);
    if (file)
        fclose(file);
    return code ? code : rd_kafka_flush(host->producer, PATIENCE_MILLISECONDS);
}

static void print_committed(const Host *host, const char *topic, char *rest)
{
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(list, topic, next_number(&rest));
    rd_kafka_t *consumer =
        open_handle(RD_KAFKA_CONSUMER, rd_kafka_mock_cluster_bootstraps(host->cluster), "group.id",
                    next_word(&rest));
    rd_kafka_committed(consumer, list, PATIENCE_MILLISECONDS);
    printf("%lld\n", (long long)list->elems[0].offset);
    rd_kafka_topic_partition_list_destroy(list);
    rd_kafka_destroy(consumer);
}

static void obey(const Host *host, char *rest)
{
    const char *verb = next_word(&rest), *subject = next_word(&rest);
    rd_kafka_resp_err_t code = 0;
    if (!strcmp(verb, "topic")) {
        code = rd_kafka_mock_topic_create(host->cluster, subject, next_number(&rest), BROKERS);
    } else if (!strcmp(verb, "down") || !strcmp(verb, "up")) {
        code = (*verb == 'u' ? rd_kafka_mock_broker_set_up : rd_kafka_mock_broker_set_down)(
            host->cluster, (int32_t)strtol(subject, NULL, 10));
    } else if (!strcmp(verb, "leader")) {
        int32_t partition = next_number(&rest);
        code = rd_kafka_mock_partition_set_leader(host->cluster, subject, partition,
                                                  next_number(&rest));
    } else if (!strcmp(verb, "fail")) {
        rd_kafka_mock_topic_set_error(host->cluster, subject, next_number(&rest));
    } else if (!strcmp(verb, "send") || !strcmp(verb, "feed")) {
        code = (*verb == 's' ? send_text : feed)(host, subject, rest);
    } else if (!strcmp(verb, "flush")) {
        code = rd_kafka_flush(host->producer, PATIENCE_MILLISECONDS);
    } else {
        if (!strcmp(verb, "committed"))
            print_committed(host, subject, rest);
        else
            puts(USAGE);
        return;
    }
    puts(code ? rd_kafka_err2str(code) : "ok");
}

int main(void)
{
    rd_kafka_t *owner = open_handle(RD_KAFKA_PRODUCER, "", "client.id", "mock");
    Host host = {.cluster = owner ? rd_kafka_mock_cluster_new(owner, BROKERS) : NULL};
    if (!host.cluster)
        return fputs("cannot start the mock cluster\n", stderr), 1;
    host.producer = open_handle(RD_KAFKA_PRODUCER, rd_kafka_mock_cluster_bootstraps(host.cluster),
                                "enable.idempotence", "true");
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts(rd_kafka_mock_cluster_bootstraps(host.cluster));

    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        obey(&host, line);
    }
    free(line);
    rd_kafka_destroy(host.producer);
    rd_kafka_mock_cluster_destroy(host.cluster);
    rd_kafka_destroy(owner);
    return 0;
}
