/* A device is a table of operations and the memory they work on. It knows no model and no file.
 *
 * Every pointer in an operation's arguments is device memory, and matrices are row-major with no
 * gaps. Operations take effect in the order called, from one thread. The same arguments give the
 * same bits. On the CPU a forward operation's result for a row does not depend on the other rows,
 * so an example scores the same in any batch. Any count may be zero.
 *
 * Matrices are fp32, except where a member named is_16_bit or the like says that some are in the
 * device's precision, bf16 or fp16. A matrix's gradient has the matrix's type. Only a device with
 * OPTIMIZATION_16_BIT_ACTIVATIONS takes 16-bit matrices. */
#pragma once

#include "kernels/step.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/thread_pool.h"
#include "pipeline/config/choices.h"

#define NO_ROW UINT32_MAX

typedef enum Activation {
    ACTIVATION_NONE,
    ACTIVATION_RELU,
    ACTIVATION_GELU,
    ACTIVATION_TANH
} Activation;

/* y = activation(x weight' + bias); or, with `accumulates`, y = activation(y + x weight'). */
typedef struct Linear {
    size_t rows, inputs, outputs;
    Activation activation;
    const float *x;      /* [rows][inputs] */
    const float *weight; /* [outputs][inputs] */
    const float *bias;   /* [outputs], or NULL */
    float *y;            /* [rows][outputs] */
    float *derivatives;  /* like y, or NULL: those of GELU and tanh, for the backward pass */
    bool is_x_sparse;    /* many elements of x are expected to be zero */

    bool is_x_16_bit, is_y_16_bit;             /* the derivatives have y's type */
    const void *rounded_weight, *rounded_bias; /* copies in 16 bits, or NULL */
    bool accumulates;                          /* there is then no bias */
    bool sums_in_blocks; /* the CPU's forward pass is then about a tenth slower, and rounds less */
} Linear;

/* Each gradient that is not NULL is overwritten, or added to if its flag says so. */
typedef struct LinearGradients {
    float *y; /* the input; the operation turns it into that before the activation */
    float *x, *weight, *bias;
    bool adds_x, adds_weights;
} LinearGradients;

/* Where a field's pooled vector goes in the output. A width of 0 leaves the field out. */
typedef struct BagSlot {
    uint32_t column, width;
} BagSlot;

/* y[row][slot.column + j] = the sum, in order, of value * vectors[index][j] over the row's ids.
 * Fields may share columns. Columns that no id reaches are zero. */
typedef struct Bags {
    size_t rows, columns, ids, distinct, field_count;
    size_t stride;           /* of `vectors`; no slot is wider */
    const uint32_t *offsets; /* [rows + 1] */
    const uint32_t *indices; /* [ids], each below `distinct` */
    const uint16_t *fields;  /* [ids] */
    const float *values;     /* [ids] */
    const BagSlot *slots;    /* [field_count]; NULL puts every field in all `columns` == `stride` */
    const float *vectors;    /* [distinct][stride] */
    float *y;                /* [rows][columns] */

    /* The same ids, grouped by index and in order within a group. Set if Device.groups_ids. */
    const uint32_t *use_offsets; /* [distinct + 1] */
    const uint32_t *uses;        /* a position in indices, fields and values */
    const uint32_t *use_rows;    /* [ids]: the row of that position */

    /* If set, the vectors are read from a table: vector i starts at vectors + numbers[i] *
     * row_floats, or is zeros for NO_ROW. It needs OPTIMIZATION_FUSED_EMBEDDINGS. */
    const uint32_t *numbers;
    size_t row_floats;
} Bags;

/* to[row][j] = from[row][j], or += if `accumulate`, for j below `columns`. */
typedef struct Columns {
    size_t rows, columns, from_stride, to_stride;
    const float *from;
    float *to;
    bool accumulate, is_16_bit;
} Columns;

/* Each row of x is `fields` vectors, of `width` floats. Only `pairs` has several fields.
 *
 *   product  y = x * other, element by element
 *   square   y = half the sum of the row's squares
 *   pairs    y = the dot product of vector i with vector j, for each i and then each j below i */
typedef enum InteractionKind {
    INTERACTION_PRODUCT,
    INTERACTION_SQUARE,
    INTERACTION_PAIRS
} InteractionKind;
typedef struct Interaction {
    InteractionKind kind;
    size_t rows, fields, width;
    const float *x, *other;
    float *y;
} Interaction;

/* y[row] = the sum, in order, of weight[i] * x[i] over the row's items; zeros if it has none. An
 * item's weight is the softmax of the scores within its row, times its value. */
