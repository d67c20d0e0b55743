/* A model states its forward pass once, as calls of these operations. The tape runs each on the
 * device at once and remembers it, and can then run them all backward.
 *
 * Tensors last until the tape is next begun. Their memory is reused, so once the tape has seen its
 * largest batch it allocates nothing. After a failure operations do nothing, and `error` says
 * why. An operation fails if it does not take the element type of one of its inputs.
 *
 * tape_gather's results have the tape's activation type, which on a GPU may be bf16 or fp16. The
 * operations for texts keep the type of their input. Parameters and their gradients are fp32. */
#pragma once

#include "trainer/model/autograd/arena.h"
#include "trainer/model/autograd/node.h"

typedef struct Tape {
    Device *device;
    TensorType activation_type;
    const StepDescriptor
        *step; /* in device memory. Dropout needs it; without it losses are summed */
    bool is_learning, is_in_section;
    bool recomputes;     /* sections are run again in the backward pass, to save their activations'
                            memory */
    bool sums_in_blocks; /* as in Linear */
    Error error;
    TapeNode *nodes;
    size_t node_count;
    Tensor *tensors;
    size_t tensor_count;
    Arena kept, scratch;

    /* If set, it is called after each operation of the backward pass, until one fails. */
    void (*backward_hook)(void *context);
    void *hook_context;
} Tape;

void tape_init(Tape *tape, Device *device);
void tape_free(Tape *tape);
void tape_begin(Tape *tape, bool is_learning);

/* An fp32 tensor. With `data` NULL it gets uninitialised memory of its own. */
Tensor *tape_tensor(Tape *tape, size_t rows, size_t columns, const float *data, bool is_trained);

/* The same, in fp32 or in the activation type. */
Tensor *tape_activation(Tape *tape, TensorType type, size_t rows, size_t columns, const float *data,
                        bool is_trained);

/* The vectors in these rows. `vectors` lasts as long as the tensor. */
Tensor *tape_table_vectors(Tape *tape, TableVectors *vectors, bool is_trained);

/* An uninitialised tensor of any type, with no gradient. */
Tensor *tape_typed_tensor(Tape *tape, TensorType type, size_t rows, size_t columns);

Tensor *tape_section(Tape *tape, Section section, Tensor *x);

/* `weight` is [outputs][inputs], and `bias` may be NULL. */
Tensor *tape_linear(Tape *tape, Tensor *x, Tensor *weight, Tensor *bias, Activation activation);

/* The same with no activation, and with a result in fp32, which the host can read. */
Tensor *tape_logits(Tape *tape, Tensor *x, Tensor *weight, Tensor *bias);

/* activation(onto + x weight'), in the memory of `onto`. That must be the result of a tape_linear
 * without an activation, which no operation has read yet. */
Tensor *tape_linear_onto(Tape *tape, Tensor *onto, Tensor *x, Tensor *weight,
                         Activation activation);

/* Pools `vectors` as `bags` says; the tape sets its vectors, stride and y. */
Tensor *tape_bags(Tape *tape, Bags bags, Tensor *vectors);

/* Adds x in place to the columns of y from `column` on, and returns y. If those columns were zero,
 * this concatenates the two without copying y. No operation may have read those columns yet, and
 * y must not be the output of an activation. */
Tensor *tape_add_into(Tape *tape, Tensor *y, Tensor *x, size_t column);

/* The columns of each part in turn. */
Tensor *tape_concatenate(Tape *tape, Tensor *const *parts, size_t count);

/* A copy of `count` columns, from `column` on. */
Tensor *tape_columns(Tape *tape, Tensor *x, size_t column, size_t count);

/* The tape sets the items, x, scores and y of `sum`. Only their number of elements matters of the
 * shapes of x and of the scores, which no other operation may read. */
Tensor *tape_weighted_sum(Tape *tape, WeightedSum sum, Tensor *x, Tensor *scores);

/* The three kinds of Interaction in device.h. */
Tensor *tape_product(Tape *tape, Tensor *x, Tensor *other);
Tensor *tape_half_squares(Tape *tape, Tensor *x);
Tensor *tape_pairs(Tape *tape, Tensor *x, size_t width);

/* The result has `rows` rows. No other operation may read x. */
Tensor *tape_exchange(Tape *tape, Tensor *x, size_t rows, const Exchange *exchange);

/* The result has no gradient. With `learn`, x is first added to the running `moments`. */
Tensor *tape_standardize(Tape *tape, const Tensor *x, double *moments, bool learn);

/* Accumulates the loss of these logits, each of which has a label. When learning, it also sets
 * their gradient for tape_backward. The tape sets the rows, step, logits and gradients of `loss`.
 */
void tape_logistic_loss(Tape *tape, Tensor *logits, Logistic loss);
void tape_regression_loss(Tape *tape, Tensor *outputs, Regression loss);

