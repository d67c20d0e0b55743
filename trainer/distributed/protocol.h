/* The kinds of message that the processes of a job send to one another. */
#pragma once

#include "dist/messaging.h"
#include "trainer/checkpoint/output_dir.h"

typedef enum MessageKind {
    /* From the leader. An order that asks for something gets a KIND_REPLY. */
    ORDER_START,           /* each message before training: checkpoint_search.h, startup.h */
    ORDER_GO,              /* in sync mode, take one step; in the other modes, resume */
    ORDER_REPORT,          /* asks for a Report */
    ORDER_HALT,            /* stop taking batches, and reply with the number taken */
    ORDER_SETTLE,          /* asks to apply all updates, and then to wait */
    ORDER_POSITION,        /* asks for the position */
    ORDER_PART,            /* begin a part of a snapshot; that of a checkpoint is acknowledged */
    ORDER_FORGET,          /* snapshot_clear_dirty_rows */
    ORDER_SCORE,           /* Strategy.assist */
    ORDER_STOP_CHALLENGER, /* challengers_stop */
    ORDER_GUARD,           /* asks to run a GuardCommand */
    ORDER_LOAD,            /* asks to load a checkpoint's weights: held_weights.h */
    ORDER_STOP, /* with the signal that stopped the job, so that no process exits as if done */
    KIND_REPLY,
    KIND_PART_DONE, /* one for each DraftKind */

    KIND_PULL = KIND_PART_DONE + DRAFT_KINDS, /* pserver_client.c, geo.c and pserver.c */
    KIND_PUSH,
    KIND_ROWS,
    KIND_EXAMPLES, /* global_shuffle.c */
    KIND_CREDIT,   /* acknowledges a KIND_EXAMPLES */
    KIND_FLUSH,
    MESSAGE_KINDS
} MessageKind;
_Static_assert((int)MESSAGE_KINDS <= USER_KINDS, "the messenger has too few kinds");

enum { ORDERS = KIND_BIT(KIND_REPLY) - 1 };
