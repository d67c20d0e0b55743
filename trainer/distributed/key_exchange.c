/* A message that is sent ahead starts with its sender's Outlook. */
#include "trainer/distributed/key_exchange.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

typedef enum Outlook {
    OUTLOOK_UNKNOWN, /* the sender has no next batch yet, and the message ends here */
    OUTLOOK_KEYS,
    OUTLOOK_KEYS_AND_RUN_ON, /* from the leader only */
} Outlook;

void key_exchange_init(KeyExchange *keys, Learner *learner, ProcessGroup *processes)
{
    *keys =
        (KeyExchange){.learner = learner,
                      .processes = processes,
                      .moments = memory_allocate(3 * learner->model->spec.numbers, sizeof(double))};
    message_exchange_init(&keys->training, &processes->host);
    message_exchange_init(&keys->scoring, &processes->host);
}

void key_exchange_free(KeyExchange *keys)
{
    message_exchange_free(&keys->training);
    message_exchange_free(&keys->scoring);
    features_free(&keys->learner->model->collator, &keys->nothing);
    free(keys->moments);
}

static void begin_drafts(MessageExchange *exchange)
{
    for (uint32_t rank = 0; rank < exchange->host->size; rank++)
        exchange->drafts[rank] = wire_begin();
}

static void put_requests(KeyExchange *keys, MessageExchange *exchange, const Features *features)
{
    const Model *model = keys->learner->model;
    BatchTotals totals = {0};
    memset(keys->moments, 0, 3 * model->spec.numbers * sizeof(double));
    if (exchange == &keys->training) {
        totals = batch_totals(model, features);
        moments_add(keys->moments, features, model->spec.numbers);
    }
    for (uint32_t rank = 0; rank < exchange->host->size; rank++) {
        KeyRequest asked[GROUPS];
        key_requests_of(model, features, rank, asked);
        embedding_shard_put(&exchange->drafts[rank], model, keys->processes->mode, &totals,
                            keys->moments, asked);
    }
}

static bool finish(KeyExchange *keys, MessageExchange *exchange, Error *error)
{
    return message_exchange_finish(exchange) ||
           messenger_is_healthy(keys->processes->messenger, error);
}

static bool exchange_now(KeyExchange *keys, MessageExchange *exchange, const Features *features,
                         Error *error)
{
    begin_drafts(exchange);
    put_requests(keys, exchange, features);
    message_exchange_start(exchange);
    return finish(keys, exchange, error);
}

static bool fill_shard(KeyExchange *keys, MessageExchange *exchange, EmbeddingShard *shard,
                       Error *error)
{
    embedding_shard_clear(shard);
    for (uint32_t rank = 0; rank < exchange->host->size; rank++) {
        embedding_shard_add(shard, &exchange->messages[rank]);
        if (!process_group_finish(keys->processes, &exchange->messages[rank], error))
            return false;
    }
    return true;
}

bool key_exchange_for_step(KeyExchange *keys, const Features *features, EmbeddingShard *shard,
                           Error *error)
{
    if (keys->ready_turn != keys->processes->lookahead.turn &&
        !exchange_now(keys, &keys->training, features, error))
        return false;
    return fill_shard(keys, &keys->training, shard, error);
}

bool key_exchange_for_scoring(KeyExchange *keys, const Features *features, EmbeddingShard *shard,
                              Error *error)
{
    return exchange_now(keys, &keys->scoring, features, error) &&
           fill_shard(keys, &keys->scoring, shard, error);
}

/* This model's next batch, or NULL if it is not known. A batch that could not be collated is left
 * for its own step to report. */
static const Features *find_next(KeyExchange *keys)
{
    const Lookahead *lookahead = &keys->processes->lookahead;
    const Learner *learner = keys->learner;
    Features *next;
    if (!lookahead->peek(lookahead->worker, &next))
        return NULL;
    if (next && learner->number)
        next = next->challengers ? &next->challengers[learner->number - 1] : NULL;
    if (!next)
        next = model_collate_nothing(learner->model, &keys->nothing);
    return next->staging ? next : NULL;
}

void key_exchange_start_next(KeyExchange *keys)
{
    if (keys->is_under_way)
        return;
    const Features *next = find_next(keys);
    Outlook outlook = OUTLOOK_UNKNOWN;
    if (next)
        outlook = keys->processes->lookahead.may_run_on ? OUTLOOK_KEYS_AND_RUN_ON : OUTLOOK_KEYS;
    begin_drafts(&keys->training);
    for (uint32_t rank = 0; rank < keys->processes->all.end; rank++)
        wire_put_count(&keys->training.drafts[rank], outlook);
    if (next)
        put_requests(keys, &keys->training, next);
    message_exchange_start(&keys->training);
    keys->is_under_way = true;
}

bool key_exchange_finish_next(KeyExchange *keys, Error *error)
{
    ProcessGroup *processes = keys->processes;
    keys->is_under_way = false;
    if (!finish(keys, &keys->training, error))
        return false;
    bool is_known = true, runs_on = false;
    for (uint32_t rank = 0; rank < processes->all.end; rank++) {
        uint64_t outlook = wire_get_count(&keys->training.messages[rank]);
        is_known &= outlook != OUTLOOK_UNKNOWN;
        runs_on |= rank == processes->leader && outlook == OUTLOOK_KEYS_AND_RUN_ON;
    }
    keys->ready_turn = is_known ? processes->lookahead.turn + 1 : 0;
    if (!keys->learner->number)
        processes->lookahead.runs_on = is_known && runs_on;
    return true;
}
