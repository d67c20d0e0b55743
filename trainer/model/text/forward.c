#include "trainer/model/text/forward.h"

#include <math.h>

Tensor *forward_tensor(const Forward *forward, const Parameter *parameter)
{
    return parameter ? &forward->pass->parameters[parameter - forward->pass->model->parameters]
                     : NULL;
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
    return (Dropout){
        (uint32_t)random_at(forward->seed, (uint64_t)(beside - forward->pass->model->parameters)),
        (uint32_t)(chance * 0x1p32), is_original ? 1 : 1 / (1 - chance), row_keys};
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
        .sequences = forward->piece.count,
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

static Tensor *classify(const Forward *forward, Tensor *x)
{
    const TextModel *text = forward->text;
    const uint32_t *row_keys = forward->piece.narrow.row_keys;
    if (text->shape.drops_summary)
        x = forward_dropout(forward, text->pooler.weight, x, text->shape.head_dropout, row_keys);
    x = forward_linear(forward, text->pooler, x, text->shape.pooling);
    x = forward_dropout(forward, text->head.weight, x, text->shape.head_dropout, row_keys);
    return forward_linear(forward, text->head, x, ACTIVATION_NONE);
}

static Tensor *run_piece(Forward *forward, Softmax loss)
{
    const TextModel *text = forward->text;
    const PackedSequences *sequences = &forward->piece.sequences[0];
    loss.labels = forward->piece.labels;
    loss.weights = forward->piece.weights;
    loss.rows = forward->piece.count;
    if (text->codec.kind == TEXT_TRANSLATE) {
        forward->beside = translator_encode(forward);
        tape_projected_loss(forward->tape, translator_decode(forward),
                            forward_tensor(forward, text->head.weight), loss);
        return NULL;
    }
    Tensor *x = text->shape.family->encode(forward), *logits;
    if (text->codec.kind == TEXT_CLASSIFY) {
        logits = classify(forward, x);
    } else {
        x = forward_dropout(forward, text->head.weight, x, text->shape.head_dropout,
                            sequences->view.row_keys);
        logits = forward_linear(forward, text->head, x, ACTIVATION_NONE);
        loss.rows *= loss.ways = 2;
        loss.offsets = sequences->offsets;
    }
    tape_softmax_loss(forward->tape, logits, loss);
    if (text->codec.memory)
        ernie_doc_remember(forward);
    return logits;
}

/* A gradient is final, and worth telling the watcher of, only in the last piece. */
Tensor *text_run(Pass *pass, TextRun run)
{
    const Features *features = pass->features;
    void (*watch)(void *) = pass->tape.watch;
    Tensor *logits = NULL;
    pass->tape.recomputes = pass->model->config->train.recompute;
    for (size_t i = 0; i < features->piece_count; i++) {
        i ? pass_reopen(pass) : pass_open(pass, run.is_learning);
        pass->tape.watch = i + 1 == features->piece_count ? watch : NULL;
        logits = run_piece(&(Forward){&pass->tape, pass, pass->model->text,
                                      piece_staged(features->pieces[i], pass->moved), run.seed,
                                      .memory = run.memory},
                           run.loss);
    }
    return logits;
}
