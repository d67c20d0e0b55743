#include "kernels/cuda/gpu.h"

#include "pipeline/base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_ARCHITECTURE = 8 };

bool gpu_check(Gpu *gpu, cudaError_t result, const char *doing)
{
    if (result != cudaSuccess && !gpu->failure.kind)
        error_set(&gpu->failure, "CUDA cannot %s: %s", doing, cudaGetErrorString(result));
    return !gpu->failure.kind;
}

/* CUDA reports a failed launch only through cudaGetLastError. */
static bool is_healthy(Device *device, Error *error)
{
    Gpu *gpu = (Gpu *)device;
    if (gpu_check(gpu, cudaGetLastError(), "run a kernel"))
        return true;
    *error = gpu->failure;
    return false;
}

static size_t memory_available(Device *device)
{
    size_t available = 0, total;
    gpu_check((Gpu *)device, cudaMemGetInfo(&available, &total), "ask for its free memory");
    return available;
}

/* Running out of memory leaves the device usable, so it is not recorded as the device's failure. */
static void *obtain(Gpu *gpu, size_t bytes, Error *error)
{
    void *memory = NULL;
    if (!is_healthy(&gpu->device, error))
        return NULL;
    cudaError_t result = cudaMalloc(&memory, MAXIMUM(bytes, 1));
    if (result == cudaSuccess)
        return memory;
    cudaGetLastError();
    error_set(error, "%s cannot give %zu more bytes, with %zu free: %s", gpu->device.description,
              bytes, memory_available(&gpu->device), cudaGetErrorString(result));
    return NULL;
}

static void *allocate(Device *device, size_t bytes, Error *error)
{
    Gpu *gpu = (Gpu *)device;
    void *memory = obtain(gpu, bytes, error);
    if (memory)
        gpu_check(gpu, cudaMemsetAsync(memory, 0, bytes, gpu->compute), "clear memory");
    return memory;
}

/* cudaFree may not wait for queued work that still uses the memory. */
static void release(Device *device, void *memory)
{
    Gpu *gpu = (Gpu *)device;
    if (!memory)
        return;
    gpu_check(gpu, cudaStreamSynchronize(gpu->compute),
              "finish its work"); // wait: before a release
    cudaFree(memory);
}

void *gpu_reserve(Gpu *gpu, Buffer *buffer, size_t bytes)
{
    if (!gpu->failure.kind && (bytes > buffer->size || !buffer->memory)) {
        Error error;
        release(&gpu->device, buffer->memory);
        buffer->size = bytes + bytes / 4;
        if (!(buffer->memory = obtain(gpu, buffer->size, &error)) && !gpu->failure.kind) {
            error_hint(&error, "Lower train.batch_size.");
            gpu->failure = error;
        }
    }
    return gpu->failure.kind ? NULL : buffer->memory;
}

/* A new thread would otherwise use the first GPU. */
static void *allocate_pinned(Device *device, size_t bytes, Error *error)
{
    cudaSetDevice(device->number);
    void *memory = NULL;
    cudaError_t result = cudaMallocHost(&memory, MAXIMUM(bytes, 1));
    if (result == cudaSuccess)
        return memory;
    cudaGetLastError(); /* or is_healthy would take it for a kernel's */
    error_set(error, "CUDA cannot pin %zu bytes of the host's memory: %s", bytes,
              cudaGetErrorString(result));
    return NULL;
}

static void release_pinned(Device *device, void *memory)
{
    cudaSetDevice(device->number);
    cudaFreeHost(memory);
}

/* Batch n+1 is copied while step n runs. The host waits only for the copy before, which in turn
 * waited for step n-2, so it stays up to two steps ahead. */
static const void *stage(Device *device, const void *pinned, size_t bytes)
{
    static const char DOING[] = "send a batch";
    Gpu *gpu = (Gpu *)device;
    gpu->staged = !gpu->staged;
    Slot *slot = &gpu->slots[gpu->staged], *other = &gpu->slots[!gpu->staged];
    void *memory = gpu_reserve(gpu, &slot->buffer, bytes);
    if (!memory)
        return NULL;
    gpu_check(gpu, cudaEventRecord(other->used, gpu->compute), DOING);
    gpu_check(gpu, cudaStreamWaitEvent(gpu->copy, slot->used, 0), DOING); // wait: the slot is free
    gpu_check(gpu, cudaMemcpyAsync(memory, pinned, bytes, cudaMemcpyHostToDevice, gpu->copy),
              DOING);
    gpu_check(gpu, cudaEventRecord(slot->filled, gpu->copy), DOING);
    gpu_check(gpu, cudaStreamWaitEvent(gpu->compute, slot->filled, 0), DOING); // wait: it is filled
    gpu_check(gpu, cudaEventSynchronize(other->filled), DOING); // wait: the last batch is sent
    return memory;
}