/* Selected rows of a table, as in Gather. */
typedef struct RowSelection {
    size_t count;
    const uint32_t *numbers, *order;
} RowSelection;

/* The selected rows, times `scale`. If `onto` is not NULL they are added to it, as in
 * tape_add_into. */
Tensor *tape_gather(Tape *tape, Tensor *onto, Tensor *table, RowSelection selection, float scale);

/* The selected rows, in fp32 whatever the activation type. */
Tensor *tape_select_rows(Tape *tape, Tensor *table, RowSelection selection);

/* layer_norm(residual + dropout(x)), as in Norm. With a residual, x is overwritten. */
Tensor *tape_norm(Tape *tape, Tensor *x, Dropout dropout, Tensor *residual, Tensor *gain,
                  Tensor *bias, float epsilon);

/* No other operation may read the first five. The last three may be NULL. */
typedef struct AttentionInputs {
    Tensor *q, *k, *v, *relative_q, *r;
    Tensor *bias; /* a parameter, which several attentions may share */
} AttentionInputs;

Tensor *tape_attention(Tape *tape, Attention attention, AttentionInputs of);

/* The q, k and v of an attention, as in Rotary. `angles` is a constant. No other operation may read
 * `fused`. */
AttentionInputs tape_rotary(Tape *tape, Tensor *fused, const Tensor *angles,
                            const uint32_t *positions);

/* A gated linear unit, as in Gate. No other operation may read x. */
Tensor *tape_gate(Tape *tape, Tensor *x, Activation activation);

/* Like tape_logistic_loss followed by tape_backward. tape_projected_loss takes the logits to be x
 * weight', and computes them for a block of rows at a time. */
void tape_softmax_loss(Tape *tape, Tensor *logits, Softmax loss);
void tape_projected_loss(Tape *tape, Tensor *x, Tensor *weight, Softmax loss);

/* The tape sets the width, x and y of `pooling`. */
Tensor *tape_pooling(Tape *tape, TokenPooling pooling, Tensor *x);

/* Scales each row to length 1. No other operation may read x. */
Tensor *tape_unit_rows(Tape *tape, Tensor *x);

/* As tape_softmax_loss. The tape sets the pairs, width, x, step and gradients of `loss`. */
void tape_pair_loss(Tape *tape, Tensor *x, PairLoss loss);

/* Runs the recorded operations backward, from the gradients that have been set. */
void tape_backward(Tape *tape);

/* The next five are for scoring rows that have a part in common. They have no backward pass. */

/* Adds the first row to each of the others, in place. */
void tape_add_first_row(Tape *tape, Tensor *x);

/* As tape_linear, for an x that has Tensor.varying. Where that is faster, the other columns are
 * multiplied once, and their product becomes the bias. */
Tensor *tape_split_linear(Tape *tape, Tensor *x, Tensor *weight, Tensor *bias,
                          Activation activation);
bool tape_gains_by_split(const Tape *tape, size_t rows, size_t columns,
                         const VaryingColumns *varying);

/* The first row of x, with zeros in the varying columns. */
Tensor *tape_common_row(Tape *tape, const Tensor *x, const VaryingColumns *varying);

/* x has a matrix's columns from `first_column` to its last. This copies those that vary to their
 * places in y, which has all the matrix's varying columns side by side. */
void tape_copy_varying(Tape *tape, Tensor *y, const Tensor *x, size_t first_column,
                       const VaryingColumns *varying);

/* The rest is for the code of the operations. */

static inline bool tape_is_healthy(const Tape *tape)
{
    return !tape->error.kind;
}

/* The type that an operation expects of its activations, if x is the first of them. */
static inline TensorType tape_type_for(const Tape *tape, const Tensor *x)
{
    return x->type == tape->activation_type ? x->type : TENSOR_FP32;
}

/* Fails the tape unless each of the tensors is NULL or has this type. */
#define TAPE_EXPECT(tape, type, ...)                                   \
    tape_expect(tape, __func__, type, (const Tensor *[]){__VA_ARGS__}, \
                sizeof((const Tensor *[]){__VA_ARGS__}) / sizeof(Tensor *))
void tape_expect(Tape *tape, const char *operation, TensorType type, const Tensor *const *tensors,
                 size_t count);

/* Memory that lasts as long as a tensor made now would. */
float *tape_allocate(Tape *tape, size_t floats);

/* Memory that lasts until the backward pass leaves the current section. */
float *tape_allocate_scratch(Tape *tape, size_t floats);

/* Records the node, unless its result needs no gradient. */
void tape_record(Tape *tape, TapeNode node);

/* Where to write a tensor's gradient, or NULL if it needs none. */
float *tape_gradient(Tape *tape, Tensor *tensor);
