/* Collectives over NCCL. They run on their own stream, ordered with the device's stream by two
 * events, so an all-reduce overlaps the rest of the backward pass. The communicator is
 * non-blocking, because only that kind can be aborted while a rank is missing. */
#include "dist/collectives.h"

#include <nccl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == NCCL_ID_BYTES, "an id has changed its size");

/* Floats that are being summed in bf16. */
typedef struct Bucket {
    float *data;
    uint16_t *rounded; /* on the device */
    size_t count, capacity;
} Bucket;

typedef struct Nccl {
    Collectives collectives;
    Device *device;
    uint32_t size;
    CallCounts *counts;
    Bucket *buckets; /* the first `started` await `finish`; all `made` keep their memory */
    size_t started, made;
    ncclComm_t communicator;
    pthread_mutex_t lock; /* one thread at a time may use the communicator */
    _Atomic bool is_aborted;
    bool is_in_progress; /* the latest call is still running in NCCL's own thread */
    cudaStream_t compute, own;
    cudaEvent_t computed, communicated;
    Error failure; /* the first */
} Nccl;

static bool is_working(const Nccl *self)
{
    return !self->failure.kind && !self->is_aborted;
}

static bool is_sound(ncclResult_t result, Error *error)
{
    if (result == ncclSuccess || result == ncclInProgress)
        return true;
    error_set(error, "NCCL failed: %s", ncclGetErrorString(result));
    return error_hint(error, "Check the network, and that each rank has a GPU of its own. "
                             "NCCL_DEBUG=WARN says more.");
}

static void check(Nccl *self, ncclResult_t result)
{
    self->is_in_progress = result == ncclInProgress;
    if (!self->failure.kind)
        is_sound(result, &self->failure);
}

static ncclResult_t state_of(const Nccl *self)
{
    ncclResult_t state, result = ncclCommGetAsyncError(self->communicator, &state);
    return result == ncclSuccess ? state : result;
}

static void check_state(Nccl *self)
{
    check(self, state_of(self));
}

/* Waits for the latest NCCL call. Until it completes, its work is not on the stream and no other
 * call may be made. */
static void settle(Nccl *self)
{
    for (; self->is_in_progress && is_working(self); sched_yield())
        check_state(self);
}

/* Returns false, without the lock, if the communicator has failed or was aborted. The first call
 * waits for NCCL to start, so that an abort can end that wait too. */
static bool lock_communicator(Nccl *self)
{
    pthread_mutex_lock(&self->lock);
    settle(self); // wait: it has started
    if (is_working(self))
        return true;
    pthread_mutex_unlock(&self->lock);
    return false;
}

static void unlock_communicator(Nccl *self)
{
    settle(self); // wait: the work is on the stream
    pthread_mutex_unlock(&self->lock);
}

static void check_cuda(Nccl *self, cudaError_t result)
{
    if (result != cudaSuccess && !self->failure.kind)
        error_set(&self->failure, "a CUDA call for NCCL failed: %s", cudaGetErrorString(result));
}

static void begin(Nccl *self)
{
    check_cuda(self, cudaEventRecord(self->computed, self->compute));
    check_cuda(self, cudaStreamWaitEvent(self->own, self->computed, 0)); // wait: the data are made
}

static void join_streams(Collectives *collectives)
{
    Nccl *self = (Nccl *)collectives;
    check_cuda(self, cudaEventRecord(self->communicated, self->own));
    check_cuda(self,
               cudaStreamWaitEvent(self->compute, self->communicated, 0)); // wait: they are in
}

static Bucket *next_bucket(Nccl *self)
{
    if (self->started == self->made) {
        Bucket *more = realloc(self->buckets, (self->made + 1) * sizeof *more);
        if (!more)
            return error_set(&self->failure, "out of memory"), NULL;
        self->buckets = more;
        self->buckets[self->made++] = (Bucket){0};
    }
    return &self->buckets[self->started];
}

/* Returns a copy of the floats in bf16, or NULL after a failure. */
static void *round_bucket(Nccl *self, float *data, size_t count)
{
    Device *device = self->device;
    Bucket *bucket = is_working(self) ? next_bucket(self) : NULL;
    if (!bucket)
        return NULL;
    if (count > bucket->capacity) {
        device->release(device, bucket->rounded);
        bucket->rounded = device->allocate(device, count * sizeof(uint16_t), &self->failure);
        bucket->capacity = bucket->rounded ? count : 0;
    }
    if (!bucket->rounded)
        return NULL;
    bucket->data = data;
    bucket->count = count;
    self->started++;
    device->narrow_to_bf16(device, count, data, bucket->rounded);
    return bucket->rounded;
}

static void all_reduce(Collectives *collectives, float *data, size_t count, bool in_bf16)
{
    Nccl *self = (Nccl *)collectives;
    void *numbers = in_bf16 ? round_bucket(self, data, count) : data;
    ncclDataType_t type = in_bf16 ? ncclBfloat16 : ncclFloat32;
    self->counts->buckets++;
    begin(self);
    if (!lock_communicator(self))
        return;
    check(self,
          ncclAllReduce(numbers, numbers, count, type, ncclSum, self->communicator, self->own));
    unlock_communicator(self);
}

static void finish(Collectives *collectives)
{
    Nccl *self = (Nccl *)collectives;
    join_streams(collectives);
    for (const Bucket *at = self->buckets; at < self->buckets + self->started; at++)
        self->device->widen_from_bf16(self->device, at->count, at->rounded, at->data);
    self->started = 0;
}