typedef struct WeightedSum {
    size_t rows, items, width;
    const uint32_t *offsets; /* [rows + 1], from 0 to `items`; NULL if all rows have equally many */
    const float *x;          /* [items][width] */
    const float *scores;     /* [items] */
    const float *values;     /* [items], or NULL for ones */
    float *y;                /* [rows][width] */
} WeightedSum;

/* As LinearGradients. The scores' gradient is always overwritten. */
typedef struct WeightedSumGradients {
    const float *y;
    float *x, *scores;
    bool adds_x;
} WeightedSumGradients;

/* y = (x - mean) / sqrt(variance + 1e-6), held within +-STANDARD_LIMIT, and 0 where x is NaN.
 * With `learn`, each column's moments first take in its values that are not NaN. */
enum { STANDARD_LIMIT = 10 };
typedef struct Standardize {
    size_t rows, columns;
    bool learn;
    const float *x;
    double *moments; /* [3][columns]: count, mean, sum of squared deviations. No count gives y 0 */
    float *y;
} Standardize;

/* Running totals over scored examples, each counted by its weight. */
enum { METRIC_BINS = 8192, METRIC_LOGIT_LIMIT = 16, METRIC_UNIT = 1 << 16 };
typedef struct MetricAccumulator {
    double weight, loss;
    union {
        double correct;        /* (logit > 0) == (label > 0.5) */
        double absolute_error; /* for a Regression, which has no bins */
    };
    double predicted, actual;
    /* Negatives and positives in equal bins of the logit within +-METRIC_LOGIT_LIMIT. An example
     * adds weight * label * METRIC_UNIT, rounded, to one and the same for 1 - label to the other.
     */
    uint64_t bins[2][METRIC_BINS];
} MetricAccumulator;

/* The dynamic loss scale, which keeps fp16 gradients in range. It is in device memory, so the host
 * does not wait to learn of an overflow. Pointers to it are NULL unless the device has `unscale`.
 */
enum { LOSS_SCALE_FIRST = 1 << 12, LOSS_SCALE_MAX = 1 << 24, LOSS_SCALE_PATIENCE = 2000 };
typedef struct LossScale {
    float scale;
    uint32_t overflowed, good_steps, skipped_steps;
} LossScale;

/* Cross-entropy of sigmoid(logit). An example with a NaN label is not counted and has no gradient.
 * A logit that is not finite makes the accumulated loss NaN. A label of 2 corrects an example that
 * was trained earlier as a negative: its gradient is the positive's minus the negative's, and of
 * the metrics it adds only to `actual`. */
typedef struct Logistic {
    size_t rows;
    const float *logits, *labels, *weights;
    float scale;
    const StepDescriptor *step;     /* if set, its example_factor multiplies `scale` */
    const LossScale *loss_scale;    /* if set, it multiplies `scale` too */
    float *gradients;               /* = scale * weight * (sigmoid(logit) - label); may be NULL */
    MetricAccumulator *accumulator; /* may be NULL */

    /* The sampling rate of the negatives, whose weights were raised to make up for it; or 0 if they
     * were not sampled. The gradient is then that of the unweighted sample, whose logit is higher
     * by -log(negative_rate). It has the same optimum as the weighted gradient, and less noise. */
    float negative_rate;

    bool is_mean_by_weight; /* the step's weight_factor applies, and not its example_factor */
} Logistic;

/* Squared error. The prediction is mean + deviation * output, and the accumulator gets its errors,
 * in the targets' own unit. The gradient is that of half the squared error in deviations, which is
 * held within +-REGRESSION_ERROR_LIMIT so that one wild target cannot undo the training. An example
 * with a NaN target is not counted and has no gradient. The other members are as in Logistic. */
enum { REGRESSION_ERROR_LIMIT = 100 };
typedef struct Regression {
    size_t rows;
    const float *outputs, *targets, *weights;
    float mean, deviation;
    float scale;
    const StepDescriptor *step;
    const LossScale *loss_scale;
    float *gradients;
    MetricAccumulator *accumulator;
    bool is_mean_by_weight;
} Regression;

#include "kernels/sentences.h"
#include "kernels/sequences.h"
#include "kernels/updates.h"

/* Faster ways for a GPU to do what its plain kernels do. See optimizations.h. */
typedef enum Optimization {
    OPTIMIZATION_16_BIT_ACTIVATIONS,
    OPTIMIZATION_GEMM_EPILOGUES,
    OPTIMIZATION_TENSOR_CORE_ATTENTION,
    OPTIMIZATION_FUSED_EMBEDDINGS,
    OPTIMIZATION_FUSED_OPTIMIZER,
    OPTIMIZATION_GRAPHS,
    OPTIMIZATIONS
} Optimization;

