/* What the emulated cuBLAS and cuBLASLt share. Matrices are column-major. */
#pragma once

#include "tests/emulator/emulator.h"

#include <cublas_v2.h>

/* It is `rows` by `columns` after any transposition. */
struct Operand {
    const void *data;
    cudaDataType_t type;
    bool transposed;
    int rows, columns, leading;

    bool is_valid() const;
    size_t element_size() const;
    void check_memory(const char *name, size_t alignment) const;
    float get(size_t row, size_t column) const;
    void set(size_t row, size_t column, float value) const;
};

/* c = alpha a b + beta c, then plus the bias if that has data, and then a ReLU if it has one. */
struct Product {
    Operand a, b, c;
    float alpha, beta;
    cublasComputeType_t compute_type;
    Operand bias;
    bool has_relu;

    /* Of the shapes and types. */
    cublasStatus_t check() const;
    void submit(cudaStream_t stream, size_t alignment) const;
};
