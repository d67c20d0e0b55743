#include "trainer/distributed/global_shuffle.h"

#include "pipeline/base/memory.h"
#include "readers/formats/converted.h"
#include "trainer/loop/challengers.h"

#include <stdlib.h>

/* Flow control: the most messages to one trainer that it may leave unacknowledged. */
enum { MOST_UNACKNOWLEDGED = 16 };
/* Seconds to wait for a message, and seconds of silence after which a partial batch is trained. */
static const double WAIT_SECONDS = 0.002, FLUSH_SECONDS = 0.1;

typedef struct Peer {
    Examples outbox;
    uint64_t unacknowledged, sent, received;
} Peer;

struct GlobalShuffle {
    const Learner *learner;
    ProcessGroup *processes;
    Peer *peers; /* by trainer */
    uint64_t draws;
    size_t batch_size; /* in examples */
    Block pool;        /* examples that were received and not yet trained */
    double received_at;
    uint32_t flushes;
    Features features[2];
    size_t turn;
};

GlobalShuffle *global_shuffle_create(const Learner *learner, ProcessGroup *processes)
{
    GlobalShuffle *shuffle = memory_allocate(1, sizeof *shuffle);
    *shuffle = (GlobalShuffle){.learner = learner,
                               .processes = processes,
                               .peers = memory_allocate(processes->launch.trainers, sizeof(Peer))};
    shuffle->batch_size = learner->settings->config->train.batch_size / processes->launch.trainers;
    for (uint32_t i = 0; i < processes->launch.trainers; i++)
        examples_init(&shuffle->peers[i].outbox, &learner->model->schema);
    block_init(&shuffle->pool, &learner->model->schema);
    return shuffle;
}

void global_shuffle_destroy(GlobalShuffle *shuffle)
{
    if (!shuffle)
        return;
    for (uint32_t i = 0; i < shuffle->processes->launch.trainers; i++)
        examples_free(&shuffle->peers[i].outbox);
    for (size_t i = 0; i < COUNT_OF(shuffle->features); i++) {
        challengers_free_features(shuffle->learner->challengers, &shuffle->features[i]);
        features_free(&shuffle->learner->model->collator, &shuffle->features[i]);
    }
    block_free(&shuffle->pool);
    free(shuffle->peers);
    free(shuffle);
}

static Peer *sender_of(const GlobalShuffle *shuffle, Message *message)
{
    message->is_malformed |= message->from < shuffle->processes->leader;
    return &shuffle->peers[message->is_malformed ? 0 : message->from - shuffle->processes->leader];
}

bool global_shuffle_has_room(GlobalShuffle *shuffle)
{
    Messenger *messenger = shuffle->processes->messenger;
    for (Message credit; messenger_take(messenger, ANYONE, KIND_BIT(KIND_CREDIT), 0, &credit);
         messenger_finish(messenger, &credit))
        sender_of(shuffle, &credit)->unacknowledged--;
    for (uint32_t i = 0; i < shuffle->processes->launch.trainers; i++)
        if (shuffle->peers[i].unacknowledged >= MOST_UNACKNOWLEDGED)
            return false;
    return true;
}

/* The record that `convert` would write has no text columns, so they follow it in the message. */
static void put_texts(Bytes *draft, const Examples *examples)
{
    const TextColumns *text = &examples->text;
    size_t tokens = examples_token_count(examples);
    wire_put(draft, text->examples, examples->count, sizeof *text->examples);
    wire_put(draft, text->offsets, examples->count + 1, sizeof *text->offsets);
    wire_put(draft, text->tokens, tokens, sizeof *text->tokens);
    wire_put(draft, text->segments, tokens, sizeof *text->segments);
}

/* Gives the examples from `first` on their text columns. */
static void take_texts(Message *message, Examples *examples, size_t first)
{
    size_t count = examples->count - first;
    const TextExample *rows = wire_take(message, count, sizeof *rows);
    const uint32_t *offsets = wire_take(message, count + 1, sizeof *offsets);
    const uint64_t *tokens = wire_take(message, offsets ? offsets[count] : 0, sizeof *tokens);
    const uint8_t *segments = wire_take(message, offsets ? offsets[count] : 0, sizeof *segments);
    for (size_t i = 0; !message->is_malformed && i < count; i++)
        message->is_malformed = offsets[i] > offsets[i + 1];
    examples->count = first;
    for (size_t i = 0; !message->is_malformed && i < count; i++, examples->count++) {
        *examples_begin_text(examples) = rows[i];
        for (size_t at = offsets[i]; at < offsets[i + 1]; at++)
            examples_add_tokens(examples, &tokens[at], 1, segments[at]);
    }
}

