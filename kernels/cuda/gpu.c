/* Opens the GPU, and fills in the device's table of operations. */
#include "kernels/cuda/gpu.h"

#include "pipeline/base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_ARCHITECTURE = 8 };

static Launcher *launcher_of(Device *device)
{
    return &((Gpu *)device)->launcher;
}

static void begin_recording(Device *device)
{
    launcher_of(device)->is_recording = device->uses[OPTIMIZATION_GRAPHS];
}

static void end_recording(Device *device)
{
    launcher_flush(launcher_of(device));
    launcher_of(device)->is_recording = false;
}

/* The operations that only launch kernels. */
#define OPERATION(name, parameters, ...)                 \
    static void name parameters                          \
    {                                                    \
        launch_##name(launcher_of(device), __VA_ARGS__); \
    }

// clang-format off
OPERATION(bags_forward, (Device *device, const Bags *bags), bags)
OPERATION(bags_backward, (Device *device, const Bags *bags, const float *y, float *out), bags, y, out)
OPERATION(bags_update, (Device *device, const Bags *bags, const float *y, const Update *how,
                        const Rows *rows), bags, y, how, rows)
OPERATION(interaction_forward, (Device *device, const Interaction *of), of)
OPERATION(interaction_backward, (Device *device, const Interaction *of, const float *y_gradients,
                                 float *x_gradients, bool adds), of, y_gradients, x_gradients, adds)
OPERATION(weighted_sum_forward, (Device *device, const WeightedSum *sum), sum)
OPERATION(weighted_sum_backward, (Device *device, const WeightedSum *sum,
                                  const WeightedSumGradients *out), sum, out)
OPERATION(pooling_forward, (Device *device, const TokenPooling *job), job)
OPERATION(pooling_backward, (Device *device, const TokenPooling *job, const float *y, float *out), job, y, out)
OPERATION(unit_rows_forward, (Device *device, const UnitRows *job), job)
OPERATION(unit_rows_backward, (Device *device, const UnitRows *job, const float *y, float *out), job, y, out)
OPERATION(copy_columns, (Device *device, const Columns *columns), columns)
OPERATION(narrow_to_bf16, (Device *device, size_t count, const float *from, uint16_t *to), count, from, to)
OPERATION(widen_from_bf16, (Device *device, size_t count, const uint16_t *from, float *to), count, from, to)
OPERATION(standardize, (Device *device, const Standardize *job), job)
OPERATION(logistic_loss, (Device *device, const Logistic *job), job)
OPERATION(regression_loss, (Device *device, const Regression *job), job)
OPERATION(update, (Device *device, const Update *how, size_t count, float *weights, float *state,
                   const float *gradients), how, count, weights, state, gradients)
OPERATION(update_all, (Device *device, const Update *how, const WeightList *list), how, list)
OPERATION(round_weights, (Device *device, const WeightList *list), list)
OPERATION(rows_load, (Device *device, const Rows *rows, const RowSources *sources), rows, sources)
OPERATION(rows_gather, (Device *device, const Rows *rows, float *compact), rows, compact)
OPERATION(rows_scatter, (Device *device, const Rows *rows, const float *compact), rows, compact)
OPERATION(rows_update, (Device *device, const Update *how, const Rows *rows, const float *gradients),
          how, rows, gradients)
OPERATION(unscale, (Device *device, LossScale *scale, size_t count, float *all), scale, count, all)
OPERATION(rescale, (Device *device, LossScale *scale), scale)
OPERATION(gather_forward, (Device *device, const Gather *gather), gather)
OPERATION(norm_forward, (Device *device, const Norm *norm), norm)
OPERATION(rotary, (Device *device, const Rotary *job), job)
OPERATION(gate_forward, (Device *device, const Gate *gate), gate)
OPERATION(gate_backward, (Device *device, const Gate *gate, const float *y, float *out), gate, y, out)
OPERATION(top_k, (Device *device, const TopK *job), job)

/* The operations that also need `floats` of scratch memory for partial results. It is the launch's last argument. */
#define OPERATION_WITH(floats, name, parameters, ...)                                  \
    static void name parameters                                                        \
    {                                                                                  \
        Gpu *gpu = (Gpu *)device;                                                      \
        void *partials = gpu_reserve(gpu, &gpu->partials, (floats) * sizeof(float));   \
        if (partials)                                                                  \
            launch_##name(&gpu->launcher, __VA_ARGS__, partials);                      \
    }

