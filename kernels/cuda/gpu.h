/* The CUDA device, on the host's side. Work is queued on the compute stream, through the launcher.
 * Meanwhile the upload stream brings the next batch into one of two slots, and the download stream
 * takes results to the host. Events keep the streams in step. */
#pragma once

#include "kernels/cuda/launch.h"

#include <cublasLt.h>
#include <cublas_v2.h>

/* Device memory that grows on demand. Growing discards its content. */
typedef struct Buffer {
    void *memory;
    size_t size;
} Buffer;

typedef struct Slot {
    Buffer buffer;
    cudaEvent_t filled; /* on the upload stream, after its batch has arrived */
    cudaEvent_t used;   /* on the compute stream, after the last work that reads it */
} Slot;

typedef struct Download {
    cudaEvent_t arrived; /* on the download stream */
    uint64_t launches;   /* how many came before it */
} Download;

/* A ticket's event is used again this many downloads later. A wait for an older ticket is then a
 * wait for that later download too. */
enum { DOWNLOADS = 8 };

enum { MOST_RELEASED = 4096 };

typedef struct Gpu {
    Device device;
    Launcher launcher;
    cudaStream_t upload, download;
    Slot slots[2];
    bool staged; /* which slot was filled last */
    cudaEvent_t computed;
    Download downloads[DOWNLOADS];
    uint64_t tickets;
    void *released[MOST_RELEASED]; /* and not yet freed */
    size_t released_count;

    cublasHandle_t blas;
    cublasLtHandle_t blas_lt;
    struct EpiloguePlans *epilogue_plans;
    Buffer workspace, rounded, partials;
} Gpu;

static inline bool gpu_check(Gpu *gpu, cudaError_t result, const char *doing)
{
    return launcher_check(&gpu->launcher, result, doing);
}

/* In transfers.c. */

bool gpu_is_healthy(Device *device, Error *error);
size_t gpu_memory_available(Device *device);
void *gpu_allocate(Device *device, size_t bytes, Error *error);
void gpu_release(Device *device, void *memory);
void gpu_free_released(Gpu *gpu);
void *gpu_allocate_pinned(Device *device, size_t bytes, Error *error);
void gpu_release_pinned(Device *device, void *memory);
const void *gpu_stage(Device *device, const void *pinned, size_t bytes);
void gpu_upload(Device *device, void *to, const void *host, size_t bytes);
void gpu_download(Device *device, void *host, const void *from, size_t bytes);
uint64_t gpu_begin_download(Device *device, void *pinned, const void *from, size_t bytes);
void gpu_await_download(Device *device, uint64_t ticket);
void gpu_clear(Device *device, size_t count, float *x);
void gpu_clear_bytes(Gpu *gpu, void *memory, size_t bytes);

/* NULL after a failure. */
void *gpu_reserve(Gpu *gpu, Buffer *buffer, size_t bytes);

/* In gemm.c. */

bool gpu_open_blas(Gpu *gpu, int architecture);
void gpu_close_blas(Gpu *gpu);
void gpu_linear_forward(Device *device, const Linear *linear);
void gpu_linear_backward(Device *device, const Linear *linear, const LinearGradients *gradients);
