#include "kernels/optimizations.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *const OPTIMIZATION_NAMES[OPTIMIZATIONS] = {"16_bit_activations",    "gemm_epilogues",
                                                       "tensor_core_attention", "fused_embeddings",
                                                       "fused_optimizer",       "graphs"};

enum { ROWS = 24, WIDTH = 64, VALUES = WIDTH * WIDTH, MATRICES = 8, RESULTS = 13 };

/* The device's memory during a check. Every run starts from the same content. */
typedef struct Workspace {
    float results[RESULTS][VALUES];   /* zeros */
    float matrices[MATRICES][VALUES]; /* random */
    uint16_t rounded[MATRICES][VALUES];
    uint32_t counting[ROWS + 1]; /* 0, 1, 2 and so on */
    float ones[ROWS];
    SequenceSpan spans[2];
    WeightTensor tensors[2];
    StepDescriptor step;
} Workspace;

/* Runs some operations, in the way that device->uses says, and leaves their results. */
typedef void Check(Device *device, Workspace *on_device);

static bool has_16_bits(const Device *device)
{
    return device->uses[OPTIMIZATION_16_BIT_ACTIVATIONS];
}

/* A random activation, in the type that activations now have. */
static float *activation(Device *device, Workspace *on, size_t number)
{
    if (!has_16_bits(device))
        return on->matrices[number];
    float *rounded = (float *)on->rounded[number];
    device->gather_forward(device, &(Gather){ROWS, WIDTH, on->counting, .scale = 1,
                                             .table = on->matrices[number], .y = rounded,
                                             .is_y_16_bit = true});
    return rounded;
}

static void keep_result(Device *device, Workspace *on, size_t result, const float *values)
{
    device->gather_forward(device, &(Gather){ROWS, WIDTH, on->counting, .scale = 1, .table = values,
                                             .y = on->results[result],
                                             .is_table_16_bit = has_16_bits(device)});
}

/* The matrices of `tensors` are its weight and its bias. */
static Linear run_layer(Device *device, Workspace *on, Activation function)
{
    bool is_16_bit = has_16_bits(device);
    if (is_16_bit)
        device->round_weights(device, &(WeightList){on->tensors, 2, 2});
    Linear linear = {ROWS,
                     WIDTH,
                     WIDTH,
                     function,
                     activation(device, on, 2),
                     on->matrices[0],
                     on->matrices[1],
                     activation(device, on, 3),
                     activation(device, on, 4),
                     .is_x_16_bit = is_16_bit,
                     .is_y_16_bit = is_16_bit,
                     .rounded_weight = is_16_bit ? on->rounded[0] : NULL,
                     .rounded_bias = is_16_bit ? on->rounded[1] : NULL};
    device->linear_forward(device, &linear);
    keep_result(device, on, 0, linear.y);
    return linear;
}

static void check_16_bit_activations(Device *device, Workspace *on)
{
    bool is_16_bit = has_16_bits(device);
    Linear linear = run_layer(device, on, ACTIVATION_GELU);
    float *logits = activation(device, on, 5), *gradients = activation(device, on, 6);
    Norm norm = {ROWS,
                 WIDTH,
                 linear.y,
                 linear.x,
                 .gain = on->matrices[0],
                 .bias = on->matrices[1],
                 .epsilon = 1e-5F,
                 .y = logits,
                 .normed = linear.y,
                 .inverses = on->matrices[7],
                 .is_16_bit = is_16_bit};
    device->norm_forward(device, &norm);
    device->softmax_loss(device,
                         &(Softmax){ROWS, WIDTH, .logits = logits, .labels = on->counting,
                                    .scale = 1, .gradients = logits, .is_16_bit = is_16_bit});
    device->norm_backward(device, &norm,
                          &(NormGradients){logits, gradients, .gain = on->results[1]});
    device->linear_backward(
        device, &linear,
        &(LinearGradients){gradients, logits, .weight = on->results[2], .bias = on->results[3]});
    keep_result(device, on, 4, logits);
}

static void check_gemm_epilogues(Device *device, Workspace *on)
{
    run_layer(device, on, ACTIVATION_RELU);
    device->linear_forward(device,
                           &(Linear){ROWS, WIDTH, WIDTH, ACTIVATION_NONE, on->matrices[2],
                                     on->matrices[0], on->matrices[1], .y = on->results[1]});
}

