/* Collectives over NCCL. They run on their own stream, ordered with the device's stream by two
 * events, so an all-reduce overlaps the rest of the backward pass. The communicator is
 * non-blocking, because only that kind can be aborted while a rank is missing. */
#include "dist/collectives.h"

#include <nccl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

_Static_assert(sizeof(ncclUniqueId) == NCCL_ID_BYTES, "an id has changed its size");

typedef struct Nccl {
    Collectives collectives;
    uint32_t size;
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

static void check(Nccl *self, ncclResult_t result)
{
    self->is_in_progress = result == ncclInProgress;
    if (result != ncclSuccess && !self->is_in_progress && !self->failure.kind) {
        error_set(&self->failure, "NCCL failed: %s", ncclGetErrorString(result));
        error_hint(&self->failure, "Each rank needs a GPU of its own. NCCL_DEBUG=WARN says more.");
    }
}

static void check_state(Nccl *self)
{
    ncclResult_t state, result = ncclCommGetAsyncError(self->communicator, &state);
    check(self, result == ncclSuccess ? state : result);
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

static void finish(Collectives *collectives)
{
    Nccl *self = (Nccl *)collectives;
    check_cuda(self, cudaEventRecord(self->communicated, self->own));
    check_cuda(self,
               cudaStreamWaitEvent(self->compute, self->communicated, 0)); // wait: they are in
}

static void all_reduce(Collectives *collectives, float *data, size_t count)
{
    Nccl *self = (Nccl *)collectives;
    begin(self);
    if (!lock_communicator(self))
        return;
    check(self,
          ncclAllReduce(data, data, count, ncclFloat32, ncclSum, self->communicator, self->own));
    unlock_communicator(self);
}

static void all_to_all(Collectives *collectives, Parts from, Parts to, size_t width)
{
    Nccl *self = (Nccl *)collectives;
    begin(self);
    if (!lock_communicator(self))
        return;
    check(self, ncclGroupStart());
    for (uint32_t rank = 0; rank < self->size; rank++) {
        size_t sent = (from.starts[rank + 1] - from.starts[rank]) * width,
               received = (to.starts[rank + 1] - to.starts[rank]) * width;
        if (sent)
            check(self, ncclSend(from.data + from.starts[rank] * width, sent, ncclFloat32,
                                 (int)rank, self->communicator, self->own));
        if (received)
            check(self, ncclRecv(to.data + to.starts[rank] * width, received, ncclFloat32,
                                 (int)rank, self->communicator, self->own));
    }
    check(self, ncclGroupEnd());
    unlock_communicator(self);
    finish(collectives);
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

static Collectives *open_nccl(Device *device, const char id[NCCL_ID_BYTES], uint32_t rank,
                              uint32_t size, Error *error)
{
    Nccl *self = calloc(1, sizeof *self);
    if (!self)
        return error_set(error, "out of memory"), NULL;
    self->collectives =
        (Collectives){"NCCL", all_reduce, finish, all_to_all, is_healthy, abort_nccl, close_nccl};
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
                                           *(const ncclUniqueId *)id, (int)rank, &config));
    if (is_working(self))
        return &self->collectives;
    *error = self->failure;
    close_nccl(&self->collectives);
    return NULL;
}

__attribute__((visibility("default")))
const NcclPlugin pipeline_nccl = {DIST_PLUGIN_VERSION, make_id, open_nccl};
