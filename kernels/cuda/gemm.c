/* A layer's products, through cuBLAS. In bf16 and fp16 the factors are rounded into scratch memory
 * first. Sums, results and weights are always fp32. */
#include "kernels/cuda/gpu.h"

#include "pipeline/base/memory.h"

/* Tensor cores want rows of whole 16-byte words. */
enum { NARROW_ROW_MULTIPLE = 8, NARROW_START_MULTIPLE = 128 };

/* Row-major. */
typedef struct Factor {
    const void *data;
    size_t rows, columns, stride;
} Factor;

static Factor factor_of(const float *data, size_t rows, size_t columns)
{
    return (Factor){data, rows, columns, columns};
}

static bool narrow(Gpu *gpu, Factor *factors, size_t count)
{
    if (gpu->factor_type == CUDA_R_32F)
        return true;
    Narrowing narrowing = {.to_bfloat = gpu->factor_type == CUDA_R_16BF, .count = count};
    size_t starts[MOST_NARROWED + 1] = {0};
    for (size_t i = 0; i < count; i++) {
        factors[i].stride = round_up(factors[i].columns, NARROW_ROW_MULTIPLE);
        starts[i + 1] =
            starts[i] + round_up(factors[i].rows * factors[i].stride, NARROW_START_MULTIPLE);
    }
    uint16_t *memory = gpu_reserve(gpu, &gpu->narrowed, starts[count] * sizeof *memory);
    for (size_t i = 0; memory && i < count; i++) {
        narrowing.matrices[i].from = factors[i].data;
        factors[i].data = narrowing.matrices[i].to = memory + starts[i];
        narrowing.matrices[i].rows = factors[i].rows;
        narrowing.matrices[i].columns = factors[i].columns;
        narrowing.matrices[i].stride = factors[i].stride;
    }
    if (memory)
        launch_narrow(gpu->compute, &narrowing);
    return memory;
}

/* c = a b, with either transposed. cuBLAS is column-major, and sees each of these matrices as its
 * transpose, so it is asked for c' = b' a'. */
static void multiply(Gpu *gpu, Factor a, bool turn_a, Factor b, bool turn_b, float *c,
                     bool accumulate)
{
    size_t rows = turn_a ? a.columns : a.rows, depth = turn_a ? a.rows : a.columns,
           columns = turn_b ? b.rows : b.columns;
    if (!c || !rows || !columns || gpu->failure.kind)
        return;
    if (!depth) {
        if (!accumulate)
            gpu->device.clear(&gpu->device, rows * columns, c);
        return;
    }
    const float one = 1, kept = accumulate;
    cublasStatus_t status = cublasGemmEx(
        gpu->blas, turn_b ? CUBLAS_OP_T : CUBLAS_OP_N, turn_a ? CUBLAS_OP_T : CUBLAS_OP_N,
        (int)columns, (int)rows, (int)depth, &one, b.data, gpu->factor_type, (int)b.stride, a.data,
        gpu->factor_type, (int)a.stride, &kept, c, CUDA_R_32F, (int)columns, gpu->compute_type,
        CUBLAS_GEMM_DEFAULT);
    if (status != CUBLAS_STATUS_SUCCESS)
        error_set(&gpu->failure, "cuBLAS cannot multiply %zu by %zu by %zu: %s", rows, depth,
                  columns, cublasGetStatusString(status));
}

void gpu_linear_forward(Device *device, const Linear *linear)
{
    Gpu *gpu = (Gpu *)device;
    Factor factors[] = {factor_of(linear->x, linear->rows, linear->inputs),
                        factor_of(linear->weight, linear->outputs, linear->inputs)};
    if (gpu->failure.kind || !narrow(gpu, factors, 2))
        return;
    if (linear->inputs)
        multiply(gpu, factors[0], false, factors[1], true, linear->y, false);
    launch_finish_linear(gpu->compute, linear);
}

void gpu_linear_backward(Device *device, const Linear *linear, const LinearGradients *gradients)
{
    Gpu *gpu = (Gpu *)device;
    float *partials = gpu_reserve(gpu, &gpu->partials, linear_partials(linear) * sizeof *partials);
    if (!partials)
        return;
    launch_begin_linear_backward(gpu->compute, linear, gradients, partials);
    Factor factors[] = {factor_of(gradients->y, linear->rows, linear->outputs),
                        factor_of(linear->x, linear->rows, linear->inputs),
                        factor_of(linear->weight, linear->outputs, linear->inputs)};
    if (!narrow(gpu, factors, gradients->x ? 3 : 2))
        return;
    multiply(gpu, factors[0], false, factors[2], false, gradients->x, gradients->adds_x);
    multiply(gpu, factors[0], true, factors[1], false, gradients->weight, gradients->adds_weights);
}
