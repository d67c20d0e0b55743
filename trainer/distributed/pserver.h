/* A parameter server. With N servers, it holds the rows of its share of the keys and every Nth
 * layer, with their optimiser state. The messages hold, in order (see wire.h):
 *
 *   PULL   whether it is for training; embedding_shard_put
 *   ROWS   the BatchTotals; the moments; the server's layers; the rows, by group and kind
 *   PUSH   embedding_shard_put, except in sync mode; the gradients of the server's layers;
 *          the gradients of the rows, by group and kind
 *
 * A PULL and a PUSH start with Learner.number. A job with challengers has a Pserver for each model.
 *
 * In sync mode the server gathers every trainer's pull, answers them, and sums all their pushes
 * into one update. In the other modes it handles each message as it arrives. In geo mode a push
 * holds weight changes to subtract, and the ROWS that answers it holds, after the layers, each
 * group's keys that have changed since that trainer's last push, with their rows. Frozen layers
 * are never sent, and nor are gradients for frozen rows. */
#pragma once

#include "trainer/distributed/process_group.h"
#include "trainer/loop/learner.h"

typedef struct Pserver Pserver;

Pserver *pserver_create(Learner *learner, ProcessGroup *processes, Error *error);
void pserver_destroy(Pserver *server); /* which may be NULL */

/* Handles a pull or a push whose first count has been read, and frees it. Sets `updates` to the
 * number of steps that it applied. */
bool pserver_answer(Pserver *server, Message *message, uint64_t *updates, Error *error);

/* Whether this parameter is trained, and is held by that server. */
static inline bool pserver_has(const ProcessGroup *processes, uint32_t server,
                               const Parameter *parameter)
{
    return parameter_is_learned(parameter) &&
           partition_has((Partition){server, processes->launch.servers}, parameter->layer);
}

/* Whether a PUSH has the layers' gradients in bf16. */
static inline bool pserver_takes_bf16(const Learner *learner, const ProcessGroup *processes)
{
    return learner->settings->config->dist.gradient_precision == GRADIENTS_BF16 &&
           processes->mode != MODE_GEO;
}

/* For a trainer: starts a PULL or a PUSH. */
static inline Bytes pserver_begin_message(const Learner *learner)
{
    Bytes draft = wire_begin();
    wire_put_count(&draft, learner->number);
    return draft;
}

/* For a trainer: reads the start of a ROWS message into its model. The totals and the moments are
 * taken only from the first server. */
void pserver_read_weights(const Model *model, const ProcessGroup *processes, Message *rows,
                          BatchTotals *totals);
