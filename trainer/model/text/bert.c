/* BERT (Devlin et al., 2019). MiniLM differs only in its sizes. */
#include "trainer/model/text/forward.h"

static Tensor *bert_layer(void *context, size_t index, Tensor *x)
{
    const Forward *forward = context;
    const TextLayer *layer = &forward->text->stacks[0].layers[index];
    const AttentionLayout *layout = &forward->batch.sequences[0].layout;
    AttentionInputs of = {.k = forward_linear(forward, layer->self.key, x, ACTIVATION_NONE)};
    of.v = forward_linear(forward, layer->self.value, x, ACTIVATION_NONE);
    of.bias = forward_tensor(forward, forward->text->stacks[0].relative_bias);

    if (forward_pools_after(forward, index)) {
        x = tape_gather(forward->tape, NULL, x, forward->batch.pooled_tokens, 1);
        layout = &forward->batch.pooled_layout;
    }
    of.q = forward_linear(forward, layer->self.query, x, ACTIVATION_NONE);
    return forward_feed_forward(
        forward, layer, forward_attention(forward, &layer->self, x, of, layout, false), layout);
}

Tensor *bert_encode(Forward *forward)
{
    const ModelConfig *shape = &forward->text->shape;
    const Stack *stack = &forward->text->stacks[0];
    const PackedSequences *sequences = &forward->batch.sequences[0];
    Tensor *x = forward_norm(forward, stack->embedding_norm,
                             forward_embed(forward, stack, sequences), shape->epsilon);
    x = forward_dropout(forward, stack->words, x, shape->dropout, sequences->layout.row_keys);
    return forward_layers(forward, bert_layer, x);
}

const Family family_bert = {
    "bert",
    "Bert",
    NULL,
    bert_encode,
    "bert.",
    .names = {[PARAMETER_WORDS] = "^embeddings.word_embeddings",
              [PARAMETER_POSITIONS] = "^embeddings.position_embeddings",
              [PARAMETER_SEGMENTS] = "^embeddings.token_type_embeddings",
              [PARAMETER_EMBEDDING_NORM] = "^embeddings.LayerNorm",
              [PARAMETER_QUERY] = "^encoder.layer.#.attention.self.query",
              [PARAMETER_KEY] = "^encoder.layer.#.attention.self.key",
              [PARAMETER_VALUE] = "^encoder.layer.#.attention.self.value",
              [PARAMETER_OUTPUT_PROJECTION] = "^encoder.layer.#.attention.output.dense",
              [PARAMETER_ATTENTION_NORM] = "^encoder.layer.#.attention.output.LayerNorm",
              [PARAMETER_INNER] = "^encoder.layer.#.intermediate.dense",
              [PARAMETER_OUTER] = "^encoder.layer.#.output.dense",
              [PARAMETER_LAYER_NORM] = "^encoder.layer.#.output.LayerNorm",
              [PARAMETER_POOLER] = "^pooler.dense",
              [PARAMETER_DENSE_MODULE] = "#_Dense.linear",
              [PARAMETER_CLASSES] = "classifier",
              [PARAMETER_TOKEN_CLASSES] = "classifier",
              [PARAMETER_SPANS] = "qa_outputs"}};
