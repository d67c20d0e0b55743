/* A linear layer's forward GEMM with its bias and ReLU, through cuBLASLt. The algorithm is chosen
 * from the shape alone, and never from the addresses, so that a resumed job gives the same bits. */
#include "kernels/cuda/gemm.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

enum { ALIGNMENT = 16, MOST_PLANS = 256 };

typedef struct EpilogueCall {
    Gpu *gpu;
    Operand x, weight, y;
    const void *bias;
    bool has_relu;
    cublasLtMatmulAlgo_t algorithm;
} EpilogueCall;

typedef struct EpiloguePlan {
    EpilogueCall call;
    bool is_supported;
} EpiloguePlan;

/* The latest shapes. */
typedef struct EpiloguePlans {
    EpiloguePlan plans[MOST_PLANS];
    size_t count;
} EpiloguePlans;

typedef struct Descriptors {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t weight, x, y;
} Descriptors;

static bool describe_matrix(const Gpu *gpu, Operand operand, cublasLtMatrixLayout_t *layout)
{
    return cublasLtMatrixLayoutCreate(layout, operand_type(gpu, operand), operand.columns,
                                      operand.rows,
                                      (int64_t)operand.stride) == CUBLAS_STATUS_SUCCESS;
}

#define SET_ATTRIBUTE(operation, attribute, value)                                    \
    (cublasLtMatmulDescSetAttribute(operation, attribute, &(value), sizeof(value)) == \
     CUBLAS_STATUS_SUCCESS)

/* Free the descriptors even if this fails. */
static bool describe(const EpilogueCall *call, Descriptors *of)
{
    const Gpu *gpu = call->gpu;
    const cublasOperation_t transposed = CUBLAS_OP_T;
    const cublasLtEpilogue_t epilogue =
        call->has_relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
    *of = (Descriptors){0};
    if (cublasLtMatmulDescCreate(&of->operation, compute_type(gpu), CUDA_R_32F) !=
        CUBLAS_STATUS_SUCCESS)
        return false;
    return SET_ATTRIBUTE(of->operation, CUBLASLT_MATMUL_DESC_TRANSA, transposed) &&
           SET_ATTRIBUTE(of->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue) &&
           SET_ATTRIBUTE(of->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, call->bias) &&
           describe_matrix(gpu, call->weight, &of->weight) &&
           describe_matrix(gpu, call->x, &of->x) && describe_matrix(gpu, call->y, &of->y);
}

static void free_descriptors(const Descriptors *of)
{
    cublasLtMatrixLayout_t layouts[] = {of->weight, of->x, of->y};
    for (size_t i = 0; i < COUNT_OF(layouts) && layouts[i]; i++)
        cublasLtMatrixLayoutDestroy(layouts[i]);
    if (of->operation)
        cublasLtMatmulDescDestroy(of->operation);
}

/* Unless it is told otherwise, cuBLASLt assumes that matrices are aligned to 256 bytes. */
static bool set_preferences(const Gpu *gpu, cublasLtMatmulPreference_t preference)
{
    static const cublasLtMatmulPreferenceAttributes_t ALIGNMENTS[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    const uint64_t workspace = gpu->workspace.size;
    const uint32_t alignment = ALIGNMENT;
    cublasStatus_t status = cublasLtMatmulPreferenceSetAttribute(
        preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace);
    for (size_t i = 0; i < COUNT_OF(ALIGNMENTS) && status == CUBLAS_STATUS_SUCCESS; i++)
        status = cublasLtMatmulPreferenceSetAttribute(preference, ALIGNMENTS[i], &alignment,
                                                      sizeof alignment);
    return status == CUBLAS_STATUS_SUCCESS;
}

static bool choose_algorithm(EpilogueCall *call)
{
    cublasLtMatmulPreference_t preference;
    if (cublasLtMatmulPreferenceCreate(&preference) != CUBLAS_STATUS_SUCCESS)
        return false;
    Descriptors of;
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    if (describe(call, &of) && set_preferences(call->gpu, preference) &&
        cublasLtMatmulAlgoGetHeuristic(call->gpu->blas_lt, of.operation, of.weight, of.x, of.y,
                                       of.y, preference, 1, &best, &found) != CUBLAS_STATUS_SUCCESS)
        found = 0;
    free_descriptors(&of);
    cublasLtMatmulPreferenceDestroy(preference);
    call->algorithm = best.algo;
    return found;
}

static bool has_same_shape(Operand one, Operand other)
{
    return one.rows == other.rows && one.columns == other.columns && one.stride == other.stride &&
           one.is_16_bit == other.is_16_bit;
}

static const EpiloguePlan *find_plan(EpiloguePlans *known, const EpilogueCall *call)
{
    for (size_t i = 0; i < MINIMUM(known->count, MOST_PLANS); i++) {
        const EpilogueCall *planned = &known->plans[i].call;
        if (has_same_shape(planned->x, call->x) && has_same_shape(planned->weight, call->weight) &&
            has_same_shape(planned->y, call->y) && planned->has_relu == call->has_relu)
            return &known->plans[i];
    }
    EpiloguePlan *plan = &known->plans[known->count++ % MOST_PLANS];
    plan->call = *call;
    plan->is_supported = choose_algorithm(&plan->call);
    return plan;
}

static void launch_matmul(const void *arguments, cudaStream_t stream)
{
    const EpilogueCall *call = arguments;
    Gpu *gpu = call->gpu;
    const float one = 1, zero = 0;
    Descriptors of;
    cublasStatus_t status = CUBLAS_STATUS_ALLOC_FAILED;
    if (describe(call, &of))
        status = cublasLtMatmul(gpu->blas_lt, of.operation, &one, call->weight.data, of.weight,
                                call->x.data, of.x, &zero, call->y.data, of.y, (void *)call->y.data,
                                of.y, &call->algorithm, gpu->workspace.memory, gpu->workspace.size,
                                stream);
    free_descriptors(&of);
    if (status == CUBLAS_STATUS_SUCCESS || gpu->launcher.failure.kind)
        return;
    error_set(&gpu->launcher.failure, "cuBLASLt cannot multiply %zu by %zu by %zu: %s",
              call->x.rows, call->x.columns, call->y.columns, cublasGetStatusString(status));
    error_hint(&gpu->launcher.failure, "Set job.cuda_kernels = plain.");
}

static bool is_aligned(Operand operand)
{
    return (uintptr_t)operand.data % ALIGNMENT == 0 && operand_row_bytes(operand) % ALIGNMENT == 0;
}

bool multiply_with_epilogue(Gpu *gpu, Operand x, Operand weight, Operand y, const void *bias,
                            bool has_relu)
{
    if (!x.rows || !x.columns || !y.columns || gpu->launcher.failure.kind)
        return false;
    if (!is_aligned(x) || !is_aligned(weight) || !is_aligned(y) || (uintptr_t)bias % ALIGNMENT)
        return false;
    if (!gpu->epilogue_plans && !(gpu->epilogue_plans = calloc(1, sizeof(EpiloguePlans))))
        return error_set(&gpu->launcher.failure, "out of memory");
    EpilogueCall call = {gpu, x, weight, y, bias, .has_relu = has_relu};
    const EpiloguePlan *plan = find_plan(gpu->epilogue_plans, &call);
    if (!plan->is_supported)
        return false;
    call.algorithm = plan->call.algorithm;
    LAUNCHER_SUBMIT(&gpu->launcher, "gemm_with_epilogue", launch_matmul, call);
    return true;
}
