/* A linear layer's GEMMs, through cuBLAS. In bf16 and fp16, operands that are still fp32 are first
 * rounded into scratch memory. Sums are always fp32. */
#include "kernels/cuda/gemm.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

/* Tensor cores want rows of whole 16-byte words. */
enum { ROUNDED_ROW_MULTIPLE = 8, ROUNDED_START_MULTIPLE = 128 };

/* The workspaces that NVIDIA recommends. Without one, cuBLAS allocates during a capture. */
enum { HOPPER = 9, HOPPER_WORKSPACE = 32 << 20, AMPERE_WORKSPACE = 4 << 20 };

/* Setting the stream discards the workspace, so the stream comes first. */
bool gpu_open_blas(Gpu *gpu, int architecture)
{
    Error *failure = &gpu->launcher.failure, error;
    Buffer *workspace = &gpu->workspace;
    workspace->size = architecture >= HOPPER ? HOPPER_WORKSPACE : AMPERE_WORKSPACE;
    if (!(workspace->memory = gpu_allocate(&gpu->device, workspace->size, &error))) {
        *failure = error;
        return false;
    }
    cublasStatus_t status = cublasCreate(&gpu->blas);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = cublasSetStream(gpu->blas, gpu->launcher.stream);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = cublasSetWorkspace(gpu->blas, workspace->memory, workspace->size);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = cublasLtCreate(&gpu->blas_lt);
    if (status != CUBLAS_STATUS_SUCCESS)
        return error_set(failure, "cuBLAS cannot start: %s", cublasGetStatusString(status));
    return true;
}

void gpu_close_blas(Gpu *gpu)
{
    if (gpu->blas_lt)
        cublasLtDestroy(gpu->blas_lt);
    if (gpu->blas)
        cublasDestroy(gpu->blas);
    free(gpu->epilogue_plans);
}

static Operand operand_of(const void *data, size_t rows, size_t columns, bool is_16_bit)
{
    return (Operand){data, rows, columns, columns, is_16_bit};
}

static Operand weight_of(const Linear *linear)
{
    const void *rounded = linear->rounded_weight;
    return operand_of(rounded ? rounded : linear->weight, linear->outputs, linear->inputs, rounded);
}

static size_t rounded_numbers(const Operand *operand)
{
    size_t stride = round_up(operand->columns, ROUNDED_ROW_MULTIPLE);
    return operand->is_16_bit ? 0 : round_up(operand->rows * stride, ROUNDED_START_MULTIPLE);
}

static bool round_to_16_bits(Gpu *gpu, Operand *operands, size_t count)
{
    if (gpu->device.precision != PRECISION_BF16 && gpu->device.precision != PRECISION_FP16)
        return true;
    size_t numbers = 0, rounded = 0;
    for (size_t i = 0; i < count; i++)
        numbers += rounded_numbers(&operands[i]);
    uint16_t *memory = gpu_reserve(gpu, &gpu->rounded, numbers * sizeof *memory);
    if (!memory)
        return false;
    Rounding matrices[MOST_ROUNDED] = {0};
    for (Operand *operand = operands; operand < operands + count; operand++) {
        if (operand->is_16_bit)
            continue;
        size_t stride = round_up(operand->columns, ROUNDED_ROW_MULTIPLE),
               size = rounded_numbers(operand);
        matrices[rounded++] =
            (Rounding){operand->data, memory, operand->rows, operand->columns, stride};
        *operand = (Operand){memory, operand->rows, operand->columns, stride, true};
        memory += size;
    }
    launch_round_to_16_bits(&gpu->launcher, matrices, rounded);
    return true;
}

/* c = a b, or c += a b, with either factor transposed. */
typedef struct GemmCall {
    Gpu *gpu;
    Operand a, b, c;
    bool transpose_a, transpose_b, accumulate;
} GemmCall;

static size_t depth_of(const GemmCall *call)
{
    return call->transpose_a ? call->a.rows : call->a.columns;
}

