/* Device memory, and the copies to and from it. Each wait has a comment that names it, by which the
 * tests remove it. */
#include "kernels/cuda/gpu.h"

#include "pipeline/base/memory.h"

/* CUDA reports a failed launch only through cudaGetLastError. */
bool gpu_is_healthy(Device *device, Error *error)
{
    Gpu *gpu = (Gpu *)device;
    if (gpu_check(gpu, cudaGetLastError(), "run a kernel"))
        return true;
    *error = gpu->launcher.failure;
    return false;
}

static void finish_work(Gpu *gpu)
{
    launcher_flush(&gpu->launcher);
    gpu->device.counts.waits++;
    gpu_check(gpu, cudaStreamSynchronize(gpu->launcher.stream),
              "finish its work"); // wait: it is done
    while (gpu->released_count)
        cudaFree(gpu->released[--gpu->released_count]);
}

void gpu_free_released(Gpu *gpu)
{
    if (gpu->released_count)
        finish_work(gpu);
}

size_t gpu_memory_available(Device *device)
{
    size_t available = 0, total;
    gpu_free_released((Gpu *)device);
    gpu_check((Gpu *)device, cudaMemGetInfo(&available, &total), "ask for its free memory");
    return available;
}

/* Running out of memory leaves the device usable, so it is not recorded as the device's failure. */
static void *obtain(Gpu *gpu, size_t bytes, Error *error)
{
    void *memory = NULL;
    if (!gpu_is_healthy(&gpu->device, error))
        return NULL;
    cudaError_t result = cudaMalloc(&memory, MAXIMUM(bytes, 1));
    if (result == cudaSuccess)
        return memory;
    cudaGetLastError();
    if (gpu->released_count) {
        gpu_free_released(gpu);
        return obtain(gpu, bytes, error);
    }
    error_set(error, "%s cannot give %zu more bytes, with %zu free: %s", gpu->device.description,
              bytes, gpu_memory_available(&gpu->device), cudaGetErrorString(result));
    return NULL;
}

/* Nothing that is recorded uses the new memory, so the memset may run before the recording. */
void *gpu_allocate(Device *device, size_t bytes, Error *error)
{
    Gpu *gpu = (Gpu *)device;
    void *memory = obtain(gpu, bytes, error);
    if (memory)
        gpu_check(gpu, cudaMemsetAsync(memory, 0, bytes, gpu->launcher.stream), "clear memory");
    return memory;
}

/* Queued work may still use the memory. So it is freed only when the host next has to wait for the
 * device, or when memory is needed. */
void gpu_release(Device *device, void *memory)
{
    Gpu *gpu = (Gpu *)device;
    if (gpu->released_count == MOST_RELEASED)
        gpu_free_released(gpu);
    if (memory)
        gpu->released[gpu->released_count++] = memory;
}

void *gpu_reserve(Gpu *gpu, Buffer *buffer, size_t bytes)
{
    Error *failure = &gpu->launcher.failure;
    if (!failure->kind && (bytes > buffer->size || !buffer->memory)) {
        Error error;
        gpu_release(&gpu->device, buffer->memory);
        buffer->size = bytes + bytes / 4;
        if (!(buffer->memory = obtain(gpu, buffer->size, &error)) && !failure->kind) {
            error_hint(&error, "%s", SMALLER_BATCH_HINT);
            *failure = error;
        }
    }
    return failure->kind ? NULL : buffer->memory;
}

/* A new thread would otherwise use the first GPU. */
void *gpu_allocate_pinned(Device *device, size_t bytes, Error *error)
{
    pthread_mutex_t *capturing = &((Gpu *)device)->launcher.capturing;
    void *memory = NULL;
    cudaSetDevice(device->number);
    pthread_mutex_lock(capturing);
    cudaError_t result = cudaMallocHost(&memory, MAXIMUM(bytes, 1));
    pthread_mutex_unlock(capturing);
    if (result == cudaSuccess)
        return memory;
    cudaGetLastError(); /* or gpu_is_healthy would take it for a kernel's */
    error_set(error, "CUDA cannot pin %zu bytes of the host's memory: %s", bytes,
              cudaGetErrorString(result));
    return NULL;
}

void gpu_release_pinned(Device *device, void *memory)
{
    pthread_mutex_t *capturing = &((Gpu *)device)->launcher.capturing;
    cudaSetDevice(device->number);
    pthread_mutex_lock(capturing);
    cudaFreeHost(memory);
    pthread_mutex_unlock(capturing);
}

