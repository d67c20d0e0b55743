/* Chooses the collectives, and has those that go through the host's memory. */
#include "dist/collectives.h"

#include "dist/bf16.h"
#include "dist/message_exchange.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/plugin.h"

#include <stdlib.h>
#include <string.h>

/* A larger all-reduce is divided, since MPI counts in int and a frame has a largest size. */
enum { MOST_SUMMED = 1 << 27 };

typedef struct Bucket {
    float *data;
    HostCall *call;
} Bucket;

typedef struct Staged {
    Collectives collectives;
    HostCollectives *host;
    Device *device;
    Bytes floats; /* a GPU's floats on their way to or from bf16 */

    Bucket *buckets; /* the first `started` await `finish`; all `made` keep their buffers */
    size_t started, made, capacity;

    HostCall *rows;
    const RowTransfer *transfers;
    size_t transfer_count;
} Staged;

static const void *floats_on_host(Staged *self, const float *data, size_t count, Bytes *buffer)
{
    if (self->device->is_host)
        return data;
    void *copy = host_call_reserve(buffer, count * sizeof *data);
    self->device->download(self->device, copy, data, count * sizeof *data);
    return copy;
}

static void start_bucket(Staged *self, float *data, size_t count, bool in_bf16)
{
    if (self->started == self->made) {
        ARRAY_RESERVE(self->buckets, self->capacity, self->made + 1);
        self->buckets[self->made++].call = host_call_create(self->host);
    }
    Bucket *bucket = &self->buckets[self->started++];
    Bytes *sent = &bucket->call->sent;
    Call *call = &bucket->call->call;
    bucket->data = data;
    call->kind = in_bf16 ? CALL_SUM_BF16 : CALL_SUM_FP32;
    call->count = count;
    call->to = host_call_reserve(&bucket->call->received, count * call_number_size(call));
    if (in_bf16) {
        uint16_t *rounded = host_call_reserve(sent, count * sizeof *rounded);
        bf16_narrow(rounded, floats_on_host(self, data, count, &self->floats), count);
        call->from = rounded;
    } else {
        call->from = floats_on_host(self, data, count, sent);
    }
    host_call_start(self->host, bucket->call);
}

static void all_reduce(Collectives *collectives, float *data, size_t count, bool in_bf16)
{
    for (size_t first = 0; first < count; first += MOST_SUMMED)
        start_bucket((Staged *)collectives, data + first, MINIMUM(count - first, MOST_SUMMED),
                     in_bf16);
}

static void store_sum(Staged *self, float *data, const Call *call)
{
    Device *device = self->device;
    size_t bytes = call->count * sizeof *data;
    if (call->kind == CALL_SUM_FP32) {
        device->upload(device, data, call->to, bytes);
    } else if (device->is_host) {
        bf16_widen(data, call->to, call->count);
    } else {
        bf16_widen(host_call_reserve(&self->floats, bytes), call->to, call->count);
        device->upload(device, data, self->floats.data, bytes);
    }
}

/* After a failure the buckets stay in use, since MPI may still write to their buffers. */
static void finish(Collectives *collectives)
{
    Staged *self = (Staged *)collectives;
    for (Bucket *bucket = self->buckets; bucket < self->buckets + self->started; bucket++) {
        if (!host_call_wait(self->host, bucket->call))
            return;
        store_sum(self, bucket->data, &bucket->call->call);
    }
    self->started = 0;
}

static size_t part_rows(Parts parts, uint32_t rank)
{
    return parts.starts[rank + 1] - parts.starts[rank];
}

static float *part_start(Parts parts, size_t width, uint32_t rank)
{
    return parts.data + parts.starts[rank] * width;
}

/* A rank's own part is not in the call. */
static size_t packed_bytes(const Staged *self, Parts parts, size_t width, uint32_t rank)
{
    return rank == self->host->rank ? 0 : part_rows(parts, rank) * width * sizeof(float);
}

