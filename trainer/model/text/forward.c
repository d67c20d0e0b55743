#include "trainer/model/text/forward.h"

#include "trainer/model/text/lora.h"

#include <math.h>

Tensor *forward_tensor(const Forward *forward, const Parameter *parameter)
{
    return pass_parameter(forward->pass, parameter);
}

Tensor *forward_logits(const Forward *forward, Tensor *x)
{
    Layer head = forward->text->head;
    return tape_logits(forward->tape, x, forward_tensor(forward, head.weight),
                       forward_tensor(forward, head.bias));
}

Tensor *forward_mean_logits(const Forward *forward, Tensor *x, Tensor *mean, size_t members)
{
    Tensor *logits = forward_logits(forward, x);
    if (members == 1)
        return logits;
    Dropout share = {.scale = 1 / (float)members};
    return tape_norm(forward->tape, logits, share, mean, NULL, NULL, 0);
}

Tensor *forward_norm(const Forward *forward, Layer norm, Tensor *x, float epsilon)
{
    return tape_norm(forward->tape, x, (Dropout){0}, NULL, forward_tensor(forward, norm.weight),
                     forward_tensor(forward, norm.bias), epsilon);
}

/* Paddle's Transformer scales activations down at inference. The other models scale them up in
 * training. */
static Dropout dropout_at(const Forward *forward, const Parameter *site, float probability,
                          const uint32_t *row_keys)
{
    bool is_original = forward->text->shape.is_original;
    if (!forward_has_dropout(forward) || probability == 0)
        return (Dropout){.scale = is_original ? 1 - probability : 0};
    return (Dropout){.site = (uint32_t)(site - forward->pass->model->parameters),
                     .threshold = (uint32_t)(probability * 0x1p32),
                     .scale = is_original ? 1 : 1 / (1 - probability),
                     .row_keys = row_keys};
}

Tensor *forward_dropout(const Forward *forward, const Parameter *site, Tensor *x, float probability,
                        const uint32_t *row_keys)
{
    Dropout dropout = dropout_at(forward, site, probability, row_keys);
    return dropout.scale == 0 ? x : tape_norm(forward->tape, x, dropout, NULL, NULL, NULL, 0);
}

/* The dropout keys of the rows that a layer reads. NULL for ERNIE-Doc's memory and positions, whose
 * rows are not tokens of the batch. */
static const uint32_t *input_keys(const Forward *forward, ParameterId id, const Tensor *x)
{
    const MicroBatch *batch = &forward->batch;
    bool is_of_keys = id.kind == PARAMETER_KEY || id.kind == PARAMETER_VALUE;
    if (id.kind == PARAMETER_RELATIVE_POSITION || (is_of_keys && forward->text->codec.memory))
        return NULL;
    const PackedSequences *read = &batch->sequences[id.is_decoder && !(id.is_cross && is_of_keys)];
    return x->rows == read->words.count ? read->layout.row_keys : batch->pooled_layout.row_keys;
}

/* The adapter's output is added in place, before the activation. */
static Tensor *adapted_linear(const Forward *forward, Layer layer, size_t index, Tensor *x,
                              Activation activation)
{
    Tape *tape = forward->tape;
    const Config *config = forward->pass->model->config;
    Adapter adapter = forward->text->adapters[index];
    Tensor *y = tape_linear(tape, x, forward_tensor(forward, layer.weight),
                            forward_tensor(forward, layer.bias), ACTIVATION_NONE);
    const uint32_t *keys = input_keys(forward, forward->text->parameter_ids[index], x);
    float probability =
        forward_has_dropout(forward) && keys ? (float)config->model.lora_dropout : 0;
    if (probability > 0) {
        Dropout dropout = dropout_at(forward, adapter.a, probability, keys);
        dropout.scale = 1 / (1 - probability);
        x = tape_norm(tape, x, dropout, NULL, NULL, NULL, 0);
    }
    x = tape_linear(tape, x, forward_tensor(forward, adapter.a), NULL, ACTIVATION_NONE);
    x = tape_norm(tape, x, (Dropout){.scale = lora_scale(config)}, NULL, NULL, NULL, 0);
    return tape_linear_onto(tape, y, x, forward_tensor(forward, adapter.b), activation);
}

