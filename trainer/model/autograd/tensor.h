/* A row-major matrix in device memory, and its gradient. */
#pragma once

#include "kernels/device.h"

typedef enum TensorType {
    TENSOR_FP32,
    TENSOR_BF16,
    TENSOR_FP16,
    TENSOR_INT8,
    TENSOR_INDEX /* uint32_t */
} TensorType;

size_t tensor_type_size(TensorType type);
const char *tensor_type_name(TensorType type);

typedef struct Tensor {
    size_t rows, columns;
    TensorType type;
    union {
        void *memory;      /* of any type */
        float *data;       /* TENSOR_FP32 */
        uint32_t *indices; /* TENSOR_INDEX */
    };
    float *gradient;
    bool is_sparse;    /* it comes from a ReLU, so many of its elements are zero */
    bool is_trained;   /* it depends on a weight that is learned, so it needs a gradient */
    bool has_gradient; /* the backward pass has written one, so the next is added */
    bool is_pending;   /* cleared whenever the backward pass writes the gradient */
} Tensor;

size_t tensor_bytes(const Tensor *tensor);

/* These three accept NULL, which stands for an optional input that is absent. */
static inline bool tensor_is_trained(const Tensor *tensor)
{
    return tensor && tensor->is_trained;
}

static inline bool tensor_has_gradient(const Tensor *tensor)
{
    return tensor && tensor->has_gradient;
}

static inline float *tensor_data(const Tensor *tensor)
{
    return tensor ? tensor->data : NULL;
}
