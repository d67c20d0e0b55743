/* How the trainers of a collective job prepare a step during the step before, which saves two hops.
 *
 * Each trainer looks at its next batch without taking it, and sends that batch's keys. The owners
 * only keep the messages until the next step begins. So neither the tables nor the position show
 * the batch, and a save or an evaluation in between is exact.
 *
 * With its keys, the leader also says whether its loop has anything to do after the current step.
 * If it has not, the other trainers run on: they begin the next step without an order. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct Features;

typedef struct Lookahead {
    /* Gives the examples that this trainer will bring to the next turn, or NULL for none. False if
     * it cannot tell yet. */
    bool (*peek)(void *worker, struct Features **features);
    void *worker;

    uint64_t turn;   /* numbers the steps in sync mode, alike on all trainers */
    bool may_run_on; /* the leader's word, during a step */
    bool runs_on;    /* what all trainers have agreed, after a step */
} Lookahead;

/* A step that is not `as_announced` skips a turn, so that the keys sent for it are not used. */
static inline void lookahead_begin_step(Lookahead *lookahead, bool as_announced)
{
    lookahead->turn += as_announced ? 1 : 2;
    lookahead->runs_on = false;
}
