/* Non-blocking collectives on host memory, among all the ranks of a Messenger. Under MPI they are
 * MPI's own. Under ZeroMQ, which has none, they are made of messages.
 *
 * Every rank starts the same calls in the same order. Sums must be awaited in the order in which
 * they were started, and so must the other calls. Only the Messenger's thread may call. */
#pragma once

#include "dist/messaging.h"

/* The collective calls that a process has made. An order to all ranks counts as one, and so do the
 * replies to it. */
typedef struct CallCounts {
    uint64_t buckets; /* all-reduces of dense gradients */
    uint64_t others;
} CallCounts;

/* A Call, with buffers that its owner may point it to. */
typedef struct HostCall {
    Call call;
    Bytes sent, received;

    /* The rest is for host_collectives.c. */
    struct HostCall *next_unsummed, *next_made;
} HostCall;

typedef struct HostCollectives {
    Messenger *messenger;
    uint32_t rank, size;
    CallCounts counts;

    HostCall *made;
    HostCall *unsummed; /* the sums whose own slice this rank has yet to add up, oldest first */
    float *sum;         /* of that slice of the oldest, over the first `terms` ranks */
    size_t sum_capacity;
    uint32_t terms;
} HostCollectives;

void host_collectives_init(HostCollectives *host, Messenger *messenger);

/* Frees all calls. It must come after messenger_close, because MPI goes on using the buffers of a
 * call that a failure has interrupted. */
void host_collectives_free(HostCollectives *host);

/* A call that may be started any number of times. Its `from_starts` and `to_starts` are zeroed. */
HostCall *host_call_create(HostCollectives *host);

/* Makes `bytes` the size of one of a call's buffers, whose content is then arbitrary. */
void *host_call_reserve(Bytes *buffer, size_t bytes);

void host_call_start(HostCollectives *host, HostCall *call);

/* False after a failure of the Messenger. */
bool host_call_wait(HostCollectives *host, HostCall *call);

/* Gives every rank the root's frame, which is from wire_begin, as a message. It takes ownership of
 * the frame. The other ranks pass NULL, and wait for as long as the root is alive. */
bool host_broadcast(HostCollectives *host, uint32_t root, Bytes *draft, Message *message);
