#include "readers/sources/kafka/consumer.h"

#include "pipeline/base/memory.h"
#include "readers/sources/kafka/merge.h"

#include <stdlib.h>

static bool deliver_next(Fetcher *fetcher, rd_kafka_queue_t *queue, Error *error)
{
    Fetched fetched;
    if (!fetcher_next(fetcher, queue, NULL, WAIT_BRIEFLY, &fetched, error))
        return false;
    if (fetched.is_idle || !fetched.partition)
        return true;
    if (!fetched.event) {
        const FetchState *state = fetched.partition->reading;
        return offsets_reach(&fetcher->offsets, fetched.partition, state->end, error);
    }
    bool is_delivered =
        offsets_deliver(&fetcher->offsets, fetched.partition, &fetched.message, error);
    rd_kafka_message_destroy(fetched.event);
    return is_delivered;
}

/* Returns only with an error, which may be that the sink has stopped. */
static bool deliver_as_they_come(Fetcher *fetcher, Error *error)
{
    rd_kafka_queue_t *queue = rd_kafka_queue_get_consumer(fetcher->client.handle);
    for (size_t count = 1; deliver_next(fetcher, queue, error); count++)
        if (count % HOUSEKEEPING_EVERY == 0 && !fetcher_do_housekeeping(fetcher, error))
            break;
    rd_kafka_queue_destroy(queue);
    return false;
}

bool consume(const char *brokers, const Strings *topics, bool endless, Sink *sink, Error *error)
{
    Fetcher *fetcher = memory_allocate(1, sizeof *fetcher);
    bool is_read = fetcher_open(fetcher, brokers, topics, endless, sink, error);
    if (is_read && fetcher->has_partition_queues)
        is_read = merge_partitions(fetcher, error);
    else if (is_read)
        is_read = deliver_as_they_come(fetcher, error);
    fetcher_close(fetcher);
    free(fetcher);
    return is_read;
}
