/* A bare librdkafka loop, as a benchmark's peer: it polls MESSAGES messages and discards them.
 *
 *   consume BROKERS TOPIC PARTITIONS MESSAGES
 *
 * Its queue and its fetches are small, which takes the least CPU time. */
#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words)
{
    if (count != 5)
        return fputs("usage: consume BROKERS TOPIC PARTITIONS MESSAGES\n", stderr), 2;
    const char *const settings[][2] = {
        {"bootstrap.servers", words[1]}, {"group.id", "bare"},
        {"enable.auto.commit", "false"}, {"fetch.wait.max.ms", "50"},
        {"fetch.max.bytes", "2097152"},  {"queued.max.messages.kbytes", "16384"}};
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        rd_kafka_conf_set(conf, settings[i][0], settings[i][1], NULL, 0);
    rd_kafka_t *consumer = rd_kafka_new(RD_KAFKA_CONSUMER, conf, NULL, 0);
    rd_kafka_poll_set_consumer(consumer);
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(0);
    for (int32_t i = 0; i < strtol(words[3], NULL, 10); i++)
        rd_kafka_topic_partition_list_add(list, words[2], i)->offset = RD_KAFKA_OFFSET_BEGINNING;
    rd_kafka_assign(consumer, list);

    long wanted = strtol(words[4], NULL, 10);
    for (long seen = 0; seen < wanted; seen++) {
        rd_kafka_message_t *message = rd_kafka_consumer_poll(consumer, 20000);
        if (!message || message->err)
            return fprintf(stderr, "consume: only %ld messages came\n", seen), 1;
        rd_kafka_message_destroy(message);
    }
    return 0;
}