Tensor *forward_linear(const Forward *forward, Layer layer, Tensor *x, Activation activation)
{
    size_t index = (size_t)(layer.weight - forward->pass->model->parameters);
    if (forward->text->adapters[index].a)
        return adapted_linear(forward, layer, index, x, activation);
    return tape_linear(forward->tape, x, forward_tensor(forward, layer.weight),
                       forward_tensor(forward, layer.bias), activation);
}

Tensor *forward_embed(const Forward *forward, const Stack *stack, const PackedSequences *sequences)
{
    const ModelConfig *shape = &forward->text->shape;
    float scale =
        shape->family == FAMILY_TRANSLATOR && !shape->is_original ? sqrtf((float)shape->width) : 1;
    Tensor *x = tape_gather(forward->tape, NULL, forward_tensor(forward, stack->words),
                            sequences->words, scale);
    if (stack->segments)
        x = tape_gather(forward->tape, x, forward_tensor(forward, stack->segments),
                        sequences->segments, 1);
    if (shape->family == FAMILY_ERNIE_DOC || shape->has_rotary_positions)
        return x;
    return tape_gather(forward->tape, x, forward_tensor(forward, stack->positions),
                       sequences->positions, 1);
}

Tensor *forward_prenorm(const Forward *forward, Layer norm, Tensor *x)
{
    if (!forward->text->shape.is_prenorm)
        return x;
    return forward_norm(forward, norm, x, forward->text->shape.epsilon);
}

static Tensor *add_residual(const Forward *forward, Layer norm, Tensor *x, Tensor *y,
                            float probability, const AttentionLayout *layout)
{
    const ModelConfig *shape = &forward->text->shape;
    Layer after = shape->is_prenorm ? (Layer){0} : norm;
    return tape_norm(
        forward->tape, y, dropout_at(forward, norm.weight, probability, layout->row_keys), x,
        forward_tensor(forward, after.weight), forward_tensor(forward, after.bias), shape->epsilon);
}

Tensor *forward_add(const Forward *forward, const Parameter *site, Tensor *x, Tensor *y,
                    float probability, const AttentionLayout *layout)
{
    return tape_norm(forward->tape, y, dropout_at(forward, site, probability, layout->row_keys), x,
                     NULL, NULL, 0);
}

bool forward_pools_after(const Forward *forward, size_t layer)
{
    return forward->batch.pooled_tokens.numbers && layer + 1 == forward->text->shape.layers;
}

Tensor *forward_pooler(const Forward *forward, Tensor *x)
{
    const TextModel *text = forward->text;
    x = forward_linear(forward, text->pooler, x, text->shape.pooling);
    if (text->shape.has_prediction_head)
        x = forward_norm(forward, text->pooler_norm, x, text->shape.epsilon);
    return x;
}

Tensor *forward_token_features(const Forward *forward, Tensor *x)
{
    return forward->text->shape.has_prediction_head ? forward_pooler(forward, x) : x;
}

Tensor *forward_attend(const Forward *forward, const Parameter *site, Attention mask,
                       AttentionInputs of, const AttentionLayout *layout)
{
    const ModelConfig *shape = &forward->text->shape;
    size_t head_size = shape->width / shape->heads;
    Attention attention = {
        .sequences = forward->batch.count,
        .heads = shape->heads,
        .head_size = head_size,
        .most_queries = layout->most_queries,
        .most_keys = layout->most_keys,
        .spans = layout->spans,
        .is_causal = mask.is_causal,
        .window = mask.window,
        .scale = 1 / sqrtf((float)(shape->is_original ? shape->width : head_size)),
        .dropout = dropout_at(forward, site, shape->attention_dropout, layout->row_keys),
        .origin = forward->text->codec.longest + forward->text->codec.memory};
    return tape_attention(forward->tape, attention, of);
}