static void add_to_group(Nccl *self, const RowTransfer *transfer, uint32_t rank)
{
    Parts from = transfer->from, to = transfer->to;
    size_t width = transfer->width, sent = (from.starts[rank + 1] - from.starts[rank]) * width,
           received = (to.starts[rank + 1] - to.starts[rank]) * width;
    if (sent)
        check(self, ncclSend(from.data + from.starts[rank] * width, sent, ncclFloat32, (int)rank,
                             self->communicator, self->own));
    if (received)
        check(self, ncclRecv(to.data + to.starts[rank] * width, received, ncclFloat32, (int)rank,
                             self->communicator, self->own));
}

static void all_to_all(Collectives *collectives, const RowTransfer *transfers, size_t count)
{
    Nccl *self = (Nccl *)collectives;
    self->counts->others++;
    begin(self);
    if (!lock_communicator(self))
        return;
    check(self, ncclGroupStart());
    for (size_t i = 0; i < count; i++)
        for (uint32_t rank = 0; rank < self->size; rank++)
            add_to_group(self, &transfers[i], rank);
    check(self, ncclGroupEnd());
    unlock_communicator(self);
}

static bool is_healthy(Collectives *collectives, Error *error)
{
    Nccl *self = (Nccl *)collectives;
    if (lock_communicator(self)) {
        check_state(self);
        pthread_mutex_unlock(&self->lock);
    }
    if (self->failure.kind)
        *error = self->failure;
    return !self->failure.kind;
}

/* NCCL reports a network's error only to a poll, and until an abort its kernels go on waiting. The
 * trainer's thread cannot poll while it waits for the device, so the Messenger's thread does. */
static bool poll_nccl(void *collectives, Error *error)
{
    Nccl *self = collectives;
    if (pthread_mutex_trylock(&self->lock) != 0)
        return true;
    bool is_well = self->is_aborted || self->is_in_progress || is_sound(state_of(self), error);
    pthread_mutex_unlock(&self->lock);
    return is_well;
}

/* An abort frees the communicator, so it waits for the lock. The holder sees is_aborted and
 * releases it. */
static void abort_nccl(void *collectives)
{
    Nccl *self = collectives;
    if (atomic_exchange(&self->is_aborted, true))
        return;
    pthread_mutex_lock(&self->lock);
    ncclCommAbort(self->communicator);
    pthread_mutex_unlock(&self->lock);
}

static void close_nccl(Collectives *collectives)
{
    Nccl *self = (Nccl *)collectives;
    if (self->communicator && !self->is_aborted)
        (self->failure.kind || self->is_in_progress ? ncclCommAbort
                                                    : ncclCommDestroy)(self->communicator);
    for (size_t i = 0; i < self->made; i++)
        self->device->release(self->device, self->buckets[i].rounded);
    free(self->buckets);
    if (self->own)
        cudaStreamDestroy(self->own);
    if (self->computed)
        cudaEventDestroy(self->computed);
    if (self->communicated)
        cudaEventDestroy(self->communicated);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static bool make_id(char id[NCCL_ID_BYTES], Error *error)
{
    ncclResult_t result = ncclGetUniqueId((ncclUniqueId *)id);
    return result == ncclSuccess ||
           error_set(error, "NCCL cannot start: %s", ncclGetErrorString(result));
}

static bool read_uuid(const Device *device, char uuid[GPU_UUID_BYTES], Error *error)
{
    struct cudaDeviceProp properties;
    cudaError_t result = cudaGetDeviceProperties(&properties, device->number);
    if (result != cudaSuccess)
        return error_set(error, "cannot identify the GPU: %s", cudaGetErrorString(result));
    memcpy(uuid, properties.uuid.bytes, GPU_UUID_BYTES);
    return true;
}

static Collectives *open_nccl(const NcclSetup *setup, Error *error)
{
    Device *device = setup->device;
    uint32_t rank = setup->rank, size = setup->size;
    Nccl *self = calloc(1, sizeof *self);
    if (!self)
        return error_set(error, "out of memory"), NULL;
    self->collectives = (Collectives){"NCCL",     all_reduce, finish,     all_to_all, join_streams,
                                      is_healthy, poll_nccl,  abort_nccl, close_nccl};
    self->device = device;
    self->counts = setup->counts;
    self->size = size;
    pthread_mutex_init(&self->lock, NULL);
    self->compute = device->stream;
    check_cuda(self, cudaSetDevice(device->number));
    check_cuda(self, cudaStreamCreateWithFlags(&self->own, cudaStreamNonBlocking));
    check_cuda(self, cudaEventCreateWithFlags(&self->computed, cudaEventDisableTiming));
    check_cuda(self, cudaEventCreateWithFlags(&self->communicated, cudaEventDisableTiming));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (is_working(self))
        check(self, ncclCommInitRankConfig(&self->communicator, (int)size,
                                           *(const ncclUniqueId *)setup->id, (int)rank, &config));
    if (is_working(self))
        return &self->collectives;
    *error = self->failure;
    close_nccl(&self->collectives);
    return NULL;
}

__attribute__((visibility("default")))
const NcclPlugin pipeline_nccl = {DIST_PLUGIN_VERSION, make_id, read_uuid, open_nccl};
