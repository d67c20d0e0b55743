#include "readers/sources/kafka/merge.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* A message may arrive this long after its timestamp. */
enum { LATE_MILLISECONDS = 1000 };

/* A message that is more than the tolerance ahead of the one before it is compared with the
 * messages after it, up to a number and a size. */
enum { TOLERANCE = 60 * 1000, FEWEST_VOTERS = 8, LOOKAHEAD = 1024, LOOKAHEAD_BYTES = 8 << 20 };

/* A partition's messages that have been fetched and not delivered, as a ring. */
typedef struct Lookahead {
    Fetched *held;
    size_t first, count, capacity, bytes;
    unsigned restarts; /* FetchState.restarts when they were fetched */
    bool is_ready;     /* the first has been judged, and belongs to the range */
    Reminder reminder;
} Lookahead;

static Fetched *held_at(const Lookahead *ahead, size_t index)
{
    return &ahead->held[(ahead->first + index) & (ahead->capacity - 1)];
}

static void hold(Lookahead *ahead, const Fetched *fetched)
{
    if (ahead->count == ahead->capacity) {
        size_t capacity = MAXIMUM(2 * ahead->capacity, 1);
        Fetched *held = memory_allocate(capacity, sizeof *held);
        for (size_t i = 0; i < ahead->count; i++)
            held[i] = *held_at(ahead, i);
        free(ahead->held);
        ahead->held = held;
        ahead->first = 0;
        ahead->capacity = capacity;
    }
    *held_at(ahead, ahead->count++) = *fetched;
    ahead->bytes += fetched->message.size;
}

static void drop_first(Lookahead *ahead)
{
    ahead->bytes -= held_at(ahead, 0)->message.size;
    rd_kafka_message_destroy(held_at(ahead, 0)->event);
    ahead->first++;
    ahead->count--;
    ahead->is_ready = false;
}

static void drop_all(Lookahead *ahead)
{
    while (ahead->count)
        drop_first(ahead);
}

static void drop_if_stale(Lookahead *ahead, const FetchState *state)
{
    if (ahead->restarts != state->restarts)
        drop_all(ahead);
    ahead->restarts = state->restarts;
}

static bool is_suspect(const TopicPartition *partition, const Message *message)
{
    return message->time != NO_TIME &&
           (partition->last.time == NO_TIME || message->time - TOLERANCE > partition->last.time);
}

/* A message votes against the first if it is well before that one, and not well before the last
 * that was delivered. The first is outvoted as soon as most of FEWEST_VOTERS or more do so, or half
 * of all that there are. */
static bool is_outvoted(const Lookahead *ahead, const TopicPartition *partition)
{
    int64_t time = held_at(ahead, 0)->message.time;
    size_t voters = 0, against = 0, bytes = 0;
    while (voters < MINIMUM(ahead->count, LOOKAHEAD) && bytes < LOOKAHEAD_BYTES) {
        const Message *message = &held_at(ahead, voters)->message;
        if (message->offset >= partition->end)
            break;
        against += message->time != NO_TIME && message->time < time - TOLERANCE &&
                   message->time + TOLERANCE >= partition->last.time;
        bytes += message->size;
        if (++voters >= FEWEST_VOTERS && 2 * against > voters)
            return true;
    }
    return 2 * against >= voters;
}

static void warn_of_earlier_messages(const Lookahead *ahead, const TopicPartition *partition,
                                     int64_t stop)
{
    size_t earlier = 0;
    for (size_t i = 1; i < ahead->count; i++)
        earlier += held_at(ahead, i)->message.time < stop;
    if (earlier)
        log_warning("%s ends at offset %" PRId64 ", which is dated %s; at least %zu later messages "
                    "are dated before kafka.stop, and are not trained",
                    partition->part->name, held_at(ahead, 0)->message.offset,
                    timestamp_format(held_at(ahead, 0)->message.time).text, earlier);
}

static bool needs_message(const Lookahead *ahead, const TopicPartition *partition)
{
    if (!ahead->count)
        return true;
    return is_suspect(partition, &held_at(ahead, 0)->message) && ahead->count < LOOKAHEAD &&
           ahead->bytes < LOOKAHEAD_BYTES &&
           held_at(ahead, ahead->count - 1)->message.offset < partition->end;
}

/* For a bounded range that has read all there is: whether a message may yet come that belongs to
 * the range, or that shows the first held message to be an outlier. */
static bool may_get_more(const Fetcher *fetcher, const TopicPartition *partition, Lookahead *ahead)
{
    const Range *range = &fetcher->offsets.range;
    const FetchState *state = partition->reading;
    if (range->stop == STOP_END)
        return false;
    if (ahead->count && held_at(ahead, 0)->message.time < range->stop_time)
        return false;
    if (timestamp_now() < range->stop_time + LATE_MILLISECONDS)
        return true;
    if (!fetcher_sees_open_transaction(fetcher, partition))
        return false;
    if (reminder_is_due(&ahead->reminder))
        log_info("%s: waiting for the transaction that is open at offset %" PRId64
                 ", since it may hold messages from before kafka.stop",
                 partition->part->name, state->end);
    return true;
}

