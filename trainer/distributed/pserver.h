/* A parameter server: it has the rows of some keys and every so-manyth layer, with their optimiser
 * state. What it is sent and answers, in the terms of wire.h:
 *
 *   PULL   whether it is for learning; embedding_shard_put
 *   ROWS   the round; the moments; its layers' weights; the rows, by group and kind
 *   PUSH   embedding_shard_put, unless in sync mode; its layers' gradients; the rows', by group and
 * kind
 *
 * In sync mode it gathers every trainer's pull, answers them, and sums all their pushes into one
 * update. Otherwise each is dealt with as it comes. In geo mode a push has changes to subtract, and
 * its ROWS has after the weights, for each group, the keys that have changed since the last and
 * their rows. Layers that are frozen never travel, and nor do gradients for frozen rows. */
#pragma once

#include "trainer/distributed/process_group.h"
#include "trainer/loop/learner.h"

typedef struct Pserver Pserver;

Pserver *pserver_create(Learner *learner, ProcessGroup *processes, Error *error);
void pserver_destroy(Pserver *server); /* which may be NULL */

/* Takes over a pull or a push. Sets `updates` to the number of steps that it has applied. */
bool pserver_answer(Pserver *server, Message *message, uint64_t *updates, Error *error);

/* Whether this parameter is learned, on that server. */
static inline bool pserver_has(const ProcessGroup *processes, uint32_t server,
                               const Parameter *parameter)
{
    return parameter_is_learned(parameter) &&
           partition_has((Partition){server, processes->launch.servers}, parameter->layer);
}

/* For a trainer: reads the start of ROWS into its model. The first server's round counts. */
void pserver_read_weights(const Model *model, const ProcessGroup *processes, Message *rows,
                          BatchTotals *totals);
