#include "trainer/distributed/global_shuffle.h"

#include "pipeline/base/memory.h"
#include "readers/formats/converted.h"

#include <stdlib.h>

enum { MOST_UNTAKEN = 16 };
static const double PATIENCE = 0.002, LONGEST_LULL = 0.1;

typedef struct Partner {
    Examples outbox;
    uint64_t untaken, sent, received;
} Partner;

struct GlobalShuffle {
    const Learner *learner;
    ProcessGroup *processes;
    Partner *partners; /* by trainer */
    uint64_t draws;
    Block pool; /* what has come */
    double heard_at;
    uint32_t marks;
    Features features[2];
    size_t turn;
};

GlobalShuffle *global_shuffle_create(const Learner *learner, ProcessGroup *processes)
{
    GlobalShuffle *shuffle = memory_allocate(1, sizeof *shuffle);
    *shuffle =
        (GlobalShuffle){.learner = learner,
                        .processes = processes,
                        .partners = memory_allocate(processes->launch.trainers, sizeof(Partner))};
    for (uint32_t i = 0; i < processes->launch.trainers; i++)
        examples_init(&shuffle->partners[i].outbox, &learner->model->schema);
    block_init(&shuffle->pool, &learner->model->schema);
    return shuffle;
}

void global_shuffle_destroy(GlobalShuffle *shuffle)
{
    if (!shuffle)
        return;
    for (uint32_t i = 0; i < shuffle->processes->launch.trainers; i++)
        examples_free(&shuffle->partners[i].outbox);
    for (size_t i = 0; i < COUNT_OF(shuffle->features); i++)
        features_free(&shuffle->learner->model->collator, &shuffle->features[i]);
    block_free(&shuffle->pool);
    free(shuffle->partners);
    free(shuffle);
}

static Partner *sender_of(const GlobalShuffle *shuffle, Message *message)
{
    message->is_malformed |= message->from < shuffle->processes->leader;
    return &shuffle
                ->partners[message->is_malformed ? 0 : message->from - shuffle->processes->leader];
}

bool global_shuffle_has_room(GlobalShuffle *shuffle)
{
    Messenger *messenger = shuffle->processes->messenger;
    for (Message credit; messenger_take(messenger, ANYONE, KIND_BIT(KIND_CREDIT), 0, &credit);
         messenger_finish(messenger, &credit))
        sender_of(shuffle, &credit)->untaken--;
    for (uint32_t i = 0; i < shuffle->processes->launch.trainers; i++)
        if (shuffle->partners[i].untaken >= MOST_UNTAKEN)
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
                             ->partners[random_below(random_at(stream, shuffle->draws++),
                                                     processes->launch.trainers)]
                             .outbox,
                        examples, i, 1);
    Bytes record = {0};
    for (uint32_t i = 0; i < processes->launch.trainers; i++, record.size = 0) {
        Partner *partner = &shuffle->partners[i];
        if (!partner->outbox.count)
            continue;
        Bytes draft = wire_begin();
        converted_encode(&record, &shuffle->learner->model->schema, &partner->outbox);
        wire_put_count(&draft, record.size);
        wire_put(&draft, record.data, record.size, 1);
        if (shuffle->learner->model->codec)
            put_texts(&draft, &partner->outbox);
        messenger_send(processes->messenger, processes->leader + i, KIND_EXAMPLES, &draft);
        partner->sent += partner->outbox.count;
        partner->untaken++;
        partner->outbox.count = 0;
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
    message->is_malformed |=
        !tensors.text || lod_tensor_take(&tensors, &signature) ||
        converted_decode(tensors, &shuffle->learner->model->schema, &shuffle->pool);
    if (shuffle->learner->model->codec)
        take_texts(message, &shuffle->pool.examples, before);
    sender_of(shuffle, message)->received += shuffle->pool.examples.count - before;
    process_group_tell(shuffle->processes, message->from, KIND_CREDIT, NULL, 0);
    shuffle->heard_at = clock_seconds();
}

Features *global_shuffle_take(GlobalShuffle *shuffle, bool may_wait, bool is_last)
{
    ProcessGroup *processes = shuffle->processes;
    Examples *pool = &shuffle->pool.examples;
    size_t wanted =
        shuffle->learner->settings->config->train.batch_size / processes->launch.trainers;
    double deadline = may_wait ? clock_seconds() + PATIENCE : 0;
    for (Message message;
         pool->count < wanted &&
         messenger_take(processes->messenger, ANYONE, KIND_BIT(KIND_EXAMPLES) | KIND_BIT(KIND_MARK),
                        deadline, &message);
         messenger_finish(processes->messenger, &message)) {
        deadline = 0;
        if (message.kind == KIND_EXAMPLES)
            receive_examples(shuffle, &message);
        else
            shuffle->marks++, message.is_malformed |=
                              wire_get_count(&message) != sender_of(shuffle, &message)->received;
    }
    if (!pool->count ||
        (pool->count < wanted && !is_last && clock_seconds() - shuffle->heard_at < LONGEST_LULL))
        return NULL;
    Features *features = &shuffle->features[shuffle->turn++ % COUNT_OF(shuffle->features)];
    features_collate(&shuffle->learner->model->collator, pool, features);
    pool->count = 0;
    return features;
}

void global_shuffle_mark(GlobalShuffle *shuffle)
{
    for (uint32_t i = 0; i < shuffle->processes->launch.trainers; i++)
        process_group_tell(shuffle->processes, shuffle->processes->leader + i, KIND_MARK,
                           &shuffle->partners[i].sent, sizeof(uint64_t));
}

bool global_shuffle_is_drained(GlobalShuffle *shuffle)
{
    if (shuffle->pool.examples.count || shuffle->marks < shuffle->processes->launch.trainers)
        return false;
    shuffle->marks -= shuffle->processes->launch.trainers;
    return true;
}
