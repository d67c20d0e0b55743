/* cublasGemmEx, with the checks that NVIDIA's reference lists for it. Matrices are column-major. */
#include "tests/emulator/blas.h"

#include "tests/emulator/narrow.h"

#include <algorithm>
#include <vector>

struct cublasContext {
    cudaStream_t stream;
    bool has_workspace;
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
    *handle = {stream, false};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t size)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    handle->has_workspace = (uintptr_t)workspace % 256 == 0 && memory_holds(workspace, size);
    return handle->has_workspace ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_NOT_SUPPORTED
               ? "the requested functionality is not supported"
               : "an unsupported value or parameter was passed to the function";
}

bool Operand::is_valid() const
{
    return rows >= 0 && columns >= 0 && leading >= std::max(1, transposed ? columns : rows);
}

size_t Operand::element_size() const
{
    return type == CUDA_R_32F ? 4 : 2;
}

void Operand::check_memory(const char *name, size_t alignment) const
{
    size_t down = (size_t)(transposed ? columns : rows),
           across = (size_t)(transposed ? rows : columns);
    if (down && across &&
        ((uintptr_t)data % std::max(alignment, element_size()) ||
         !memory_holds(data, ((across - 1) * (size_t)leading + down) * element_size())))
        emulator_fault("a GEMM's %s is not aligned device memory of its size", name);
}

float Operand::get(size_t row, size_t column) const
{
    size_t at = transposed ? row * (size_t)leading + column : column * (size_t)leading + row;
    if (type == CUDA_R_32F)
        return ((const float *)data)[at];
    uint16_t bits = ((const uint16_t *)data)[at];
    return type == CUDA_R_16F ? float_from_half(bits) : float_from_bfloat(bits);
}

void Operand::set(size_t row, size_t column, float value) const
{
    size_t at = column * (size_t)leading + row;
    if (type == CUDA_R_32F)
        ((float *)data)[at] = value;
    else
        ((uint16_t *)data)[at] =
            type == CUDA_R_16F ? half_from_float(value) : bfloat_from_float(value);
}

static std::vector<float> unpack(const Operand &operand, bool to_tf32)
{
    std::vector<float> values;
    values.reserve((size_t)operand.rows * (size_t)operand.columns);
    for (size_t column = 0; column < (size_t)operand.columns; column++)
        for (size_t row = 0; row < (size_t)operand.rows; row++) {
            float value = operand.get(row, column);
            values.push_back(to_tf32 ? round_to_tf32(value) : value);
        }
    return values;
}

cublasStatus_t Product::check() const
{
    if (!a.is_valid() || !b.is_valid() || !c.is_valid() || a.columns != b.rows ||
        a.rows != c.rows || b.columns != c.columns)
        return CUBLAS_STATUS_INVALID_VALUE;
    bool is_tf32 = compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
    if (a.type != b.type || (c.type != CUDA_R_32F && c.type != a.type) ||
        (is_tf32 ? a.type != CUDA_R_32F : compute_type != CUBLAS_COMPUTE_32F))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    return CUBLAS_STATUS_SUCCESS;
}

/* With a beta of zero, C is not read, so it may hold NaN. */
static void multiply(const Product &of)
{
    bool to_tf32 = of.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
    std::vector<float> left = unpack(of.a, to_tf32), right = unpack(of.b, to_tf32);
    size_t m = (size_t)of.c.rows, k = (size_t)of.a.columns;
    for (size_t column = 0; column < (size_t)of.c.columns; column++) {
        std::vector<float> sums(m);
        for (size_t inner = 0; inner < k; inner++)
            for (size_t row = 0; row < m; row++)
                sums[row] += left[inner * m + row] * right[column * k + inner];
        for (size_t row = 0; row < m; row++) {
            float value =
                of.alpha * sums[row] + (of.beta == 0 ? 0 : of.beta * of.c.get(row, column));
            value += of.bias.data ? of.bias.get(row, 0) : 0;
            of.c.set(row, column, of.has_relu ? std::fmax(value, 0.0F) : value);
        }
    }
}

void Product::submit(cudaStream_t stream, size_t alignment) const
{
    a.check_memory("A", alignment);
    b.check_memory("B", alignment);
    c.check_memory("C", alignment);
    if (bias.data)
        bias.check_memory("bias", 1);
    stream_submit(stream, [product = *this] { multiply(product); });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_form,
                            cublasOperation_t b_form, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType_t a_type, int lda, const void *b,
                            cudaDataType_t b_type, int ldb, const void *beta, void *c,
                            cudaDataType_t c_type, int ldc, cublasComputeType_t compute_type,
                            cublasGemmAlgo_t algorithm)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (a_form > CUBLAS_OP_C || b_form > CUBLAS_OP_C || !alpha || !beta)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (!handle->has_workspace)
        refuse_during_capture("an allocation of cuBLAS's workspace");
    Product product = {{a, a_type, a_form != CUBLAS_OP_N, m, k, lda},
                       {b, b_type, b_form != CUBLAS_OP_N, k, n, ldb},
                       {c, c_type, false, m, n, ldc},
                       *(const float *)alpha,
                       *(const float *)beta,
                       compute_type,
                       {},
                       false};
    cublasStatus_t status =
        algorithm == CUBLAS_GEMM_DEFAULT ? product.check() : CUBLAS_STATUS_NOT_SUPPORTED;
    if (status == CUBLAS_STATUS_SUCCESS)
        product.submit(handle->stream, 1);
    return status;
}