static void transfer(Gpu *gpu, void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind)
{
    if (bytes && !gpu->failure.kind)
        gpu_check(gpu, cudaMemcpyAsync(to, from, bytes, kind, gpu->compute), "copy memory");
    gpu_check(gpu, cudaStreamSynchronize(gpu->compute),
              "finish its work"); // wait: after a transfer
}

static void upload(Device *device, void *to, const void *host, size_t bytes)
{
    transfer((Gpu *)device, to, host, bytes, cudaMemcpyHostToDevice);
}

static void download(Device *device, void *host, const void *from, size_t bytes)
{
    transfer((Gpu *)device, host, from, bytes, cudaMemcpyDeviceToHost);
}

/* The operations that only launch kernels. After a failure their pointers may be invalid, so they
 * do nothing. */
#define OPERATION(name, parameters, ...)                          \
    static void name parameters                                   \
    {                                                             \
        if (!((Gpu *)device)->failure.kind)                       \
            launch_##name(((Gpu *)device)->compute, __VA_ARGS__); \
    }

// clang-format off
OPERATION(bags_forward, (Device *device, const Bags *bags), bags)
OPERATION(bags_backward, (Device *device, const Bags *bags, const float *y, float *out), bags, y, out)
OPERATION(interaction_forward, (Device *device, const Interaction *of), of)
OPERATION(interaction_backward, (Device *device, const Interaction *of, const float *y_gradients,
                                 float *x_gradients, bool adds), of, y_gradients, x_gradients, adds)
OPERATION(copy_columns, (Device *device, const Columns *columns), columns)
OPERATION(standardize, (Device *device, const Standardize *job), job)
OPERATION(logistic_loss, (Device *device, const Logistic *job), job)
OPERATION(update, (Device *device, const Update *how, size_t count, float *weights, float *state,
                   const float *gradients), how, count, weights, state, gradients)
OPERATION(rows_gather, (Device *device, const Rows *rows, float *compact), rows, compact)
OPERATION(rows_scatter, (Device *device, const Rows *rows, const float *compact), rows, compact)
OPERATION(rows_update, (Device *device, const Update *how, const Rows *rows, const float *gradients),
          how, rows, gradients)
OPERATION(unscale, (Device *device, LossScale *scale, size_t count, float *all), scale, count, all)
OPERATION(rescale, (Device *device, LossScale *scale), scale)
OPERATION(gather_forward, (Device *device, const Gather *gather), gather)
OPERATION(gather_backward, (Device *device, const Gather *gather, const float *y, float *out), gather, y, out)
OPERATION(norm_forward, (Device *device, const Norm *norm), norm)
OPERATION(attention_forward, (Device *device, const Attention *job), job)

/* The operations that also need `floats` of scratch memory for partial results. It is the launch's last argument. */
#define OPERATION_WITH(floats, name, parameters, ...)                                  \
    static void name parameters                                                        \
    {                                                                                  \
        Gpu *gpu = (Gpu *)device;                                                      \
        void *partials = gpu_reserve(gpu, &gpu->partials, (floats) * sizeof(float));   \
        if (partials)                                                                  \
            launch_##name(gpu->compute, __VA_ARGS__, partials);                        \
    }

OPERATION_WITH(norm_partials(norm), norm_backward,
               (Device *device, const Norm *norm, const NormGradients *out), norm, out)
OPERATION_WITH(job->queries * job->heads, attention_backward,
               (Device *device, const Attention *job, const AttentionGradients *out), job, out)
OPERATION_WITH(softmax_partials(job), softmax_loss, (Device *device, const Softmax *job), job)
OPERATION_WITH((size_t)2 * SQUARES_PARTIALS, sum_squares,
               (Device *device, size_t count, const float *x, double *sum), count, x, sum)
// clang-format on

static void clear(Device *device, size_t count, float *x)
{
    Gpu *gpu = (Gpu *)device;
    if (count && !gpu->failure.kind)
        gpu_check(gpu, cudaMemsetAsync(x, 0, count * sizeof *x, gpu->compute), "clear a gradient");
}