typedef struct KernelTime {
    const char *name;
    uint64_t launches;
    double seconds;
} KernelTime;

/* What a GPU's plugin has done so far. */
enum { MOST_TIMED_KERNELS = 64 };
typedef struct GpuCounts {
    uint64_t launches; /* a graph is one launch, and a copy is none */
    uint64_t waits;    /* of the host, after which the compute stream was empty */
    uint64_t graphs;   /* captured */
    KernelTime kernels[MOST_TIMED_KERNELS]; /* up to the first with no name */
} GpuCounts;

typedef struct Device Device;
struct Device {
    char description[128]; /* "cpu (avx512, 2 threads)" */
    bool is_host;          /* its memory is ordinary memory, and operations finish in the call */
    bool groups_ids;       /* bags_backward needs Bags.uses */
    int number;            /* the GPU's index on its machine */
    void *stream;          /* the cudaStream_t that a GPU's operations run on */
    Precision precision;

    /* A plugin sets those that it offers. The caller may turn any of them off and on again. */
    bool uses[OPTIMIZATIONS];
    bool times_kernels; /* the caller sets this to have each launch waited for and timed */
    GpuCounts counts;

    void (*close)(Device *device);

    /* Operations return nothing. After one fails the rest do nothing, and this reports the failure.
     * It does not wait for queued operations; `download` does. */
    bool (*is_healthy)(Device *device, Error *error);

    /* How many more bytes could be allocated. */
    size_t (*memory_available)(Device *device);

    /* Zeroed and aligned to a cache line. */
    void *(*allocate)(Device *device, size_t bytes, Error *error);
    void (*release)(Device *device, void *memory); /* `memory` may be NULL */

    /* Pinned host memory, which `stage` can copy asynchronously. Any thread may call. */
    void *(*allocate_pinned)(Device *device, size_t bytes, Error *error);
    void (*release_pinned)(Device *device, void *memory);

    /* The double buffer. Copies a step's inputs into the older of two slots, beside the running
     * step, and returns their device address, which operations may use until the next call. Later
     * operations wait for the copy. On return the *previous* call's host memory is free again, and
     * after a download so is this one's. The host's `stage` returns `pinned` itself. */
    const void *(*stage)(Device *device, const void *pinned, size_t bytes);

    /* Both run after all earlier operations, and have finished with the host's memory on return. */
    void (*upload)(Device *device, void *to, const void *host, size_t bytes);
    void (*download)(Device *device, void *host, const void *from, size_t bytes);

    /* NULL on the host. Starts a copy to pinned memory, after all earlier operations and beside the
     * later ones, which must not write `from` until the copy's ticket has been awaited. */
    uint64_t (*begin_download)(Device *device, void *pinned, const void *from, size_t bytes);
    void (*await_download)(Device *device, uint64_t ticket);

    /* NULL on the host. Between these two, operations are recorded and not launched. Operations
     * with the same arguments as an earlier recording's are then launched as one CUDA graph. A
     * transfer launches what was recorded before it. Nothing else may use `stream`
     * meanwhile. */
    void (*begin_recording)(Device *device);
    void (*end_recording)(Device *device);

    void (*linear_forward)(Device *device, const Linear *linear);
    void (*linear_backward)(Device *device, const Linear *linear, const LinearGradients *gradients);

    /* Backward overwrites all of `vector_gradients`, [distinct][stride], summing in order of id. */
    void (*bags_forward)(Device *device, const Bags *bags);
    void (*bags_backward)(Device *device, const Bags *bags, const float *y_gradients,
                          float *vector_gradients);

    void (*interaction_forward)(Device *device, const Interaction *of);
    void (*interaction_backward)(Device *device, const Interaction *of, const float *y_gradients,
                                 float *x_gradients, bool adds);

    void (*weighted_sum_forward)(Device *device, const WeightedSum *sum);
    void (*weighted_sum_backward)(Device *device, const WeightedSum *sum,
                                  const WeightedSumGradients *gradients);

    void (*copy_columns)(Device *device, const Columns *columns);
    void (*standardize)(Device *device, const Standardize *standardize);
    void (*logistic_loss)(Device *device, const Logistic *logistic);
    void (*regression_loss)(Device *device, const Regression *regression);

    /* Backward adds to the table's gradients. */
    void (*gather_forward)(Device *device, const Gather *gather);
    void (*gather_backward)(Device *device, const Gather *gather, const float *y_gradients,
                            float *table_gradients);

