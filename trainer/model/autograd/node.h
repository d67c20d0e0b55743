/* What the tape records about each operation, in order to run it backward. */
#pragma once

#include "trainer/model/autograd/tensor.h"

struct Tape;

/* A part of a network, such as a layer, of which only the result may be used outside. Sections
 * share the memory for their gradients; and for their activations too, unless those must be kept.
 * They do not nest, and `run` may be called again in the backward pass. */
typedef struct Section {
    Tensor *(*run)(void *context, size_t index, Tensor *x);
    void *context;
    size_t index;
} Section;

/* Moves rows among processes, and their gradients back. */
typedef struct Exchange Exchange;
struct Exchange {
    void (*move)(const Exchange *exchange, float *from, float *to, size_t width, bool is_backward);
};

/* `y` is the operation's result. The other tensors are its inputs, in an order of its choosing. */
typedef struct TapeNode TapeNode;
struct TapeNode {
    void (*backward)(struct Tape *tape, const TapeNode *node);
    Tensor *y, *x, *weight, *bias, *others[3];
    union {
        Linear linear;
        Bags bags;
        Interaction interaction;
        WeightedSum weighted_sum;
        TokenPooling pooling;
        Gather gather;
        Norm norm;
        Attention attention;
        Rotary rotary;
        Gate gate;
        size_t column;
        const Exchange *exchange;
        Section section;
        void *context; /* of a node that the tape's caller has recorded */
    };
};
