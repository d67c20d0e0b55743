/* The Transformer (Vaswani et al., 2017). */
#include "trainer/model/text/forward.h"

static Tensor *attend_to_self(const Forward *forward, const AttentionWeights *weights, Tensor *x,
                              size_t side, Tensor **cached)
{
    Tensor *input = forward_prenorm(forward, weights->norm, x);
    AttentionInputs of = {.q = forward_linear(forward, weights->query, input, ACTIVATION_NONE)};
    of.k = forward_linear(forward, weights->key, input, ACTIVATION_NONE);
    of.v = forward_linear(forward, weights->value, input, ACTIVATION_NONE);
    if (cached && cached[0]) {
        of.k = forward_merge_rows(forward, cached[0], of.k, forward->batch.keys);
        of.v = forward_merge_rows(forward, cached[1], of.v, forward->batch.keys);
    }
    if (cached) {
        cached[0] = of.k;
        cached[1] = of.v;
    }
    return forward_attention(forward, weights, x, of, &forward->batch.sequences[side].layout, side);
}

static Tensor *attend_to_source(const Forward *forward, const AttentionWeights *weights, Tensor *x,
                                Tensor **cached)
{
    AttentionInputs of = {.q = forward_linear(forward, weights->query,
                                              forward_prenorm(forward, weights->norm, x),
                                              ACTIVATION_NONE)};
    if (cached) {
        of.k = cached[0];
        of.v = cached[1];
    } else {
        of.k = forward_linear(forward, weights->key, forward->shared_input, ACTIVATION_NONE);
        of.v = forward_linear(forward, weights->value, forward->shared_input, ACTIVATION_NONE);
    }
    return forward_attention(forward, weights, x, of, &forward->batch.cross, false);
}

static Tensor *encoder_layer(void *context, size_t index, Tensor *x)
{
    const Forward *forward = context;
    const TextLayer *layer = &forward->text->stacks[0].layers[index];
    x = attend_to_self(forward, &layer->self, x, 0, NULL);
    return forward_feed_forward(forward, layer, x, &forward->batch.sequences[0].layout);
}

static Tensor *decoder_layer(void *context, size_t index, Tensor *x)
{
    const Forward *forward = context;
    const TextLayer *layer = &forward->text->stacks[1].layers[index];
    KeyValueCache *cache = forward->caches ? &forward->caches[index] : NULL;
    x = attend_to_self(forward, &layer->self, x, 1, cache ? cache->self : NULL);
    x = attend_to_source(forward, &layer->cross, x, cache ? cache->cross : NULL);
    return forward_feed_forward(forward, layer, x, &forward->batch.sequences[1].layout);
}

static Tensor *run_stack(Forward *forward, size_t side)
{
    const Stack *stack = &forward->text->stacks[side];
    const PackedSequences *sequences = &forward->batch.sequences[side];
    Tensor *x = forward_dropout(forward, stack->positions, forward_embed(forward, stack, sequences),
                                forward->text->shape.dropout, sequences->layout.row_keys);
    return forward_prenorm(forward, stack->last_norm,
                           forward_layers(forward, side ? decoder_layer : encoder_layer, x));
}

Tensor *translator_encode(Forward *forward)
{
    return run_stack(forward, 0);
}

Tensor *translator_decode(Forward *forward)
{
    return run_stack(forward, 1);
}

static void read_shape(const json_t *settings, ModelConfig *shape)
{
    shape->segments = 0;
    shape->words[1] = model_config_size(settings, "decoder_vocab_size", "", shape->words[0]);
    shape->is_prenorm = json_is_true(json_object_get(settings, "normalize_before"));
    shape->is_tied = json_is_true(json_object_get(settings, "share_embeddings"));
    shape->is_original = json_is_true(json_object_get(settings, "paddle_parity"));
    shape->first_position = shape->is_original;
}

const Family family_translator = {
    "transformer",
    "Transformer",
    read_shape,
    translator_encode,
    "",
    .names = {[PARAMETER_WORDS] = "@.embed_tokens",
              [PARAMETER_POSITIONS] = "@.embed_positions",
              [PARAMETER_QUERY] = "@.layers.#.&_attention.query",
              [PARAMETER_KEY] = "@.layers.#.&_attention.key",
              [PARAMETER_VALUE] = "@.layers.#.&_attention.value",
              [PARAMETER_OUTPUT_PROJECTION] = "@.layers.#.&_attention.output",
              [PARAMETER_ATTENTION_NORM] = "@.layers.#.&_attention.norm",
              [PARAMETER_INNER] = "@.layers.#.inner",
              [PARAMETER_OUTER] = "@.layers.#.outer",
              [PARAMETER_LAYER_NORM] = "@.layers.#.norm",
              [PARAMETER_LAST_NORM] = "@.norm",
              [PARAMETER_OUTPUT] = "output"}};
