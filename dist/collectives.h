/* Collective operations on a device's memory, among all the ranks of a Messenger. Every rank makes
 * the same calls in the same order. They run after the work already queued on the device, and after
 * a failure they do nothing. */
#pragma once

#include "dist/messaging.h"
#include "kernels/device.h"
#include "pipeline/config/config.h"

/* Rank r's part is the items from starts[r] to starts[r + 1], each of `width` floats. */
typedef struct Parts {
    float *data;
    const size_t *starts;
} Parts;

typedef struct Collectives Collectives;
struct Collectives {
    const char *name;

    /* Starts to replace the floats by their sum over the ranks, while the device continues with
     * other work. Every rank gets the same bits. Do not touch the floats until `finish`. */
    void (*all_reduce)(Collectives *collectives, float *data, size_t count);
    void (*finish)(Collectives *collectives);

    /* Sends each rank its part of `from`, and fills the parts of `to` from them. */
    void (*all_to_all)(Collectives *collectives, Parts from, Parts to, size_t width);

    /* It blocks only while the backend is starting. Call it regularly while waiting for the
     * Messenger. */
    bool (*is_healthy)(Collectives *collectives, Error *error);

    /* Unblocks any thread that is waiting for the device. Any thread may call. May be NULL. */
    void (*abort)(void *collectives);
    void (*close)(Collectives *collectives);
};

/* Uses NCCL if every rank is on a GPU and dist.backend allows it. Otherwise it uses the
 * Messenger. */
Collectives *collectives_open(Messenger *messenger, Device *device, const Config *config,
                              Error *error);

/* NCCL is a plugin. One rank makes an id, and all then open with it. */
#define NCCL_PLUGIN_ENTRY "pipeline_nccl"
enum { NCCL_ID_BYTES = 128 };
typedef struct NcclPlugin {
    int version;
    bool (*make_id)(char id[NCCL_ID_BYTES], Error *error);
    Collectives *(*open)(Device *device, const char id[NCCL_ID_BYTES], uint32_t rank, uint32_t size,
                         Error *error);
} NcclPlugin;
