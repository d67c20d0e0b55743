/* The processes of a job, each able to send to any: messages of numbered kinds, delivered once each
 * and in order, or else the whole job fails.
 *
 * Nothing is ever sent twice. Frames are numbered, and one out of turn is a failure, as is a peer
 * that hangs up or falls silent. The first failure anywhere is passed to all, and is kept: after it
 * sends do nothing and takes find nothing. A thread of the mesh's own keeps up the heartbeats while
 * the caller's thread, which is the only other that may call, is busy. */
#pragma once

#include "dist/wire.h"

#define ANYONE UINT32_MAX
#define KIND_BIT(kind) ((uint32_t)1 << (kind))

/* The mesh and the fabric have the kinds from here up. */
enum { USER_KINDS = 24 };

typedef struct MessengerSetup {
    Transport *transport; /* is taken over */
    const Strings *names; /* by rank, for errors; they outlive the mesh */
    json_t *terms;        /* an object, on which all must agree */
    double connect_timeout, timeout;
    double barrier_timeout; /* how long this process may go without a take; 0 for ever */
} MessengerSetup;

typedef struct Messenger Messenger;

/* Returns once all the processes have come and agree, or else with a mesh that has failed. */
Messenger *messenger_open(const MessengerSetup *setup);

/* Unless it has failed, this waits for the others to close too. */
void messenger_close(Messenger *messenger);

uint32_t messenger_rank(const Messenger *messenger);
uint32_t messenger_size(const Messenger *messenger);

/* Takes over the draft, and does not wait. A process may send to itself. */
void messenger_send(Messenger *messenger, uint32_t to, uint32_t kind, Bytes *draft);

/* The oldest message of one of these KIND_BITs. False at the deadline, in clock_seconds. */
bool messenger_take(Messenger *messenger, uint32_t from, uint32_t kinds, double deadline,
                    Message *message);

/* Frees a message that has been read. If it was malformed, the mesh fails. */
bool messenger_finish(Messenger *messenger, Message *message);

void messenger_fail(Messenger *messenger, const Error *error);
bool messenger_is_healthy(Messenger *messenger, Error *error);

/* For freeing a thread that waits on something else. It is called once, on either thread, and
 * at once if the mesh has failed already. */
void messenger_on_failure(Messenger *messenger, void (*call)(void *context), void *context);

typedef struct Traffic {
    uint64_t bytes_sent;
    double seconds_waited;
} Traffic;

Traffic messenger_traffic(Messenger *messenger);
