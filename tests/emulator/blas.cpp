/* cublasGemmEx, with the checks that NVIDIA's reference lists for it. Matrices are column-major. */
#include "tests/emulator/emulator.h"
#include "tests/emulator/narrow.h"

#include <cublas_v2.h>

#include <algorithm>
#include <vector>

struct cublasContext {
    cudaStream_t stream;
};

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    *handle = new cublasContext{};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream)
{
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_NOT_SUPPORTED
               ? "the requested functionality is not supported"
               : "an unsupported value or parameter was passed to the function";
}

/* An operand of the GEMM. It is `rows` by `columns` after any transposition. */
struct Operand {
    const void *data;
    cudaDataType_t type;
    bool transposed;
    int rows, columns, leading;

    bool is_valid() const
    {
        return leading >= std::max(1, transposed ? columns : rows);
    }

    void check_memory(const char *name) const
    {
        size_t size = type == CUDA_R_32F ? 4 : 2, down = (size_t)(transposed ? columns : rows),
               across = (size_t)(transposed ? rows : columns);
        if (down && across &&
            ((uintptr_t)data % size ||
             !memory_holds(data, ((across - 1) * (size_t)leading + down) * size)))
            emulator_fault("cublasGemmEx: %s is not aligned device memory of its size", name);
    }

    std::vector<float> unpack(bool to_tf32) const
    {
        std::vector<float> values;
        values.reserve((size_t)rows * (size_t)columns);
        for (size_t column = 0; column < (size_t)columns; column++)
            for (size_t row = 0; row < (size_t)rows; row++) {
                size_t at =
                    transposed ? row * (size_t)leading + column : column * (size_t)leading + row;
                float value;
                if (type == CUDA_R_32F)
                    value = ((const float *)data)[at];
                else if (type == CUDA_R_16F)
                    value = float_from_half(((const uint16_t *)data)[at]);
                else
                    value = float_from_bfloat(((const uint16_t *)data)[at]);
                values.push_back(to_tf32 ? round_to_tf32(value) : value);
            }
        return values;
    }
};

/* With a beta of zero, C is not read, so it may hold NaN. */
static void multiply(float alpha, const Operand &a, const Operand &b, float beta, const Operand &c,
                     bool to_tf32)
{
    std::vector<float> left = a.unpack(to_tf32), right = b.unpack(to_tf32);
    size_t m = (size_t)c.rows, k = (size_t)a.columns;
    for (size_t column = 0; column < (size_t)c.columns; column++) {
        std::vector<float> sums(m);
        for (size_t inner = 0; inner < k; inner++)
            for (size_t row = 0; row < m; row++)
                sums[row] += left[inner * m + row] * right[column * k + inner];
        float *out = (float *)c.data + column * (size_t)c.leading;
        for (size_t row = 0; row < m; row++)
            out[row] = alpha * sums[row] + (beta == 0 ? 0 : beta * out[row]);
    }
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_form,
                            cublasOperation_t b_form, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType_t a_type, int lda, const void *b,
                            cudaDataType_t b_type, int ldb, const void *beta, void *c,
                            cudaDataType_t c_type, int ldc, cublasComputeType_t compute_type,
                            cublasGemmAlgo_t algorithm)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    Operand left = {a, a_type, a_form != CUBLAS_OP_N, m, k, lda},
            right = {b, b_type, b_form != CUBLAS_OP_N, k, n, ldb};
    Operand result = {c, c_type, false, m, n, ldc};
    bool to_tf32 = compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (m < 0 || n < 0 || k < 0 || a_form > CUBLAS_OP_C || b_form > CUBLAS_OP_C || !alpha ||
        !beta || !left.is_valid() || !right.is_valid() || !result.is_valid())
        return CUBLAS_STATUS_INVALID_VALUE;
    if (a_type != b_type || c_type != CUDA_R_32F || algorithm != CUBLAS_GEMM_DEFAULT ||
        (to_tf32 ? a_type != CUDA_R_32F : compute_type != CUBLAS_COMPUTE_32F))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    left.check_memory("A");
    right.check_memory("B");
    result.check_memory("C");
    stream_submit(handle->stream, [=, alpha = *(const float *)alpha, beta = *(const float *)beta] {
        multiply(alpha, left, right, beta, result, to_tf32);
    });
    return CUBLAS_STATUS_SUCCESS;
}