/* The handle has the launcher's stream. */
static void launch_gemm(const void *arguments, cudaStream_t stream)
{
    (void)stream;
    const GemmCall *call = arguments;
    Gpu *gpu = call->gpu;
    Operand a = call->a, b = call->b, c = call->c;
    const float one = 1, beta = call->accumulate;
    cublasStatus_t status =
        cublasGemmEx(gpu->blas, call->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                     call->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, (int)c.columns, (int)c.rows,
                     (int)depth_of(call), &one, b.data, operand_type(gpu, b), (int)b.stride, a.data,
                     operand_type(gpu, a), (int)a.stride, &beta, (void *)c.data,
                     operand_type(gpu, c), (int)c.stride, compute_type(gpu), CUBLAS_GEMM_DEFAULT);
    if (status != CUBLAS_STATUS_SUCCESS && !gpu->launcher.failure.kind)
        error_set(&gpu->launcher.failure, "cuBLAS cannot multiply %zu by %zu by %zu: %s", c.rows,
                  depth_of(call), c.columns, cublasGetStatusString(status));
}

static void multiply(const char *name, GemmCall call)
{
    if (!call.c.data || !call.c.rows || !call.c.columns)
        return;
    if (depth_of(&call))
        LAUNCHER_SUBMIT(&call.gpu->launcher, name, launch_gemm, call);
    else if (!call.accumulate)
        gpu_clear_bytes(call.gpu, (void *)call.c.data, call.c.rows * operand_row_bytes(call.c));
}

/* cuBLASLt's GELU is the tanh form, and the models' is not. So only a ReLU goes in the epilogue. */
static bool try_epilogue(Gpu *gpu, const Linear *linear, const Operand operands[2], Operand y)
{
    const void *bias = linear->is_y_16_bit ? linear->rounded_bias : linear->bias;
    if (!gpu->device.uses[OPTIMIZATION_GEMM_EPILOGUES] || !bias ||
        linear->activation > ACTIVATION_RELU)
        return false;
    return multiply_with_epilogue(gpu, operands[0], operands[1], y, bias,
                                  linear->activation == ACTIVATION_RELU);
}

void gpu_linear_forward(Device *device, const Linear *linear)
{
    Gpu *gpu = (Gpu *)device;
    Operand y = operand_of(linear->y, linear->rows, linear->outputs, linear->is_y_16_bit);
    Operand operands[] = {operand_of(linear->x, linear->rows, linear->inputs, linear->is_x_16_bit),
                          weight_of(linear)};
    if (!round_to_16_bits(gpu, operands, 2) || try_epilogue(gpu, linear, operands, y))
        return;
    if (linear->inputs)
        multiply("gemm_forward", (GemmCall){gpu, operands[0], operands[1], y, .transpose_b = true,
                                            .accumulate = linear->accumulates});
    launch_finish_linear(&gpu->launcher, linear);
}

void gpu_linear_backward(Device *device, const Linear *linear, const LinearGradients *gradients)
{
    Gpu *gpu = (Gpu *)device;
    size_t rows = linear->rows, inputs = linear->inputs, outputs = linear->outputs;
    float *partials = gpu_reserve(gpu, &gpu->partials, linear_partials(linear) * sizeof *partials);
    if (!partials)
        return;
    launch_begin_linear_backward(&gpu->launcher, linear, gradients, partials);
    Operand operands[] = {operand_of(gradients->y, rows, outputs, linear->is_y_16_bit),
                          operand_of(linear->x, rows, inputs, linear->is_x_16_bit),
                          weight_of(linear)};
    if (!round_to_16_bits(gpu, operands, gradients->x ? 3 : 2))
        return;
    multiply("gemm_input_gradient",
             (GemmCall){gpu, operands[0], operands[2],
                        operand_of(gradients->x, rows, inputs, linear->is_x_16_bit),
                        .accumulate = gradients->adds_x});
    multiply("gemm_weight_gradient",
             (GemmCall){gpu, operands[0], operands[1],
                        operand_of(gradients->weight, outputs, inputs, false), .transpose_a = true,
                        .accumulate = gradients->adds_weights});
}