OPERATION_WITH(gather_partials(gather), gather_backward,
               (Device *device, const Gather *gather, const float *y, float *out), gather, y, out)
OPERATION_WITH(norm_partials(norm), norm_backward,
               (Device *device, const Norm *norm, const NormGradients *out), norm, out)
OPERATION_WITH(softmax_partials(job), softmax_loss, (Device *device, const Softmax *job), job)
OPERATION_WITH(pair_loss_partials(job), pair_loss, (Device *device, const PairLoss *job), job)
OPERATION_WITH((size_t)2 * SQUARES_PARTIALS, sum_squares,
               (Device *device, size_t count, const float *x, double *sum), count, x, sum)
// clang-format on

static bool uses_tensor_cores(const Device *device, const Attention *job)
{
    return device->uses[OPTIMIZATION_TENSOR_CORE_ATTENTION] && tensor_cores_take(job);
}

static void attention_forward(Device *device, const Attention *job)
{
    if (uses_tensor_cores(device, job))
        launch_tensor_core_attention_forward(launcher_of(device), job);
    else
        launch_attention_forward(launcher_of(device), job);
}

static void attention_backward(Device *device, const Attention *job,
                               const AttentionGradients *gradients)
{
    Gpu *gpu = (Gpu *)device;
    float *partials = gpu_reserve(gpu, &gpu->partials, attention_partials(job) * sizeof *partials);
    if (uses_tensor_cores(device, job))
        launch_tensor_core_attention_backward(&gpu->launcher, job, gradients, partials);
    else
        launch_attention_backward(&gpu->launcher, job, gradients, partials);
}

enum { STREAMS = 3, EVENTS = 5 + DOWNLOADS };

typedef struct Handles {
    cudaStream_t *streams[STREAMS];
    cudaEvent_t *events[EVENTS];
} Handles;

static Handles handles_of(Gpu *gpu)
{
    Handles handles = {{&gpu->launcher.stream, &gpu->upload, &gpu->download},
                       {&gpu->slots[0].filled, &gpu->slots[0].used, &gpu->slots[1].filled,
                        &gpu->slots[1].used, &gpu->computed}};
    for (size_t i = 0; i < DOWNLOADS; i++)
        handles.events[EVENTS - DOWNLOADS + i] = &gpu->downloads[i].arrived;
    return handles;
}

static void close_gpu(Device *device)
{
    Gpu *gpu = (Gpu *)device;
    gpu_release(device, gpu->slots[0].buffer.memory);
    gpu_release(device, gpu->slots[1].buffer.memory);
    gpu_release(device, gpu->partials.memory);
    gpu_release(device, gpu->rounded.memory);
    gpu_release(device, gpu->workspace.memory);
    gpu_free_released(gpu);
    gpu_close_blas(gpu);
    launcher_free(&gpu->launcher);
    Handles handles = handles_of(gpu);
    for (size_t i = 0; i < EVENTS && *handles.events[i]; i++)
        cudaEventDestroy(*handles.events[i]);
    for (size_t i = 0; i < STREAMS && *handles.streams[i]; i++)
        cudaStreamDestroy(*handles.streams[i]);
    free(gpu);
}

static bool find_gpu(Gpu *gpu, uint32_t number, struct cudaDeviceProp *properties)
{
    Device *device = &gpu->device;
    int count = 0;
    if (!gpu_check(gpu, cudaGetDeviceCount(&count), "find a GPU"))
        return false;
    device->number = (int)number % MAXIMUM(count, 1);
    if (!gpu_check(gpu, cudaSetDevice(device->number), "use its GPU") ||
        !gpu_check(gpu, cudaGetDeviceProperties(properties, device->number), "find a GPU"))
        return false;
    snprintf(device->description, sizeof device->description, "cuda (%.80s, number %d, %.8s)",
             properties->name, device->number, CHOICE_NAME(PRECISION_CHOICES, device->precision));
    if (properties->major >= OLDEST_ARCHITECTURE)
        return true;
    return error_set(&gpu->launcher.failure,
                     "the %.80s has compute capability %d.%d, and %d.0 is needed", properties->name,
                     properties->major, properties->minor, OLDEST_ARCHITECTURE);
}

