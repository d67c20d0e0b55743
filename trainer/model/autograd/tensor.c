#include "trainer/model/autograd/tensor.h"

#include "pipeline/base/memory.h"

static const struct {
    const char *name;
    size_t size;
} TYPES[] = {[TENSOR_FP32] = {"fp32", 4},
             [TENSOR_BF16] = {"bf16", 2},
             [TENSOR_FP16] = {"fp16", 2},
             [TENSOR_INT8] = {"int8", 1},
             [TENSOR_INDEX] = {"index", 4}};

size_t tensor_type_size(TensorType type)
{
    return TYPES[type].size;
}

const char *tensor_type_name(TensorType type)
{
    return TYPES[type].name;
}

size_t tensor_bytes(const Tensor *tensor)
{
    return tensor->rows * tensor->columns * tensor_type_size(tensor->type);
}

size_t tensor_floats(const Tensor *tensor)
{
    return divide_up(tensor_bytes(tensor), sizeof(float));
}
