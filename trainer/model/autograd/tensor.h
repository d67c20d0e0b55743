/* A row-major matrix in device memory, and its gradient. */
#pragma once

#include "kernels/int8.h"
#include "kernels/used_rows.h"

typedef enum TensorType {
    TENSOR_FP32,
    TENSOR_BF16,
    TENSOR_FP16,
    TENSOR_INT8,
    TENSOR_INDEX /* uint32_t */
} TensorType;

size_t tensor_type_size(TensorType type);
const char *tensor_type_name(TensorType type);

/* Vectors that are pooled straight from a table's rows. If they are pooled only once, their
 * gradient is never stored either: the backward pass leaves what Device.bags_update needs. */
typedef struct TableVectors {
    Rows rows;
    Bags bags;
    const float *pooled_gradients; /* NULL if the gradient is in the tensor, or there is none */
} TableVectors;

typedef struct ColumnRange {
    size_t first, count;
} ColumnRange;

/* The columns in which a matrix's rows may differ, in order. */
typedef struct VaryingColumns {
    const ColumnRange *ranges;
    size_t count;
    size_t columns; /* in all ranges together */
} VaryingColumns;

typedef struct Tensor {
    size_t rows, columns;
    TensorType type;
    union {
        void *memory;      /* of any type */
        float *data;       /* TENSOR_FP32; and a 16-bit type, as device.h passes it */
        uint32_t *indices; /* TENSOR_INDEX */
    };
    float *gradient;           /* of the same type */
    const void *rounded;       /* a parameter's copy in 16 bits, or NULL */
    const Int8Weights *int8;   /* a linear layer's weights in 8 bits, or NULL */
    TableVectors *in_table;    /* if set, only tape_bags can read the tensor */
    const UsedRows *used_rows; /* if set, the gradient of the other rows is zero already */
    bool is_sparse;            /* it comes from a ReLU, so many of its elements are zero */
    bool is_trained;           /* it depends on a weight that is learned, so it needs a gradient */
    bool has_gradient;         /* the backward pass has written one, so the next is added */
    bool is_pending;           /* cleared whenever the backward pass writes the gradient */

    /* If `varying` is set, the other columns are the same in all rows. If `common` is set too, the
     * tensor stores only the varying columns, and only tape_split_linear can read it. `common` is
     * then one whole row, with zeros in the varying columns. */
    const VaryingColumns *varying;
    struct Tensor *common;
} Tensor;

size_t tensor_bytes(const Tensor *tensor);

/* How many floats take as much memory. */
size_t tensor_floats(const Tensor *tensor);

static inline bool tensor_is_16_bit(const Tensor *tensor)
{
    return tensor->type == TENSOR_BF16 || tensor->type == TENSOR_FP16;
}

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
