#include "trainer/model/text/forward.h"

#include <math.h>

Tensor *forward_tensor(const Forward *forward, const Parameter *parameter)
{
    return pass_parameter(forward->pass, parameter);
}

Tensor *forward_linear(const Forward *forward, Layer layer, Tensor *x, Activation activation)
{
    return tape_linear(forward->tape, x, forward_tensor(forward, layer.weight),
                       forward_tensor(forward, layer.bias), activation);
}

Tensor *forward_norm(const Forward *forward, Layer norm, Tensor *x, float epsilon)
{
    return tape_norm(forward->tape, x, (Dropout){0}, NULL, forward_tensor(forward, norm.weight),
                     forward_tensor(forward, norm.bias), epsilon);
}

/* Paddle's Transformer scales down when it translates, where the others scale up when they
 * learn. */
static Dropout dropout_at(const Forward *forward, const Parameter *beside, float chance,
                          const uint32_t *row_keys)
{
    bool is_original = forward->text->shape.is_original;
    if (!forward->tape->is_learning || chance == 0)
        return (Dropout){.scale = is_original ? 1 - chance : 0};
    return (Dropout){.site = (uint32_t)(beside - forward->pass->model->parameters),
                     .threshold = (uint32_t)(chance * 0x1p32),
                     .scale = is_original ? 1 : 1 / (1 - chance),
                     .row_keys = row_keys};
}

Tensor *forward_dropout(const Forward *forward, const Parameter *beside, Tensor *x, float chance,
                        const uint32_t *row_keys)
{
    Dropout dropout = dropout_at(forward, beside, chance, row_keys);
    return dropout.scale == 0 ? x : tape_norm(forward->tape, x, dropout, NULL, NULL, NULL, 0);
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
    return shape->family == FAMILY_ERNIE_DOC
               ? x
               : tape_gather(forward->tape, x, forward_tensor(forward, stack->positions),
                             sequences->positions, 1);
}

Tensor *forward_enter(const Forward *forward, Layer norm, Tensor *x)
{
    return forward->text->shape.is_prenorm
               ? forward_norm(forward, norm, x, forward->text->shape.epsilon)
               : x;
}

static Tensor *leave(const Forward *forward, Layer norm, Tensor *x, Tensor *y, float chance,
                     const View *view)
{
    const ModelConfig *shape = &forward->text->shape;
    Layer after = shape->is_prenorm ? (Layer){0} : norm;
    return tape_norm(forward->tape, y, dropout_at(forward, norm.weight, chance, view->row_keys), x,
                     forward_tensor(forward, after.weight), forward_tensor(forward, after.bias),
                     shape->epsilon);
}

Tensor *forward_attend(const Forward *forward, const Attending *weights, Tensor *x, Attended of,
                       const View *view, bool is_causal)
{
    const ModelConfig *shape = &forward->text->shape;
    size_t head_size = shape->width / shape->heads;
    Attention attention = {
        .sequences = forward->batch.count,
        .heads = shape->heads,
        .head_size = head_size,
        .most_queries = view->most_queries,
        .most_keys = view->most_keys,
        .spans = view->spans,
        .is_causal = is_causal,
        .scale = 1 / sqrtf((float)(shape->is_original ? shape->width : head_size)),
        .dropout =
            dropout_at(forward, weights->query.weight, shape->attention_dropout, view->row_keys),
        .origin = forward->text->codec.longest + forward->text->codec.memory};
    Tensor *y = forward_linear(forward, weights->output_projection,
                               tape_attention(forward->tape, attention, of), ACTIVATION_NONE);
    return leave(forward, weights->norm, x, y, shape->skips_attention_dropout ? 0 : shape->dropout,
                 view);
}

Tensor *forward_feed(const Forward *forward, const TextLayer *layer, Tensor *x, const View *view)
{
    const ModelConfig *shape = &forward->text->shape;
    Tensor *y = forward_linear(forward, layer->inner, forward_enter(forward, layer->norm, x),
                               shape->activation);
    return leave(forward, layer->norm, x, forward_linear(forward, layer->outer, y, ACTIVATION_NONE),
                 shape->dropout, view);
}

Tensor *forward_join(const Forward *forward, Tensor *earlier, Tensor *present, Joint joint)
{
    return tape_gather(forward->tape, tape_gather(forward->tape, NULL, present, joint.present, 1),
                       earlier, joint.earlier, 1);
}

/* A cache is read after its layer has ended, so there can be no sections then. */
Tensor *forward_layers(Forward *forward, Tensor *(*layer)(void *forward, size_t index, Tensor *x),
                       Tensor *x)
{
    for (size_t i = 0; i < forward->text->shape.layers; i++)
        x = forward->outputs[i] =
            forward->caches ? layer(forward, i, x)
                            : tape_section(forward->tape, (Section){layer, forward, i}, x);
    return x;
}

/* Only the last micro-batch completes a gradient, so the tape's watcher hears of no other. */
Tensor *text_run(Pass *pass, TextRun run)
{
    const Features *features = pass->features;
    const TextModel *text = text_model(pass->model);
    void (*watch)(void *) = pass->tape.watch;
    Tensor *logits = NULL;
    pass->tape.recomputes = pass->model->config->train.recompute;
    for (size_t i = 0; i < features->micro_batch_count; i++) {
        if (i == 0)
            pass_open(pass, run.is_learning);
        else
            pass_reopen(pass);
        pass->tape.watch = i + 1 == features->micro_batch_count ? watch : NULL;
        Forward forward = {&pass->tape, pass, text,
                           micro_batch_staged(features->micro_batches[i], pass->moved),
                           .memory = run.memory};
        Softmax loss = run.loss;
        loss.labels = forward.batch.labels;
        loss.weights = forward.batch.weights;
        loss.rows = forward.batch.count;
        logits = text->task->run(&forward, loss);
        if (text->codec.memory)
            ernie_doc_remember(&forward);
    }
    return logits;
}

void text_loss(Pass *pass, const LossOptions *options)
{
    const Config *config = pass->model->config;
    Softmax loss = {.smoothing = (float)config->train.smoothing,
                    .scale = 1,
                    .loss_scale = options->loss_scale,
                    .accumulator = options->accumulator};
    text_run(pass, (TextRun){loss, options->is_learning, text_model(pass->model)->memory});
}