/* Fetches until the first message can be judged, or until no more can be expected now. */
static bool fill(Fetcher *fetcher, TopicPartition *partition, Lookahead *ahead, Error *error)
{
    const FetchState *state = partition->reading;
    for (drop_if_stale(ahead, state); needs_message(ahead, partition);) {
        bool is_at_end = state->caught_up;
        if (fetcher->endless)
            is_at_end |= state->is_refused;
        else
            is_at_end = is_at_end && !may_get_more(fetcher, partition, ahead);
        Fetched fetched;
        if (!fetcher_next(fetcher, state->queue, partition, is_at_end ? DO_NOT_WAIT : WAIT_BRIEFLY,
                          &fetched, error))
            return false;
        drop_if_stale(ahead, state);
        if (fetched.event)
            hold(ahead, &fetched);
        if (fetched.is_idle && is_at_end)
            break;
    }
    return true;
}

/* Makes the partition's next message ready, or marks the partition as done. A live partition that
 * has caught up does neither. */
static bool advance(Fetcher *fetcher, TopicPartition *partition, Lookahead *ahead, Error *error)
{
    const FetchState *state = partition->reading;
    if (!fill(fetcher, partition, ahead, error))
        return false;
    if (!ahead->count) {
        partition->done = !fetcher->endless;
        if (partition->done && fetcher_sees_open_transaction(fetcher, partition))
            log_warning("%s ends at offset %" PRId64 ", where a transaction is still open; a later "
                        "run will train the messages from there on",
                        partition->part->name, state->end);
        return offsets_reach(&fetcher->offsets, partition, MINIMUM(state->end, partition->end),
                             error);
    }
    Message *message = &held_at(ahead, 0)->message;
    message->is_outlier = message->offset < partition->end && is_suspect(partition, message) &&
                          is_outvoted(ahead, partition);
    partition->done = offsets_is_beyond(&fetcher->offsets, partition, message);
    ahead->is_ready = !partition->done;
    if (partition->done && fetcher->offsets.range.stop == STOP_TIME)
        warn_of_earlier_messages(ahead, partition, fetcher->offsets.range.stop_time);
    return true;
}

static int64_t merge_time(const Lookahead *ahead)
{
    const Message *message = &held_at(ahead, 0)->message;
    return message->is_outlier ? NO_TIME : message->time;
}

typedef struct Merge {
    Fetcher *fetcher;
    Lookahead *lookaheads; /* in the order of the partitions */
    size_t count, capacity;
} Merge;

/* Partitions are sorted by topic and number, and of messages with equal times the first is
 * taken. */
static bool find_earliest(Merge *merge, Lookahead **earliest, Error *error)
{
    const KafkaOffsets *offsets = &merge->fetcher->offsets;
    ARRAY_RESERVE(merge->lookaheads, merge->capacity, offsets->count);
    while (merge->count < offsets->count)
        merge->lookaheads[merge->count++] = (Lookahead){0};
    *earliest = NULL;
    for (size_t i = 0; i < merge->count; i++) {
        Lookahead *ahead = &merge->lookaheads[i];
        if (!ahead->is_ready && !offsets->partitions[i]->done &&
            !advance(merge->fetcher, offsets->partitions[i], ahead, error))
            return false;
        if (ahead->is_ready && (!*earliest || merge_time(ahead) < merge_time(*earliest)))
            *earliest = ahead;
    }
    return true;
}

static bool deliver_all(Merge *merge, Error *error)
{
    Fetcher *fetcher = merge->fetcher;
    for (size_t count = 1;; count++) {
        Lookahead *earliest;
        if (!find_earliest(merge, &earliest, error))
            return false;
        if (earliest) {
            const Fetched *first = held_at(earliest, 0);
            const FetchState *state = first->partition->reading;
            if (earliest->restarts == state->restarts &&
                !offsets_deliver(&fetcher->offsets, first->partition, &first->message, error))
                return false;
            drop_first(earliest);
        } else if (fetcher->endless) {
            offsets_flush(&fetcher->offsets);
            usleep(WAIT_MILLISECONDS * 1000);
        } else {
            return true;
        }
        if ((!earliest || count % HOUSEKEEPING_EVERY == 0) &&
            !fetcher_do_housekeeping(fetcher, error))
            return false;
    }
}

bool merge_partitions(Fetcher *fetcher, Error *error)
{
    Merge merge = {.fetcher = fetcher};
    bool is_complete = deliver_all(&merge, error);
    for (size_t i = 0; i < merge.count; i++) {
        drop_all(&merge.lookaheads[i]);
        free(merge.lookaheads[i].held);
    }
    free(merge.lookaheads);
    return is_complete;
}