/* Batch n+1 is copied while step n runs. The host waits only for the copy before, which in turn
 * waited for step n-2, so it stays up to two steps ahead. */
const void *gpu_stage(Device *device, const void *pinned, size_t bytes)
{
    static const char DOING[] = "send a batch";
    Gpu *gpu = (Gpu *)device;
    cudaStream_t compute = gpu->launcher.stream, upload = gpu->upload;
    launcher_flush(&gpu->launcher);
    gpu->staged = !gpu->staged;
    Slot *slot = &gpu->slots[gpu->staged], *other = &gpu->slots[!gpu->staged];
    void *memory = gpu_reserve(gpu, &slot->buffer, bytes);
    if (!memory)
        return NULL;
    gpu_check(gpu, cudaEventRecord(other->used, compute), DOING);
    gpu_check(gpu, cudaStreamWaitEvent(upload, slot->used, 0), DOING); // wait: the slot is free
    gpu_check(gpu, cudaMemcpyAsync(memory, pinned, bytes, cudaMemcpyHostToDevice, upload), DOING);
    gpu_check(gpu, cudaEventRecord(slot->filled, upload), DOING);
    gpu_check(gpu, cudaStreamWaitEvent(compute, slot->filled, 0), DOING); // wait: it is filled
    gpu_check(gpu, cudaEventSynchronize(other->filled), DOING); // wait: the last batch is sent
    return memory;
}

static void transfer(Gpu *gpu, void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind)
{
    cudaStream_t compute = gpu->launcher.stream;
    launcher_flush(&gpu->launcher);
    if (bytes && !gpu->launcher.failure.kind)
        gpu_check(gpu, cudaMemcpyAsync(to, from, bytes, kind, compute), "copy memory");
    finish_work(gpu);
}

void gpu_upload(Device *device, void *to, const void *host, size_t bytes)
{
    transfer((Gpu *)device, to, host, bytes, cudaMemcpyHostToDevice);
}

void gpu_download(Device *device, void *host, const void *from, size_t bytes)
{
    transfer((Gpu *)device, host, from, bytes, cudaMemcpyDeviceToHost);
}

uint64_t gpu_begin_download(Device *device, void *pinned, const void *from, size_t bytes)
{
    static const char DOING[] = "copy memory";
    Gpu *gpu = (Gpu *)device;
    cudaStream_t stream = gpu->download;
    launcher_flush(&gpu->launcher);
    Download *download = &gpu->downloads[gpu->tickets % DOWNLOADS];
    download->launches = device->counts.launches;
    gpu_check(gpu, cudaEventRecord(gpu->computed, gpu->launcher.stream), DOING);
    gpu_check(gpu, cudaStreamWaitEvent(stream, gpu->computed, 0), DOING); // wait: it is computed
    if (bytes && !gpu->launcher.failure.kind)
        gpu_check(gpu, cudaMemcpyAsync(pinned, from, bytes, cudaMemcpyDeviceToHost, stream), DOING);
    gpu_check(gpu, cudaEventRecord(download->arrived, stream), DOING);
    return gpu->tickets++;
}

void gpu_await_download(Device *device, uint64_t ticket)
{
    Gpu *gpu = (Gpu *)device;
    const Download *download = &gpu->downloads[ticket % DOWNLOADS];
    device->counts.waits += download->launches == device->counts.launches;
    gpu_check(gpu, cudaEventSynchronize(download->arrived), "copy memory"); // wait: it has arrived
}

typedef struct Clearing {
    Gpu *gpu;
    void *memory;
    size_t bytes;
} Clearing;

static void launch_clearing(const void *arguments, cudaStream_t stream)
{
    const Clearing *call = arguments;
    gpu_check(call->gpu, cudaMemsetAsync(call->memory, 0, call->bytes, stream), "clear a gradient");
}

void gpu_clear_bytes(Gpu *gpu, void *memory, size_t bytes)
{
    Clearing call = {gpu, memory, bytes};
    if (bytes)
        LAUNCHER_SUBMIT(&gpu->launcher, "memset", launch_clearing, call);
}

void gpu_clear(Device *device, size_t count, float *x)
{
    gpu_clear_bytes((Gpu *)device, x, count * sizeof *x);
}