void global_shuffle_scatter(GlobalShuffle *shuffle, const Examples *examples)
{
    ProcessGroup *processes = shuffle->processes;
    uint64_t stream =
        random_at(random_at(shuffle->learner->settings->config->job.seed, processes->launch.rank),
                  shuffle->learner->state->step);
    for (size_t i = 0; i < examples->count; i++)
        examples_append(&shuffle
                             ->peers[random_below(random_at(stream, shuffle->draws++),
                                                  processes->launch.trainers)]
                             .outbox,
                        examples, i, 1);

    /* With train.batch_tokens, a batch gets as many examples as the last one that was read. */
    const Learner *learner = shuffle->learner;
    if (learner->model->codec && learner->settings->config->train.batch_tokens && examples->count)
        shuffle->batch_size = examples->count;

    Bytes record = {0};
    for (uint32_t i = 0; i < processes->launch.trainers; i++, record.size = 0) {
        Peer *peer = &shuffle->peers[i];
        if (!peer->outbox.count)
            continue;
        Bytes draft = wire_begin();
        converted_encode(&record, &shuffle->learner->model->schema, &peer->outbox);
        wire_put_count(&draft, record.size);
        wire_put(&draft, record.data, record.size, 1);
        if (shuffle->learner->model->codec)
            put_texts(&draft, &peer->outbox);
        messenger_send(processes->messenger, processes->leader + i, KIND_EXAMPLES, &draft);
        peer->sent += peer->outbox.count;
        peer->unacknowledged++;
        peer->outbox.count = 0;
    }
    bytes_free(&record);
}

static void receive_examples(GlobalShuffle *shuffle, Message *message)
{
    size_t size = wire_get_count(message), before = shuffle->pool.examples.count;
    const char *record = wire_take(message, size, 1);
    LodTensor signature;
    Slice tensors = {record && size > sizeof(uint32_t) ? record + sizeof(uint32_t) : NULL,
                     size - sizeof(uint32_t)};
    message->is_malformed |= !tensors.text || lod_tensor_take(&tensors, &signature) ||
                             converted_decode(tensors, &shuffle->learner->model->schema,
                                              ANY_FINITE_VALUES, &shuffle->pool);
    if (shuffle->learner->model->codec)
        take_texts(message, &shuffle->pool.examples, before);
    sender_of(shuffle, message)->received += shuffle->pool.examples.count - before;
    process_group_tell(shuffle->processes, message->from, KIND_CREDIT, NULL, 0);
    shuffle->received_at = clock_seconds();
}

Features *global_shuffle_take(GlobalShuffle *shuffle, bool may_wait, bool is_last)
{
    ProcessGroup *processes = shuffle->processes;
    Examples *pool = &shuffle->pool.examples;
    size_t wanted = shuffle->batch_size;
    double deadline = may_wait ? clock_seconds() + WAIT_SECONDS : 0;
    for (Message message;
         pool->count < wanted &&
         messenger_take(processes->messenger, ANYONE,
                        KIND_BIT(KIND_EXAMPLES) | KIND_BIT(KIND_FLUSH), deadline, &message);
         messenger_finish(processes->messenger, &message)) {
        deadline = 0;
        if (message.kind == KIND_EXAMPLES) {
            receive_examples(shuffle, &message);
        } else {
            shuffle->flushes++;
            uint64_t sent = wire_get_count(&message);
            const Peer *sender = sender_of(shuffle, &message);
            message.is_malformed |= sent != sender->received;
        }
    }
    if (!pool->count || (pool->count < wanted && !is_last &&
                         clock_seconds() - shuffle->received_at < FLUSH_SECONDS))
        return NULL;
    Features *features = &shuffle->features[shuffle->turn++ % COUNT_OF(shuffle->features)];
    features_collate(&shuffle->learner->model->collator, pool, features);
    challengers_collate(shuffle->learner->challengers, pool, features);
    pool->count = 0;
    return features;
}

void global_shuffle_flush(GlobalShuffle *shuffle)
{
    for (uint32_t i = 0; i < shuffle->processes->launch.trainers; i++)
        process_group_tell(shuffle->processes, shuffle->processes->leader + i, KIND_FLUSH,
                           &shuffle->peers[i].sent, sizeof(uint64_t));
}

bool global_shuffle_is_drained(GlobalShuffle *shuffle)
{
    if (shuffle->pool.examples.count || shuffle->flushes < shuffle->processes->launch.trainers)
        return false;
    shuffle->flushes -= shuffle->processes->launch.trainers;
    return true;
}
