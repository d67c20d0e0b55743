/* cublasLtMatmul with the bias and ReLU epilogues. Like the real one, its heuristic has no
 * algorithm for some shapes, and assumes 256-byte alignment unless it is told otherwise. */
#include "tests/emulator/blas.h"

#include <cublasLt.h>

#include <algorithm>
#include <cstring>

struct cublasLtContext {
};

/* The API's descriptors are opaque, so the emulator casts them to its own. */
struct Layout {
    cudaDataType_t type;
    int rows, columns, leading;
};

struct Operation {
    cublasComputeType_t compute_type;
    int32_t a_form;
    uint32_t epilogue;
    const void *bias;
};

struct Preference {
    uint64_t workspace;
    uint32_t alignments[4];
};

/* The heuristic finds nothing for results with a multiple of this many rows. */
enum { UNSUPPORTED_ROWS = 48 };

template <typename Handle, typename Own> static cublasStatus_t create(Handle *handle, Own value)
{
    *handle = (Handle)(void *)new Own(value);
    return CUBLAS_STATUS_SUCCESS;
}

template <typename Own> static cublasStatus_t destroy(void *handle)
{
    delete (Own *)handle;
    return CUBLAS_STATUS_SUCCESS;
}

template <typename Value> static cublasStatus_t set(Value &to, const void *from, size_t size)
{
    if (size != sizeof to)
        return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(&to, from, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    return create(handle, cublasLtContext{});
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    return destroy<cublasLtContext>(handle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType_t type,
                                          uint64_t rows, uint64_t columns, int64_t leading)
{
    return create(layout, Layout{type, (int)rows, (int)columns, (int)leading});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout)
{
    return destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t compute_type, cudaDataType_t scale_type)
{
    if (scale_type != CUDA_R_32F)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    return create(operation, Operation{compute_type, CUBLAS_OP_N, 0, nullptr});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation)
{
    return destroy<Operation>(operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t size)
{
    Operation *own = (Operation *)(void *)operation;
    switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return set(own->a_form, value, size);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return set(own->epilogue, value, size);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set(own->bias, value, size);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
    }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference)
{
    return create(preference, Preference{0, {256, 256, 256, 256}});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference)
{
    return destroy<Preference>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t size)
{
    Preference *own = (Preference *)(void *)preference;
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return set(own->workspace, value, size);
    unsigned matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    return matrix < 4 ? set(own->alignments[matrix], value, size) : CUBLAS_STATUS_NOT_SUPPORTED;
}

static Operand operand_of(const void *data, cublasLtMatrixLayout_t layout, bool transposed)
{
    const Layout *own = (const Layout *)(void *)layout;
    return {data,
            own->type,
            transposed,
            transposed ? own->columns : own->rows,
            transposed ? own->rows : own->columns,
            own->leading};
}

/* The bias has a value for each row of the result, and the result's type. */
static Product product_of(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                          cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t d)
{
    const Operation *own = (const Operation *)(void *)operation;
    Operand result = operand_of(nullptr, d, false);
    const void *bias = own->epilogue & CUBLASLT_EPILOGUE_BIAS ? own->bias : nullptr;
    return {operand_of(nullptr, a, own->a_form != CUBLAS_OP_N),
            operand_of(nullptr, b, false),
            result,
            1,
            0,
            own->compute_type,
            {bias, result.type, false, result.rows, 1, result.rows},
            own->epilogue == CUBLASLT_EPILOGUE_RELU_BIAS};
}

/* An algorithm's first two words are the alignment and the workspace that it needs. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int *found)
{
    const Preference *own = (const Preference *)(void *)preference;
    Product product = product_of(operation, a, b, d);
    *found = 0;
    if (cublasStatus_t status = wanted > 0 ? product.check() : CUBLAS_STATUS_INVALID_VALUE)
        return status;
    if (product.c.rows % UNSUPPORTED_ROWS == 0)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    results[(*found)++].algo = {
        {*std::max_element(own->alignments, own->alignments + 4), own->workspace}};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_size, cudaStream_t stream)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (c != d || c_layout != d_layout || !algorithm || !algorithm->data[0] ||
        workspace_size < algorithm->data[1] || !memory_holds(workspace, workspace_size))
        return CUBLAS_STATUS_INVALID_VALUE;
    Product product = product_of(operation, a_layout, b_layout, d_layout);
    product.a.data = a;
    product.b.data = b;
    product.c.data = d;
    product.alpha = *(const float *)alpha;
    product.beta = *(const float *)beta;
    cublasStatus_t status = product.check();
    if (status == CUBLAS_STATUS_SUCCESS)
        product.submit(stream, algorithm->data[0]);
    return status;
}