static void close_gpu(Device *device)
{
    Gpu *gpu = (Gpu *)device;
    for (Slot *slot = gpu->slots; slot < gpu->slots + 2; slot++) {
        release(device, slot->buffer.memory);
        if (slot->filled)
            cudaEventDestroy(slot->filled);
        if (slot->used)
            cudaEventDestroy(slot->used);
    }
    release(device, gpu->rounded.memory);
    release(device, gpu->partials.memory);
    if (gpu->blas)
        cublasDestroy(gpu->blas);
    if (gpu->compute)
        cudaStreamDestroy(gpu->compute);
    if (gpu->copy)
        cudaStreamDestroy(gpu->copy);
    free(gpu);
}

static bool find_gpu(Gpu *gpu, uint32_t number, const char *precision)
{
    int count = 0;
    struct cudaDeviceProp properties;
    if (!gpu_check(gpu, cudaGetDeviceCount(&count), "find a GPU"))
        return false;
    gpu->device.number = (int)number % MAXIMUM(count, 1);
    if (!gpu_check(gpu, cudaSetDevice(gpu->device.number), "use its GPU") ||
        !gpu_check(gpu, cudaGetDeviceProperties(&properties, gpu->device.number), "find a GPU"))
        return false;
    snprintf(gpu->device.description, sizeof gpu->device.description,
             "cuda (%.80s, number %d, %.8s)", properties.name, gpu->device.number, precision);
    if (properties.major >= OLDEST_ARCHITECTURE)
        return true;
    return error_set(&gpu->failure, "the %.80s has compute capability %d.%d, and %d.0 is needed",
                     properties.name, properties.major, properties.minor, OLDEST_ARCHITECTURE);
}

static bool start_gpu(Gpu *gpu)
{
    cudaStream_t *streams[] = {&gpu->compute, &gpu->copy};
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        if (!gpu_check(gpu, cudaStreamCreateWithFlags(streams[i], cudaStreamNonBlocking), "start"))
            return false;
    cudaEvent_t *events[] = {&gpu->slots[0].filled, &gpu->slots[0].used, &gpu->slots[1].filled,
                             &gpu->slots[1].used};
    for (size_t i = 0; i < COUNT_OF(events); i++)
        if (!gpu_check(gpu, cudaEventCreateWithFlags(events[i], cudaEventDisableTiming), "start"))
            return false;
    gpu->device.stream = gpu->compute;
    cublasStatus_t status = cublasCreate(&gpu->blas);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = cublasSetStream(gpu->blas, gpu->compute);
    if (status != CUBLAS_STATUS_SUCCESS)
        return error_set(&gpu->failure, "cuBLAS cannot start: %s", cublasGetStatusString(status));
    return true;
}

__attribute__((visibility("default"))) DevicePluginOpen pipeline_device_open;

Device *pipeline_device_open(int version, uint32_t number, const char *precision, Error *error)
{
    if (version != DEVICE_PLUGIN_VERSION)
        return error_set(error, "the CUDA plugin belongs to another release of pipeline"), NULL;
    Gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return error_set(error, "out of memory"), NULL;
    bool is_half = !strcmp(precision, "fp16");
    gpu->operand_type = is_half ? CUDA_R_16F : CUDA_R_32F;
    if (!strcmp(precision, "bf16"))
        gpu->operand_type = CUDA_R_16BF;
    gpu->compute_type =
        !strcmp(precision, "tf32") ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    gpu->device = (Device){.groups_ids = true,
                           .close = close_gpu,
                           .is_healthy = is_healthy,
                           .memory_available = memory_available,
                           .allocate = allocate,
                           .release = release,
                           .allocate_pinned = allocate_pinned,
                           .release_pinned = release_pinned,
                           .stage = stage,
                           .upload = upload,
                           .download = download,
                           .linear_forward = gpu_linear_forward,
                           .linear_backward = gpu_linear_backward,
                           .bags_forward = bags_forward,
                           .bags_backward = bags_backward,
                           .interaction_forward = interaction_forward,
                           .interaction_backward = interaction_backward,
                           .copy_columns = copy_columns,
                           .standardize = standardize,
                           .logistic_loss = logistic_loss,
                           .gather_forward = gather_forward,
                           .gather_backward = gather_backward,
                           .norm_forward = norm_forward,
                           .norm_backward = norm_backward,
                           .attention_forward = attention_forward,
                           .attention_backward = attention_backward,
                           .softmax_loss = softmax_loss,
                           .clear = clear,
                           .sum_squares = sum_squares,
                           .update = update,
                           .rows_gather = rows_gather,
                           .rows_scatter = rows_scatter,
                           .rows_update = rows_update,
                           .unscale = is_half ? unscale : NULL,
                           .rescale = is_half ? rescale : NULL};
    if (find_gpu(gpu, number, precision) && start_gpu(gpu))
        return &gpu->device;
    *error = gpu->failure;
    close_gpu(&gpu->device);
    return NULL;
}
