/* The Transformer (Vaswani et al., 2017). */
#include "trainer/model/text/forward.h"

static Tensor *attend_to_self(const Forward *forward, const Attending *weights, Tensor *x,
                              size_t side, Tensor **cached)
{
    Tensor *input = forward_enter(forward, weights->norm, x);
    Attended of = {.q = forward_linear(forward, weights->query, input, ACTIVATION_NONE)};
    of.k = forward_linear(forward, weights->key, input, ACTIVATION_NONE);
    of.v = forward_linear(forward, weights->value, input, ACTIVATION_NONE);
    if (cached) {
        of.k = cached[0] =
            cached[0] ? forward_join(forward, cached[0], of.k, forward->batch.keys) : of.k;
        of.v = cached[1] =
            cached[1] ? forward_join(forward, cached[1], of.v, forward->batch.keys) : of.v;
    }
    return forward_attend(forward, weights, x, of, &forward->batch.sequences[side].view, side);
}

static Tensor *attend_to_source(const Forward *forward, const Attending *weights, Tensor *x,
                                Tensor **cached)
{
    Attended of = {.q = forward_linear(forward, weights->query,
                                       forward_enter(forward, weights->norm, x), ACTIVATION_NONE)};
    of.k = cached ? cached[0]
                  : forward_linear(forward, weights->key, forward->beside, ACTIVATION_NONE);
    of.v = cached ? cached[1]
                  : forward_linear(forward, weights->value, forward->beside, ACTIVATION_NONE);
    return forward_attend(forward, weights, x, of, &forward->batch.across, false);
}

static Tensor *encoder_layer(void *context, size_t index, Tensor *x)
{
    const Forward *forward = context;
    const TextLayer *layer = &forward->text->stacks[0].layers[index];
    x = attend_to_self(forward, &layer->self, x, 0, NULL);
    return forward_feed(forward, layer, x, &forward->batch.sequences[0].view);
}

static Tensor *decoder_layer(void *context, size_t index, Tensor *x)
{
    const Forward *forward = context;
    const TextLayer *layer = &forward->text->stacks[1].layers[index];
    Cache *cache = forward->caches ? &forward->caches[index] : NULL;
    x = attend_to_self(forward, &layer->self, x, 1, cache ? cache->self : NULL);
    x = attend_to_source(forward, &layer->across, x, cache ? cache->across : NULL);
    return forward_feed(forward, layer, x, &forward->batch.sequences[1].view);
}

static Tensor *run_stack(Forward *forward, size_t side)
{
    const Stack *stack = &forward->text->stacks[side];
    const PackedSequences *sequences = &forward->batch.sequences[side];
    Tensor *x = forward_dropout(forward, stack->positions, forward_embed(forward, stack, sequences),
                                forward->text->shape.dropout, sequences->view.row_keys);
    return forward_enter(forward, stack->last_norm,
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

const Family family_translator = {"transformer",
                                  "Transformer",
                                  read_shape,
                                  translator_encode,
                                  "",
                                  {[MEMBER_WORDS] = "@.embed_tokens",
                                   [MEMBER_POSITIONS] = "@.embed_positions",
                                   [MEMBER_QUERY] = "@.layers.#.&_attention.query",
                                   [MEMBER_KEY] = "@.layers.#.&_attention.key",
                                   [MEMBER_VALUE] = "@.layers.#.&_attention.value",
                                   [MEMBER_OUTPUT_PROJECTION] = "@.layers.#.&_attention.output",
                                   [MEMBER_ATTENTION_NORM] = "@.layers.#.&_attention.norm",
                                   [MEMBER_INNER] = "@.layers.#.inner",
                                   [MEMBER_OUTER] = "@.layers.#.outer",
                                   [MEMBER_LAYER_NORM] = "@.layers.#.norm",
                                   [MEMBER_LAST_NORM] = "@.norm",
                                   [MEMBER_OUTPUT] = "output"}};