static bool create_streams(Gpu *gpu)
{
    Handles handles = handles_of(gpu);
    for (size_t i = 0; i < STREAMS; i++)
        if (!gpu_check(gpu, cudaStreamCreateWithFlags(handles.streams[i], cudaStreamNonBlocking),
                       "start"))
            return false;
    for (size_t i = 0; i < EVENTS; i++)
        if (!gpu_check(gpu, cudaEventCreateWithFlags(handles.events[i], cudaEventDisableTiming),
                       "start"))
            return false;
    gpu->device.stream = gpu->launcher.stream;
    return true;
}

static Device device_of(Precision precision)
{
    bool is_16_bit = precision == PRECISION_BF16 || precision == PRECISION_FP16;
    return (Device){.groups_ids = true,
                    .precision = precision,
                    .uses = {[OPTIMIZATION_GRAPHS] = true,
                             [OPTIMIZATION_GEMM_EPILOGUES] = true,
                             [OPTIMIZATION_FUSED_EMBEDDINGS] = true,
                             [OPTIMIZATION_FUSED_OPTIMIZER] = true,
                             [OPTIMIZATION_16_BIT_ACTIVATIONS] = is_16_bit,
                             [OPTIMIZATION_TENSOR_CORE_ATTENTION] = is_16_bit},
                    .close = close_gpu,
                    .is_healthy = gpu_is_healthy,
                    .memory_available = gpu_memory_available,
                    .allocate = gpu_allocate,
                    .release = gpu_release,
                    .allocate_pinned = gpu_allocate_pinned,
                    .release_pinned = gpu_release_pinned,
                    .stage = gpu_stage,
                    .upload = gpu_upload,
                    .download = gpu_download,
                    .begin_download = gpu_begin_download,
                    .await_download = gpu_await_download,
                    .begin_recording = begin_recording,
                    .end_recording = end_recording,
                    .linear_forward = gpu_linear_forward,
                    .linear_backward = gpu_linear_backward,
                    .bags_forward = bags_forward,
                    .bags_backward = bags_backward,
                    .interaction_forward = interaction_forward,
                    .interaction_backward = interaction_backward,
                    .weighted_sum_forward = weighted_sum_forward,
                    .weighted_sum_backward = weighted_sum_backward,
                    .copy_columns = copy_columns,
                    .narrow_to_bf16 = narrow_to_bf16,
                    .widen_from_bf16 = widen_from_bf16,
                    .standardize = standardize,
                    .logistic_loss = logistic_loss,
                    .regression_loss = regression_loss,
                    .gather_forward = gather_forward,
                    .gather_backward = gather_backward,
                    .norm_forward = norm_forward,
                    .norm_backward = norm_backward,
                    .attention_forward = attention_forward,
                    .attention_backward = attention_backward,
                    .rotary = rotary,
                    .gate_forward = gate_forward,
                    .gate_backward = gate_backward,
                    .softmax_loss = softmax_loss,
                    .top_k = top_k,
                    .pooling_forward = pooling_forward,
                    .pooling_backward = pooling_backward,
                    .unit_rows_forward = unit_rows_forward,
                    .unit_rows_backward = unit_rows_backward,
                    .pair_loss = pair_loss,
                    .clear = gpu_clear,
                    .sum_squares = sum_squares,
                    .update = update,
                    .rows_gather = rows_gather,
                    .rows_scatter = rows_scatter,
                    .rows_update = rows_update,
                    .rows_load = rows_load,
                    .bags_update = bags_update,
                    .update_all = update_all,
                    .round_weights = round_weights,
                    .unscale = precision == PRECISION_FP16 ? unscale : NULL,
                    .rescale = precision == PRECISION_FP16 ? rescale : NULL};
}

__attribute__((visibility("default"))) DevicePluginOpen pipeline_device_open;

Device *pipeline_device_open(int version, uint32_t number, Precision precision, Error *error)
{
    if (version != DEVICE_PLUGIN_VERSION)
        return error_set(error, "the CUDA plugin belongs to another release of pipeline"), NULL;
    Gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return error_set(error, "out of memory"), NULL;
    gpu->device = device_of(precision);
    gpu->launcher.device = &gpu->device;
    pthread_mutex_init(&gpu->launcher.capturing, NULL);
    struct cudaDeviceProp properties;
    if (find_gpu(gpu, number, &properties) && create_streams(gpu) &&
        gpu_open_blas(gpu, properties.major))
        return &gpu->device;
    *error = gpu->launcher.failure;
    close_gpu(&gpu->device);
    return NULL;
}