    void (*norm_forward)(Device *device, const Norm *norm);
    void (*norm_backward)(Device *device, const Norm *norm, const NormGradients *gradients);
    void (*attention_forward)(Device *device, const Attention *attention);
    void (*attention_backward)(Device *device, const Attention *attention,
                               const AttentionGradients *gradients);
    void (*rotary)(Device *device, const Rotary *rotary);

    /* Backward overwrites x's gradients. */
    void (*gate_forward)(Device *device, const Gate *gate);
    void (*gate_backward)(Device *device, const Gate *gate, const float *y_gradients,
                          float *x_gradients);

    void (*softmax_loss)(Device *device, const Softmax *softmax);
    void (*top_k)(Device *device, const TopK *top_k);

    void (*pooling_forward)(Device *device, const TokenPooling *pooling);
    void (*pooling_backward)(Device *device, const TokenPooling *pooling, const float *y_gradients,
                             float *x_gradients);
    void (*unit_rows_forward)(Device *device, const UnitRows *unit);
    void (*unit_rows_backward)(Device *device, const UnitRows *unit, const float *y_gradients,
                               float *x_gradients);
    void (*pair_loss)(Device *device, const PairLoss *loss);

    void (*clear)(Device *device, size_t count, float *x);
    void (*sum_squares)(Device *device, size_t count, const float *x, double *sum);

    /* `state` is [rule_states][count]. */
    void (*update)(Device *device, const Update *update, size_t count, float *weights, float *state,
                   const float *gradients);

    /* Gathering fills the first `width` of each `stride` floats, and leaves the rest alone. */
    void (*rows_gather)(Device *device, const Rows *rows, float *compact);
    void (*rows_scatter)(Device *device, const Rows *rows, const float *compact);
    void (*rows_update)(Device *device, const Update *update, const Rows *rows,
                        const float *gradients);

    /* NULL on the host. `rows` are whole rows. */
    void (*rows_load)(Device *device, const Rows *rows, const RowSources *sources);

    /* For OPTIMIZATION_FUSED_EMBEDDINGS: bags_backward and rows_update, with no gradient stored. */
    void (*bags_update)(Device *device, const Bags *bags, const float *y_gradients,
                        const Update *update, const Rows *rows);

    /* For OPTIMIZATION_FUSED_OPTIMIZER: `update` of each tensor, in one launch. */
    void (*update_all)(Device *device, const Update *update, const WeightList *list);

    /* For OPTIMIZATION_16_BIT_ACTIVATIONS: writes each tensor's `rounded`. */
    void (*round_weights)(Device *device, const WeightList *list);

    /* NULL on the host. They convert to and from bf16, whatever the device's precision. */
    void (*narrow_to_bf16)(Device *device, size_t count, const float *from, uint16_t *to);
    void (*widen_from_bf16)(Device *device, size_t count, const uint16_t *from, float *to);

    /* NULL unless the precision is fp16. `unscale` divides gradients by the scale, and notes any
     * that is not finite. `rescale` ends the step: after an overflow it halves the scale, down to
     * 1, and after LOSS_SCALE_PATIENCE good steps it doubles it. */
    void (*unscale)(Device *device, LossScale *scale, size_t count, float *gradients);
    void (*rescale)(Device *device, LossScale *scale);
};

/* The CPU's device memory is ordinary memory. The pool outlives the device. */
Device *cpu_open(Isa isa, ThreadPool *pool);

/* Between these two, the CPU may put off operations and run them together, with the same results.
 * The step has `rows` examples and this many dense weights. Until its end, the caller must use
 * device memory only through operations, as on a GPU. */
void cpu_begin_step(Device *cpu, size_t rows, size_t weights);
void cpu_end_step(Device *cpu);

/* The floating-point operations of the linear layers' GEMMs so far. */
double cpu_operations(const Device *cpu);

/* y = sign(x) log(1 + |x|), for each element. Any thread may call. */
void cpu_signed_log1p(const Device *cpu, size_t count, const float *x, float *y);

/* For the error when a batch's memory is refused. */
#define SMALLER_BATCH_HINT                                                                  \
    "Lower train.batch_size. For a text job, lower train.batch_tokens if it is set, raise " \
    "train.accumulate, or set train.recompute."

/* A plugin exports one function, under this name. It refuses any version but its own. */
#define DEVICE_PLUGIN_ENTRY "pipeline_device_open"
enum { DEVICE_PLUGIN_VERSION = 7 };
typedef Device *DevicePluginOpen(int version, uint32_t number, Precision precision, Error *error);
