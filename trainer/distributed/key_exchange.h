/* Sends the keys of one model's batch to their owners, with the batch's totals and moments, and
 * gives the shard what the others have sent. All trainers make the same calls. */
#pragma once

#include "dist/message_exchange.h"
#include "trainer/distributed/embedding_shard.h"

typedef struct KeyExchange {
    Learner *learner;
    ProcessGroup *processes;
    MessageExchange training, scoring;
    double *moments;  /* of this trainer's batch */
    Features nothing; /* a batch of no examples */

    bool is_under_way;   /* between `start_next` and `finish_next` */
    uint64_t ready_turn; /* the Lookahead.turn whose keys `training` has received; or 0 */
} KeyExchange;

void key_exchange_init(KeyExchange *keys, Learner *learner, ProcessGroup *processes);
void key_exchange_free(KeyExchange *keys);

/* Both fill the shard with all trainers' requests. The first makes no call if the keys were
 * exchanged during the step before. */
bool key_exchange_for_step(KeyExchange *keys, const Features *features, EmbeddingShard *shard,
                           Error *error);
bool key_exchange_for_scoring(KeyExchange *keys, const Features *features, EmbeddingShard *shard,
                              Error *error);

/* During a step, these exchange the next step's keys. A repeated `start_next` does nothing. */
void key_exchange_start_next(KeyExchange *keys);
bool key_exchange_finish_next(KeyExchange *keys, Error *error);
