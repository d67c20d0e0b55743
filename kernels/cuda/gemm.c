/* A linear layer's GEMMs, through cuBLAS. In bf16 and fp16 the operands are first rounded into
 * scratch memory. Sums, results and weights are always fp32. */
#include "kernels/cuda/gpu.h"

#include "pipeline/base/memory.h"

/* Tensor cores want rows of whole 16-byte words. */
enum { ROUNDED_ROW_MULTIPLE = 8, ROUNDED_START_MULTIPLE = 128 };

/* Row-major. */
typedef struct Operand {
    const void *data;
    size_t rows, columns, stride;
} Operand;

static Operand operand_of(const float *data, size_t rows, size_t columns)
{
    return (Operand){data, rows, columns, columns};
}

static bool round_to_16_bits(Gpu *gpu, Operand *operands, size_t count)
{
    if (gpu->operand_type == CUDA_R_32F)
        return true;
    Rounding rounding = {.to_bfloat = gpu->operand_type == CUDA_R_16BF, .count = count};
    size_t starts[MOST_ROUNDED + 1] = {0};
    for (size_t i = 0; i < count; i++) {
        operands[i].stride = round_up(operands[i].columns, ROUNDED_ROW_MULTIPLE);
        starts[i + 1] =
            starts[i] + round_up(operands[i].rows * operands[i].stride, ROUNDED_START_MULTIPLE);
    }
    uint16_t *memory = gpu_reserve(gpu, &gpu->rounded, starts[count] * sizeof *memory);
    for (size_t i = 0; memory && i < count; i++) {
        rounding.matrices[i].from = operands[i].data;
        operands[i].data = rounding.matrices[i].to = memory + starts[i];
        rounding.matrices[i].rows = operands[i].rows;
        rounding.matrices[i].columns = operands[i].columns;
        rounding.matrices[i].stride = operands[i].stride;
    }
    if (memory)
        launch_round_to_16_bits(gpu->compute, &rounding);
    return memory;
}

/* c = a b, with either transposed. cuBLAS is column-major, and sees each of these matrices as its
 * transpose, so it is asked for c' = b' a'. */
static void multiply(Gpu *gpu, Operand a, bool transpose_a, Operand b, bool transpose_b, float *c,
                     bool accumulate)
{
    size_t rows = transpose_a ? a.columns : a.rows, depth = transpose_a ? a.rows : a.columns,
           columns = transpose_b ? b.rows : b.columns;
    if (!c || !rows || !columns || gpu->failure.kind)
        return;
    if (!depth) {
        if (!accumulate)
            gpu->device.clear(&gpu->device, rows * columns, c);
        return;
    }
    const float one = 1, beta = accumulate;
    cublasStatus_t status = cublasGemmEx(
        gpu->blas, transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N, transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N,
        (int)columns, (int)rows, (int)depth, &one, b.data, gpu->operand_type, (int)b.stride, a.data,
        gpu->operand_type, (int)a.stride, &beta, c, CUDA_R_32F, (int)columns, gpu->compute_type,
        CUBLAS_GEMM_DEFAULT);
    if (status != CUBLAS_STATUS_SUCCESS)
        error_set(&gpu->failure, "cuBLAS cannot multiply %zu by %zu by %zu: %s", rows, depth,
                  columns, cublasGetStatusString(status));
}

void gpu_linear_forward(Device *device, const Linear *linear)
{
    Gpu *gpu = (Gpu *)device;
    Operand operands[] = {operand_of(linear->x, linear->rows, linear->inputs),
                          operand_of(linear->weight, linear->outputs, linear->inputs)};
    if (gpu->failure.kind || !round_to_16_bits(gpu, operands, 2))
        return;
    if (linear->inputs)
        multiply(gpu, operands[0], false, operands[1], true, linear->y, false);
    launch_finish_linear(gpu->compute, linear);
}

void gpu_linear_backward(Device *device, const Linear *linear, const LinearGradients *gradients)
{
    Gpu *gpu = (Gpu *)device;
    float *partials = gpu_reserve(gpu, &gpu->partials, linear_partials(linear) * sizeof *partials);
    if (!partials)
        return;
    launch_begin_linear_backward(gpu->compute, linear, gradients, partials);
    Operand operands[] = {operand_of(gradients->y, linear->rows, linear->outputs),
                          operand_of(linear->x, linear->rows, linear->inputs),
                          operand_of(linear->weight, linear->outputs, linear->inputs)};
    if (!round_to_16_bits(gpu, operands, gradients->x ? 3 : 2))
        return;
    multiply(gpu, operands[0], false, operands[2], false, gradients->x, gradients->adds_x);
    multiply(gpu, operands[0], true, operands[1], false, gradients->weight,
             gradients->adds_weights);
}