static void copy_own_part(const Staged *self, const RowTransfer *transfer)
{
    uint32_t rank = self->host->rank;
    size_t floats = part_rows(transfer->from, rank) * transfer->width;
    self->device->copy_columns(self->device,
                               &(Columns){1, floats, floats, floats,
                                          part_start(transfer->from, transfer->width, rank),
                                          .to = part_start(transfer->to, transfer->width, rank)});
}

/* A rank's part of the call is its part of each matrix in turn. */
static void all_to_all(Collectives *collectives, const RowTransfer *transfers, size_t count)
{
    Staged *self = (Staged *)collectives;
    if (self->transfers) /* a failure has interrupted the last call */
        return;
    Call *call = &self->rows->call;
    uint32_t ranks = self->host->size;
    self->transfers = transfers;
    self->transfer_count = count;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        call->from_starts[rank + 1] = call->from_starts[rank];
        call->to_starts[rank + 1] = call->to_starts[rank];
        for (const RowTransfer *at = transfers; at < transfers + count; at++) {
            call->from_starts[rank + 1] += packed_bytes(self, at->from, at->width, rank);
            call->to_starts[rank + 1] += packed_bytes(self, at->to, at->width, rank);
        }
    }
    char *packed = host_call_reserve(&self->rows->sent, call->from_starts[ranks]);
    call->kind = CALL_ALL_TO_ALL;
    call->from = packed;
    call->to = host_call_reserve(&self->rows->received, call->to_starts[ranks]);
    for (uint32_t rank = 0; rank < ranks; rank++)
        for (const RowTransfer *at = transfers; at < transfers + count; at++) {
            size_t bytes = packed_bytes(self, at->from, at->width, rank);
            self->device->download(self->device, packed, part_start(at->from, at->width, rank),
                                   bytes);
            packed += bytes;
        }
    host_call_start(self->host, self->rows);
    for (const RowTransfer *at = transfers; at < transfers + count; at++)
        copy_own_part(self, at);
}

static void finish_all_to_all(Collectives *collectives)
{
    Staged *self = (Staged *)collectives;
    if (!host_call_wait(self->host, self->rows))
        return;
    const char *packed = self->rows->received.data;
    const RowTransfer *end = self->transfers + self->transfer_count;
    for (uint32_t rank = 0; rank < self->host->size; rank++)
        for (const RowTransfer *at = self->transfers; at < end; at++) {
            size_t bytes = packed_bytes(self, at->to, at->width, rank);
            self->device->upload(self->device, part_start(at->to, at->width, rank), packed, bytes);
            packed += bytes;
        }
    self->transfers = NULL;
}

static bool is_healthy(Collectives *collectives, Error *error)
{
    return messenger_is_healthy(((Staged *)collectives)->host->messenger, error);
}

static void close_staged(Collectives *collectives)
{
    Staged *self = (Staged *)collectives;
    bytes_free(&self->floats);
    free(self->buckets);
    free(self);
}

static Collectives *open_staged(HostCollectives *host, Device *device)
{
    Staged *self = memory_allocate(1, sizeof *self);
    *self = (Staged){.collectives = {.all_reduce = all_reduce,
                                     .finish = finish,
                                     .all_to_all = all_to_all,
                                     .finish_all_to_all = finish_all_to_all,
                                     .is_healthy = is_healthy,
                                     .close = close_staged},
                     .host = host,
                     .device = device,
                     .rows = host_call_create(host)};
    return &self->collectives;
}

/* The emulator has both the device and NCCL in one library. */
static const NcclPlugin *find_nccl(const Config *config, Error *error)
{
    const char *named = config->job.device_plugin;
    const NcclPlugin *plugin = named ? plugin_load(named, NCCL_PLUGIN_ENTRY, error) : NULL;
    plugin = plugin ? plugin
                    : plugin_load(plugin_path("pipeline-nccl.so").text, NCCL_PLUGIN_ENTRY, error);
    if (plugin && plugin->version != DIST_PLUGIN_VERSION)
        return error_set(error, "the NCCL plugin belongs to another release of pipeline"), NULL;
    if (!plugin)
        error_hint(error, "Without NCCL, set dist.backend to mpi or zmq.");
    return plugin;
}

