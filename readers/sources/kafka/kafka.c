/* kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]. All the topics of one cluster are one input. Its
 * identity in a checkpoint includes neither brokers nor topics, so both may change between runs and
 * each partition still finds its offset. */
#include "readers/sources/sources.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "readers/sources/kafka/client.h"
#include "readers/sources/kafka/committer.h"
#include "readers/sources/kafka/consumer.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_TOPIC = 249 };

static const char IDENTITY[] = "kafka";
static const char TOPIC_LETTERS[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";

typedef struct Address {
    char *brokers;
    Strings topics; /* sorted, and all different */
} Address;

static int compare_texts(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

static Address address_parse(const char *name)
{
    name += strlen(source_kafka.prefix);
    size_t size = strcspn(name, "/");
    Address address = {.brokers = string_slice(name, size)};
    Strings listed = {0};
    if (name[size] && name[size + 1])
        strings_split(&listed, name + size + 1, ',');
    if (listed.count)
        qsort((void *)listed.items, listed.count, sizeof *listed.items, compare_texts);
    for (size_t i = 0; i < listed.count; i++)
        if (!i || strcmp(listed.items[i], listed.items[i - 1]) != 0)
            strings_add(&address.topics, listed.items[i]);
    strings_free(&listed);
    return address;
}

static void address_free(Address *address)
{
    free(address->brokers);
    strings_free(&address->topics);
}

static bool check_address(const Address *address, const char *name, Error *error)
{
    if (strchr(name, '@'))
        return error_usage(
            error,
            "a Kafka address takes no login; set kafka.sasl.username and kafka.sasl.password");
    bool valid = *address->brokers && address->topics.count;
    for (size_t i = 0; valid && i < address->topics.count; i++)
        valid = *address->topics.items[i] && strlen(address->topics.items[i]) <= LONGEST_TOPIC &&
                !address->topics.items[i][strspn(address->topics.items[i], TOPIC_LETTERS)];
    return valid ||
           error_usage(error, "%s is not kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]", name);
}

static bool add_topics(const char *name, const char *brokers, bool endless, Inputs *inputs,
                       Error *error)
{
    size_t shared = strlen(source_kafka.prefix) + strlen(brokers) + 1;
    for (Input *input = inputs->items; input < inputs->items + inputs->count; input++) {
        if (input->source != &source_kafka || input->endless != endless)
            continue;
        if (strncmp(input->name, name, shared) != 0)
            return error_usage(error,
                               "%s and %s name different brokers, and a job reads one cluster",
                               input->name, name);
        char *both = string_format("%s,%s", input->name, name + shared);
        free(input->name);
        input->name = both;
        return true;
    }
    Input *input = inputs_add(inputs, &source_kafka, name, IDENTITY);
    input->endless = endless;
    input->may_be_empty = true;
    return true;
}

static bool expand_kafka(const char *name, const Config *config, bool training, Inputs *inputs,
                         Error *error)
{
    Address address = address_parse(name);
    Range range = {0};
    bool added =
        check_address(&address, name, error) && range_parse(&range, config, error) &&
        add_topics(name, address.brokers, training && range.stop == STOP_NEVER, inputs, error);
    free((void *)range.skips);
    address_free(&address);
    return added;
}

void kafka_list_parts(const char *name, Strings *starts)
{
    if (strncmp(name, source_kafka.prefix, strlen(source_kafka.prefix)) != 0)
        return;
    Address address = address_parse(name);
    for (size_t i = 0; i < address.topics.count; i++)
        strings_add(starts, path_join(address.topics.items[i], "").text);
    address_free(&address);
}

static bool read_kafka(const Input *input, Sink *sink, Error *error)
{
    Address address = address_parse(input->name);
    bool read = consume(address.brokers, &address.topics, input->endless, sink, error);
    address_free(&address);
    return read;
}

static bool owns_partition(const Input *input, const char *part)
{
    Address address = address_parse(input->name);
    bool owns = topic_of_part(&address.topics, part);
    address_free(&address);
    return owns;
}

/* A bounded replay commits only if kafka.group.id is set, so that it does not move the live job's
 * offsets. */
static void commit_offsets(Input *input, const Config *config, const NamedCursor *parts,
                           size_t count)
{
    if (!input->endless && !client_setting(config, "group.id"))
        return;
    Address address = address_parse(input->name);
    if (!input->state)
        input->state = committer_open(config, address.brokers);
    committer_send(input->state, &address.topics, parts, count);
    address_free(&address);
}

static void close_committer(void *state)
{
    committer_close(state);
}

const Source source_kafka = {"kafka://",      expand_kafka,   read_kafka, commit_offsets,
                             close_committer, owns_partition, NULL};