/* Each size of head has kernels of its own. One is tried with a window, one with a causal mask and
 * one with a bias. */
static void check_attention(Device *device, Workspace *on)
{
    float *matrices[MATRICES];
    for (size_t i = 0; i < MATRICES; i++)
        matrices[i] = activation(device, on, i);
    for (size_t heads = 1, result = 0; heads <= 4; heads *= 2) {
        Attention attention = {.sequences = 2,
                               .heads = heads,
                               .head_size = WIDTH / heads,
                               .queries = ROWS,
                               .most_queries = ROWS,
                               .most_keys = ROWS,
                               .spans = on->spans,
                               .q = matrices[0],
                               .k = matrices[1],
                               .v = matrices[2],
                               .is_causal = heads == 2,
                               .scale = 0.5F,
                               .dropout = {0, 1U << 30, 1, on->counting, &on->step},
                               .y = matrices[4],
                               .log_sums = on->matrices[0],
                               .keys = ROWS,
                               .is_16_bit = true,
                               .window = heads == 1 ? 5 : 0,
                               .bias = heads == 4 ? on->matrices[1] : NULL};
        device->attention_forward(device, &attention);
        device->attention_backward(
            device, &attention,
            &(AttentionGradients){matrices[3], matrices[5], matrices[6], .v = matrices[7],
                                  .bias = attention.bias ? on->results[RESULTS - 1] : NULL});
        for (size_t i = 4; i < MATRICES; i++)
            keep_result(device, on, result++, matrices[i]);
    }
}

static Update adagrad(const Workspace *on)
{
    return (Update){.rule = RULE_ADAGRAD, .rates = on->step.rates, .rate_factor = 1};
}

/* Each row has one id, whose vector is a quarter of a row of the table. */
static void check_fused_embeddings(Device *device, Workspace *on)
{
    const uint32_t *counting = on->counting;
    Update update = adagrad(on);
    Rows rows = {on->results[0], WIDTH, WIDTH / 4, WIDTH / 4, ROWS, counting, WIDTH / 4};
    Bags bags = {ROWS,
                 rows.width,
                 ROWS,
                 ROWS,
                 .stride = rows.width,
                 .offsets = counting,
                 .indices = counting,
                 .values = on->ones,
                 .vectors = on->matrices[2],
                 .y = on->results[1],
                 .use_offsets = counting,
                 .uses = counting,
                 .use_rows = counting};
    device->rows_scatter(device, &rows, on->matrices[0]);
    if (device->uses[OPTIMIZATION_FUSED_EMBEDDINGS]) {
        bags.vectors = rows.table + rows.offset;
        bags.numbers = counting;
        bags.row_floats = rows.row_floats;
        device->bags_forward(device, &bags);
        device->bags_update(device, &bags, on->matrices[1], &update, &rows);
        return;
    }
    device->rows_gather(device, &rows, on->matrices[2]);
    device->bags_forward(device, &bags);
    device->bags_backward(device, &bags, on->matrices[1], on->matrices[3]);
    device->rows_update(device, &update, &rows, on->matrices[3]);
}

static void check_fused_optimizer(Device *device, Workspace *on)
{
    Update update = adagrad(on);
    bool is_fused = device->uses[OPTIMIZATION_FUSED_OPTIMIZER];
    if (is_fused)
        device->update_all(device, &update, &(WeightList){on->tensors, 2, 2});
    for (size_t i = 0; i < 2; i++) {
        if (!is_fused)
            device->update(device, &update, VALUES - i, on->matrices[i], on->results[i],
                           on->matrices[2 + i]);
        device->copy_columns(
            device, &(Columns){1, VALUES, .from = on->matrices[i], .to = on->results[2 + i]});
    }
}

/* The second recording replays the first one's graph, on what that has computed. */
static void check_graphs(Device *device, Workspace *on)
{
    check_gemm_epilogues(device, on);
    for (size_t run = 0; run < 2; run++) {
        device->begin_recording(device);
        check_gemm_epilogues(device, on);
        device->copy_columns(device, &(Columns){1, VALUES, .from = on->results[1],
                                                .to = on->matrices[2], .accumulate = true});
        device->end_recording(device);
    }
}

