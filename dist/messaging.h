/* A Messenger lets each process of a job send messages to any other. Each message has a numbered
 * kind, and is delivered once and in order, or else the whole job fails.
 *
 * Nothing is retransmitted. Frames are numbered, and a frame out of order is a failure, as is a
 * peer that disconnects or stops sending heartbeats. The first failure on any rank is sent to all
 * ranks and is permanent: after it, messenger_send does nothing and messenger_take returns false.
 *
 * Only one application thread may call. A background thread sends heartbeats while that one is
 * busy. */
#pragma once

#include "dist/wire.h"

#define ANYONE UINT32_MAX
#define KIND_BIT(kind) ((uint32_t)1 << (kind))

/* Message kinds from this value up are reserved for the Messenger and for HostCollectives. */
enum { USER_KINDS = 24 };

typedef struct MessengerSetup {
    Transport *transport; /* the Messenger takes ownership */
    const Strings *names; /* by rank, for errors; they must outlive the Messenger */
    json_t *terms;        /* an object of the settings on which all processes must agree */
    double connect_timeout, timeout;
    double barrier_timeout; /* the longest time between two waits; 0 for no limit */
} MessengerSetup;

typedef struct Messenger Messenger;

/* Returns once all the processes have connected and agree on the terms. Otherwise it returns a
 * Messenger that has failed. */
Messenger *messenger_open(const MessengerSetup *setup);

/* Unless it has failed, this waits for the others to close too. */
void messenger_close(Messenger *messenger);

uint32_t messenger_rank(const Messenger *messenger);
uint32_t messenger_size(const Messenger *messenger);

/* Takes ownership of the frame from wire_begin, and does not block. A process may send to
 * itself. */
void messenger_send(Messenger *messenger, uint32_t to, uint32_t kind, Bytes *draft);

/* Takes the oldest message whose KIND_BIT is in `kinds`. False at the deadline, in clock_seconds,
 * or after a failure. */
bool messenger_take(Messenger *messenger, uint32_t from, uint32_t kinds, double deadline,
                    Message *message);

/* Frees a message that has been read. If it was malformed, the Messenger fails. */
bool messenger_finish(Messenger *messenger, Message *message);

/* Fails the Messenger unless `size` is possible for a frame, which `from` has announced. */
bool messenger_check_size(Messenger *messenger, uint32_t from, uint64_t size);

/* The transport's own collectives, if it has them. `wait` goes on receiving frames and checking the
 * peers, and returns false after a failure. */
bool messenger_has_calls(const Messenger *messenger);
void messenger_start(Messenger *messenger, Call *call);
bool messenger_wait(Messenger *messenger, Call *call);

void messenger_fail(Messenger *messenger, const Error *error);
bool messenger_is_healthy(Messenger *messenger, Error *error);

/* Watches another channel, in which the application thread may be blocked. Both functions are
 * called on either thread, and may be NULL. */
typedef struct Watchdog {
    /* Is called every few milliseconds. If it returns false, the Messenger fails. */
    bool (*poll)(void *context, Error *error);

    /* Is called once, at the first failure, and immediately if the Messenger has already failed. */
    void (*abort)(void *context);
    void *context;
} Watchdog;

void messenger_watch(Messenger *messenger, Watchdog watchdog);

typedef struct Traffic {
    uint64_t bytes_sent; /* an all-reduce counts as the least that any algorithm sends */
    double seconds_waited;
} Traffic;

Traffic messenger_traffic(Messenger *messenger);
