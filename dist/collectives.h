/* Collective operations on a device's memory, among all the ranks of a Messenger. Every rank makes
 * the same calls in the same order. They run after the work already queued on the device, and after
 * a failure they do nothing. */
#pragma once

#include "dist/host_collectives.h"
#include "kernels/device.h"
#include "pipeline/config/config.h"

/* Rank r's part is the rows from starts[r] to starts[r + 1]. */
typedef struct Parts {
    float *data;
    const size_t *starts;
} Parts;

/* One matrix of an all-to-all. Each rank gets its part of `from`, and fills its part of `to`. */
typedef struct RowTransfer {
    Parts from, to;
    size_t width; /* of a row, in floats */
} RowTransfer;

typedef struct Collectives Collectives;
struct Collectives {
    const char *name; /* NULL if they are the transport's */

    /* Starts to replace the floats by their sum over the ranks, while the device continues with
     * other work. Every rank gets the same bits. Do not touch the floats until `finish`. With
     * `in_bf16` they are rounded before they are sent. */
    void (*all_reduce)(Collectives *collectives, float *data, size_t count, bool in_bf16);
    void (*finish)(Collectives *collectives);

    /* Starts to move all these matrices in one call. The list must last until it is finished, which
     * must be before the next is started. */
    void (*all_to_all)(Collectives *collectives, const RowTransfer *transfers, size_t count);
    void (*finish_all_to_all)(Collectives *collectives);

    /* It blocks only while the backend is starting. */
    bool (*is_healthy)(Collectives *collectives, Error *error);

    /* For the Messenger's Watchdog. Any thread may call, and both may be NULL. `poll` never blocks.
     * `abort` unblocks any thread that is waiting for the device. */
    bool (*poll)(void *collectives, Error *error);
    void (*abort)(void *collectives);

    void (*close)(Collectives *collectives);
};

/* Uses NCCL if every rank has a GPU to itself and dist.backend allows it. Otherwise the data go
 * through the host. */
Collectives *collectives_open(HostCollectives *host, Device *device, const Config *config,
                              Error *error);

/* NCCL is a plugin. One rank makes an id, and all then open with it. */
#define NCCL_PLUGIN_ENTRY "pipeline_nccl"
enum { NCCL_ID_BYTES = 128, GPU_UUID_BYTES = 16 };

typedef struct NcclSetup {
    Device *device;
    char id[NCCL_ID_BYTES];
    uint32_t rank, size;
    CallCounts *counts;
} NcclSetup;

typedef struct NcclPlugin {
    int version;
    bool (*make_id)(char id[NCCL_ID_BYTES], Error *error);
    bool (*read_uuid)(const Device *device, char uuid[GPU_UUID_BYTES], Error *error);
    Collectives *(*open)(const NcclSetup *setup, Error *error);
} NcclPlugin;
