/* Moves frames of bytes between the processes of a job, in order for each pair. It does not
 * interpret them. Any thread may call, but only one at a time. messaging.h builds on this. */
#pragma once

#include "pipeline/base/bytes.h"

#include <stdint.h>

/* The start of every frame. */
typedef struct Envelope {
    uint32_t version, kind, from, to;
    uint64_t number; /* how many frames `from` has addressed to `to` before */
} Envelope;

enum { LARGEST_FRAME = 1 << 30 };

typedef enum Arrival {
    ARRIVAL_NONE,
    ARRIVAL_FRAME,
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
enum { DIST_PLUGIN_VERSION = 1 };
typedef Transport *MpiPluginOpen(int version, bool evens_first, uint32_t *local_rank,
                                 uint32_t *local_size, Error *error);