static Check *const CHECKS[OPTIMIZATIONS] = {check_16_bit_activations, check_gemm_epilogues,
                                             check_attention,          check_fused_embeddings,
                                             check_fused_optimizer,    check_graphs};

static void fill(Workspace *host, Workspace *on_device)
{
    for (size_t i = 0; i < (size_t)MATRICES * VALUES; i++)
        host->matrices[i / VALUES][i % VALUES] = random_unit(random_at(0, i)) - 0.5F;
    for (uint32_t i = 0; i < ROWS; i++) {
        host->counting[i + 1] = i + 1;
        host->ones[i] = 1;
    }
    host->spans[0] = (SequenceSpan){0, ROWS - 5, 0, ROWS - 5, 0};
    host->spans[1] = (SequenceSpan){ROWS - 5, 3, ROWS - 5, 4, 0};
    for (size_t i = 0; i < 2; i++)
        host->tensors[i] = (WeightTensor){on_device->matrices[i],
                                          on_device->results[i],
                                          on_device->matrices[2 + i],
                                          on_device->rounded[i],
                                          VALUES - i,
                                          i,
                                          .rate_factor = 1};
    host->step.rates[0].rate = 1;
}

/* Rounding to bf16 gives errors of up to 1%, by relative norm. A wrong kernel's are far larger. */
static bool results_agree(const float *plain, const float *optimized)
{
    for (size_t start = 0; start < (size_t)RESULTS * VALUES; start += VALUES) {
        double squares = 0, errors = 0;
        for (size_t i = start; i < start + VALUES; i++) {
            squares += (double)plain[i] * plain[i];
            errors += pow((double)plain[i] - optimized[i], 2);
        }
        if (!(sqrt(errors) <= 0.03 * sqrt(squares)))
            return false;
    }
    return true;
}

/* The plugin itself turns an optimization off if CUDA refuses it. */
static bool passes_check(Device *device, Optimization optimization, const Workspace *host,
                         Workspace *on_device)
{
    float *results[2];
    for (size_t is_used = 0; is_used < 2; is_used++) {
        results[is_used] = memory_allocate(1, sizeof host->results);
        device->uses[optimization] = is_used;
        device->upload(device, on_device, host, sizeof *host);
        CHECKS[optimization](device, on_device);
        device->download(device, results[is_used], on_device, sizeof host->results);
    }
    bool passes = device->uses[optimization] && results_agree(results[0], results[1]);
    free(results[0]);
    free(results[1]);
    return passes;
}

static bool is_allowed(const Device *device, Optimization optimization, CudaKernels kernels,
                       bool uses_graphs)
{
    if (optimization == OPTIMIZATION_GRAPHS)
        return uses_graphs;
    if (optimization == OPTIMIZATION_TENSOR_CORE_ATTENTION && !has_16_bits(device))
        return false;
    return kernels == CUDA_KERNELS_AUTO;
}

/* Each check runs with the optimizations before it that have passed. */
bool optimizations_choose(Device *device, CudaKernels kernels, bool uses_graphs, Error *error)
{
    Workspace *on_device = device->allocate(device, sizeof *on_device, error);
    if (!on_device)
        return false;
    Workspace *host = memory_allocate(1, sizeof *host);
    fill(host, on_device);
    bool offered[OPTIMIZATIONS], is_healthy = true;
    memcpy(offered, device->uses, sizeof offered);
    memset(device->uses, 0, sizeof device->uses);
    for (Optimization each = 0; is_healthy && each < OPTIMIZATIONS; each++) {
        if (!offered[each] || !is_allowed(device, each, kernels, uses_graphs))
            continue;
        device->uses[each] = passes_check(device, each, host, on_device);
        is_healthy = device->is_healthy(device, error);
        if (!is_healthy) {
            error_prefix(error, "the check of %s", OPTIMIZATION_NAMES[each]);
            error_hint(error, each == OPTIMIZATION_GRAPHS ? "Set job.cuda_graphs = false."
                                                          : "Set job.cuda_kernels = plain.");
        } else if (!device->uses[each]) {
            log_warning("the optimization %s failed its check on this GPU, and is not used",
                        OPTIMIZATION_NAMES[each]);
        }
    }
    free(host);
    device->release(device, on_device);
    device->counts.graphs = 0;
    return is_healthy;
}