/* What a rank tells the others before they choose the collectives. */
typedef struct Offer {
    uint64_t has_nccl;
    char gpu[GPU_UUID_BYTES];
    char id[NCCL_ID_BYTES]; /* only rank 0's is used */
} Offer;

static bool exchange_offers(HostCollectives *host, const Offer *own, Offer *all, Error *error)
{
    MessageExchange exchange;
    message_exchange_init(&exchange, host);
    for (uint32_t rank = 0; rank < host->size; rank++) {
        exchange.drafts[rank] = wire_begin();
        wire_put(&exchange.drafts[rank], own, 1, sizeof *own);
    }
    message_exchange_start(&exchange);
    bool is_exchanged = message_exchange_finish(&exchange);
    for (uint32_t rank = 0; is_exchanged && rank < host->size; rank++) {
        wire_get(&exchange.messages[rank], &all[rank], 1, sizeof *all);
        messenger_finish(host->messenger, &exchange.messages[rank]);
    }
    message_exchange_free(&exchange);
    return messenger_is_healthy(host->messenger, error);
}

/* Finds the first two ranks with the same GPU, which NCCL refuses. */
static bool find_shared_gpu(const Offer *offers, uint32_t size, uint32_t pair[2])
{
    for (pair[1] = 1; pair[1] < size; pair[1]++)
        for (pair[0] = 0; pair[0] < pair[1]; pair[0]++)
            if (!memcmp(offers[pair[0]].gpu, offers[pair[1]].gpu, GPU_UUID_BYTES))
                return true;
    return false;
}

static bool choose_nccl(const HostCollectives *host, const Offer *offers, BackendChoice backend,
                        bool *by_nccl, Error *error)
{
    for (uint32_t rank = 0; rank < host->size; rank++)
        *by_nccl &= offers[rank].has_nccl != 0;
    uint32_t pair[2];
    if (!*by_nccl || !find_shared_gpu(offers, host->size, pair))
        return true;
    *by_nccl = false;
    if (backend == BACKEND_NCCL) {
        error_usage(error, "trainers %u and %u are on one GPU, and NCCL needs a GPU for each",
                    pair[0], pair[1]);
        return error_hint(error, "Start fewer trainers, or set dist.backend = auto.");
    }
    if (!host->rank)
        log_warning("trainers %u and %u are on one GPU, which NCCL refuses, so the job's data go "
                    "through the host; one trainer for each GPU would be faster",
                    pair[0], pair[1]);
    return true;
}

Collectives *collectives_open(HostCollectives *host, Device *device, const Config *config,
                              Error *error)
{
    BackendChoice backend = config->dist.backend;
    bool by_nccl = backend == BACKEND_NCCL || (backend == BACKEND_AUTO && !device->is_host);
    if (by_nccl && device->is_host) {
        error_usage(error, "dist.backend = nccl needs a GPU, and the device is the cpu");
        return NULL;
    }
    Offer own = {.has_nccl = by_nccl};
    const NcclPlugin *plugin = by_nccl ? find_nccl(config, error) : NULL;
    if (by_nccl && (!plugin || !plugin->read_uuid(device, own.gpu, error)))
        return NULL;
    if (by_nccl && !host->rank && !plugin->make_id(own.id, error))
        return NULL;

    NcclSetup setup = {
        .device = device, .rank = host->rank, .size = host->size, .counts = &host->counts};
    Offer *offers = memory_allocate(host->size, sizeof *offers);
    bool is_chosen = exchange_offers(host, &own, offers, error) &&
                     choose_nccl(host, offers, backend, &by_nccl, error);
    memcpy(setup.id, offers[0].id, sizeof setup.id);
    free(offers);
    if (!is_chosen)
        return NULL;
    if (plugin && by_nccl)
        return plugin->open(&setup, error);
    return open_staged(host, device);
}
