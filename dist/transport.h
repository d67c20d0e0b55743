/* Moves frames of bytes between the processes of a job, in order for each pair. It does not
 * interpret them. A transport may also have collectives of its own. Any thread may call, but only
 * one at a time. messaging.h builds on this. */
#pragma once

#include "pipeline/base/bytes.h"

#include <stdint.h>

/* The start of every frame. */
typedef struct Envelope {
    uint32_t version, kind, from, to;
    uint64_t number; /* how many frames `from` has addressed to `to` before */
} Envelope;

enum { LARGEST_FRAME = 1 << 30 };

typedef enum CallKind { CALL_SUM_FP32, CALL_SUM_BF16, CALL_ALL_TO_ALL, CALL_BROADCAST } CallKind;

/* One collective operation on host memory. It and its memory must last until it is done, or else
 * until the transport is closed. */
typedef struct Call {
    CallKind kind;
    const void *from;
    void *to;      /* a broadcast has only this buffer */
    size_t count;  /* the numbers of a sum, or the bytes of a broadcast */
    uint32_t root; /* of a broadcast */

    /* Of an all-to-all: the byte at which each rank's part starts, and then the end. All are
     * multiples of 4. */
    size_t *from_starts, *to_starts;

    bool is_done; /* the transport sets it */
} Call;

static inline bool call_is_sum(const Call *call)
{
    return call->kind == CALL_SUM_FP32 || call->kind == CALL_SUM_BF16;
}

static inline size_t call_number_size(const Call *call)
{
    return call->kind == CALL_SUM_BF16 ? sizeof(uint16_t) : sizeof(float);
}

typedef enum Arrival {
    ARRIVAL_NONE,
    ARRIVAL_FRAME,
    ARRIVAL_CALL,   /* a call is done */
    ARRIVAL_HANGUP, /* the connection to a peer has ended; its last frames may still arrive */
    ARRIVAL_FAILURE,
} Arrival;

typedef struct Transport Transport;
struct Transport {
    uint32_t rank, size;
    uint32_t
        listeners; /* every rank can reach the ranks below this; the rest cannot reach each other */

    /* Takes ownership of the frame, and never blocks. False if there is no connection to the
     * peer. */
    bool (*send)(Transport *transport, uint32_t to, Bytes *frame);

    /* Waits for at most `seconds`. `frame` must be empty. The received bytes are not validated. */
    Arrival (*receive)(Transport *transport, double seconds, Bytes *frame, uint32_t *peer,
                       Error *error);

    /* `together` says that all the others are closing too. */
    void (*close)(Transport *transport, bool together);

    /* Starts a collective, which `receive` then advances. NULL if the transport has none. */
    bool (*start)(Transport *transport, Call *call, Error *error);
};

/* An endpoint is HOST:PORT, or the path of a Unix socket. The listeners are the first ranks. */
typedef struct ZmqSetup {
    uint32_t rank, size;
    const Strings *endpoints;
    const char *key_file;   /* or NULL, for no encryption */
    bool insecure;          /* allows no encryption on addresses other than loopback */
    double connect_timeout; /* for this process's own name to resolve to one of its addresses */
} ZmqSetup;

Transport *zmq_open(const ZmqSetup *setup, Error *error);

/* MPI is a plugin, which exports one function. With `evens_first` the even ranks are renumbered to
 * come before the odd. It also returns this process's rank among those on its machine, and their
 * number. */
#define MPI_PLUGIN_ENTRY "pipeline_mpi_open"
enum { DIST_PLUGIN_VERSION = 2 };
typedef Transport *MpiPluginOpen(int version, bool evens_first, uint32_t *local_rank,
                                 uint32_t *local_size, Error *error);
