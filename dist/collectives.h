/* Collective operations on a device's memory, among all the ranks of a mesh. Every rank makes the
 * same calls in the same order. Like a device's own operations, they follow what was asked of it
 * before, and after a failure they do nothing. */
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

    /* Starts to replace the floats by their sum over the ranks, and lets the device go on. All get
     * the same bits. They may not be touched until `finish`. */
    void (*all_reduce)(Collectives *collectives, float *data, size_t count);
    void (*finish)(Collectives *collectives);

    /* Sends each rank its part of `from`, and fills the parts of `to` from them. */
    void (*all_to_all)(Collectives *collectives, Parts from, Parts to, size_t width);

    /* It waits only for the fabric to start, and must be asked now and then while the caller waits
     * for the mesh. */
    bool (*is_healthy)(Collectives *collectives, Error *error);

    /* Frees whoever waits for the device. Any thread. May be NULL. */
    void (*abort)(void *collectives);
    void (*close)(Collectives *collectives);
};

/* NCCL if every rank is on a GPU and dist.backend allows it, and else the mesh itself. */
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
