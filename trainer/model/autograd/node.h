/* What the files of the tape share. */
#pragma once

#include "trainer/model/autograd/tape.h"

/* An operation that has been run. What `x` and the rest stand for is up to it. */
struct TapeNode {
    void (*backward)(Tape *tape, const TapeNode *node);
    Tensor *y, *x, *weight, *bias, *others[2];
    union {
        Linear linear;
        Bags bags;
        Interaction interaction;
        Gather gather;
        Norm norm;
        Attention attention;
        size_t column;
        const Exchange *exchange;
        Section section;
    };
};

static inline bool is_working(const Tape *tape)
{
    return !tape->error.kind;
}

static inline bool is_trained(const Tensor *tensor)
{
    return tensor && tensor->is_trained;
}

static inline bool has_gradient(const Tensor *tensor)
{
    return tensor && tensor->has_gradient;
}

static inline float *data_of(const Tensor *tensor)
{
    return tensor ? tensor->data : NULL;
}

/* Memory that lasts as long as a tensor made now would; and until the backward pass leaves the
 * section. */
float *tape_take(Tape *tape, size_t floats);
float *tape_borrow(Tape *tape, size_t floats);

/* Unless its result needs no gradient. */
void tape_record(Tape *tape, TapeNode node);

/* Where to write a tensor's gradient, or NULL if it needs none. */
float *tape_gradient(Tape *tape, Tensor *tensor);