Tensor *forward_attention(const Forward *forward, const AttentionWeights *weights, Tensor *x,
                          AttentionInputs of, const AttentionLayout *layout, bool is_causal)
{
    const ModelConfig *shape = &forward->text->shape;
    Tensor *y = forward_attend(forward, weights->query.weight, (Attention){.is_causal = is_causal},
                               of, layout);
    y = forward_linear(forward, weights->output_projection, y, ACTIVATION_NONE);
    return add_residual(forward, weights->norm, x, y,
                        shape->skips_attention_dropout ? 0 : shape->dropout, layout);
}

Tensor *forward_feed_forward(const Forward *forward, const TextLayer *layer, Tensor *x,
                             const AttentionLayout *layout)
{
    const ModelConfig *shape = &forward->text->shape;
    Tensor *y = forward_linear(forward, layer->inner, forward_prenorm(forward, layer->norm, x),
                               shape->activation);
    return add_residual(forward, layer->norm, x,
                        forward_linear(forward, layer->outer, y, ACTIVATION_NONE), shape->dropout,
                        layout);
}

Tensor *forward_merge_rows(const Forward *forward, Tensor *cached_rows, Tensor *current_rows,
                           RowMerge merge)
{
    return tape_gather(forward->tape,
                       tape_gather(forward->tape, NULL, current_rows, merge.current_rows, 1),
                       cached_rows, merge.cached_rows, 1);
}

/* Cached keys and values must outlive their layer, so with caches the layers are not sections. */
Tensor *forward_layers(Forward *forward, Tensor *(*layer)(void *forward, size_t index, Tensor *x),
                       Tensor *x)
{
    for (size_t i = 0; i < forward->text->shape.layers; i++) {
        if (forward->caches)
            x = layer(forward, i, x);
        else
            x = tape_section(forward->tape, (Section){layer, forward, i}, x);
        forward->outputs[i] = x;
    }
    return x;
}

/* Only the last micro-batch completes the gradients, so the tape's `backward_hook` is called only
 * for that one. */
Tensor *text_run(Pass *pass, TextRun run)
{
    const Features *features = pass->features;
    const TextModel *text = text_model(pass->model);
    void (*backward_hook)(void *) = pass->tape.backward_hook;
    Tensor *logits = NULL;
    pass->tape.recomputes = pass->model->config->train.recompute;
    for (size_t i = 0; i < features->micro_batch_count; i++) {
        if (i == 0)
            pass_open(pass, run.is_learning);
        else
            pass_reopen(pass);
        pass->tape.backward_hook = i + 1 == features->micro_batch_count ? backward_hook : NULL;
        Forward forward = {&pass->tape, pass, text,
                           micro_batch_staged(features->micro_batches[i], pass->device_offset),
                           .memory = run.memory};
        Softmax loss = run.loss;
        loss.labels = forward.batch.labels;
        loss.weights = forward.batch.weights;
        loss.rows = forward.batch.count;
        logits = text->task->run(&forward, loss);
        if (text->codec.memory)
            ernie_doc_update_memory(&forward);
    }
    return logits;
}

void text_loss(Pass *pass, const LossOptions *options)
{
    const TextHead *head = text_model(pass->model)->task;
    if (head->loss) {
        head->loss(pass, options);
        return;
    }
    const Config *config = pass->model->config;
    Softmax loss = {.smoothing = (float)config->train.smoothing,
                    .scale = 1,
                    .loss_scale = options->loss_scale,
                    .accumulator = options->accumulator};
    text_run(pass, (TextRun){loss, options->is_learning, text_model(pass->model)->memory});
}
