/* The activation functions, with their derivatives. */
#pragma once

#include "kernels/cuda/numbers.cuh"

struct Activated {
    float value, derivative;
};

/* NaN is passed on, so that it reaches the loss. A ReLU needs no derivative. */
static __device__ __forceinline__ Activated activate(Activation activation, float y)
{
    if (activation == ACTIVATION_GELU) {
        float below = 0.5F + 0.5F * erff(y * 0.70710678F);
        return {y * below, below + y * 0.39894228F * expf(-0.5F * y * y)};
    }
    if (activation == ACTIVATION_TANH) {
        float value = tanhf(y);
        return {value, 1 - value * value};
    }
    return {activation == ACTIVATION_RELU && y < 0 ? 0 : y, 0};
}
