/* ERNIE-Doc (Ding et al., 2021): attention with relative positions, over a window and over the same
 * layer's outputs for the previous windows. The paper's task embeddings are left out: they add the
 * same amount to every key's score, which does not change the softmax. */
#include "trainer/model/text/forward.h"

static const float EMBEDDING_EPSILON = 1e-5F;

static float *memory_of(const Forward *forward, size_t layer)
{
    return forward->memory + layer * forward->text->codec.memory * forward->text->shape.width;
}

/* ERNIE-Doc's segment ids are all 0, so gathering by them broadcasts the bias to every token. */
static Tensor *add_bias(const Forward *forward, Tensor *q, const Parameter *bias)
{
    Tensor *sum = tape_gather(forward->tape, NULL, forward_tensor(forward, bias),
                              forward->batch.sequences[0].segments, 1);
    return tape_add_into(forward->tape, sum, q, 0);
}

static Tensor *ernie_doc_layer(void *context, size_t index, Tensor *x)
{
    const Forward *forward = context;
    const TextLayer *layer = &forward->text->stacks[0].layers[index];
    const AttentionLayout *layout = &forward->batch.sequences[0].layout;
    Tensor *seen = x, *q = forward_linear(forward, layer->self.query, x, ACTIVATION_NONE);
    if (forward->text->codec.memory)
        seen = forward_merge_rows(
            forward, tape_tensor(forward->tape, 0, x->columns, memory_of(forward, index), false), x,
            forward->batch.keys);
    AttentionInputs of = {.q = add_bias(forward, q, layer->self.content_bias)};
    of.relative_q = add_bias(forward, q, layer->self.position_bias);
    of.k = forward_linear(forward, layer->self.key, seen, ACTIVATION_NONE);
    of.v = forward_linear(forward, layer->self.value, seen, ACTIVATION_NONE);
    of.r = forward_linear(forward, layer->self.position, forward->shared_input, ACTIVATION_NONE);
    return forward_feed_forward(
        forward, layer, forward_attention(forward, &layer->self, x, of, layout, false), layout);
}

static Tensor *ernie_doc_encode(Forward *forward)
{
    const TextModel *text = forward->text;
    const Stack *stack = &text->stacks[0];
    const PackedSequences *sequences = &forward->batch.sequences[0];
    Tensor *r = tape_gather(forward->tape, NULL, forward_tensor(forward, stack->positions),
                            text->distances, 1);
    r = forward_norm(forward, stack->position_norm, r, EMBEDDING_EPSILON);
    forward->shared_input =
        forward_dropout(forward, stack->positions, r, text->shape.dropout, text->distances.numbers);

    Tensor *x = forward_norm(forward, stack->embedding_norm,
                             forward_embed(forward, stack, sequences), EMBEDDING_EPSILON);
    x = forward_dropout(forward, stack->words, x, text->shape.dropout, sequences->layout.row_keys);
    x = forward_layers(forward, ernie_doc_layer, x);
    if (forward->batch.pooled_tokens.numbers)
        return tape_gather(forward->tape, NULL, x, forward->batch.pooled_tokens, 1);
    return x;
}

/* Updates the memory. Call it after the backward pass, which may recompute from the old memory. */
void ernie_doc_update_memory(Forward *forward)
{
    Tape *tape = forward->tape;
    RowMerge merge = forward->batch.next_memory;
    size_t width = forward->text->shape.width;
    Tensor *rows = tape_tensor(tape, merge.current_rows.count, width, NULL, false);
    for (size_t layer = 0; layer < forward->text->shape.layers && !tape->error.kind; layer++) {
        float *memory = memory_of(forward, layer);
        tape->device->gather_forward(tape->device,
                                     &(Gather){rows->rows, width, merge.current_rows.numbers, NULL,
                                               1, false, forward->outputs[layer]->data, rows->data,
                                               tensor_is_16_bit(forward->outputs[layer]), false});
        tape->device->gather_forward(tape->device,
                                     &(Gather){rows->rows, width, merge.cached_rows.numbers, NULL,
                                               1, true, memory, .y = rows->data});
        tape->device->rows_scatter(
            tape->device, &(Rows){memory, width, 0, width, rows->rows, forward->batch.slots, width},
            rows->data);
    }
}

static void read_shape(const json_t *settings, ModelConfig *shape)
{
    shape->segments = 0;
    shape->attention_dropout = model_config_probability(settings, "attention_probs_dropout_prob",
                                                        "attention_dropout_prob", 0.1F);
    if (!json_object_get(settings, "cls_token_idx")) /* the original's head, and not PaddleNLP's */
        shape->sequence_head_dropout = 0.1F;
    shape->token_head_dropout = shape->sequence_head_dropout;
}

const Family family_ernie_doc = {
    "ernie_doc",
    "ErnieDoc",
    read_shape,
    ernie_doc_encode,
    "ernie_doc.",
    .names = {[PARAMETER_POSITIONS] = "^embeddings.distance_embeddings",
              [PARAMETER_POSITION_NORM] = "^embeddings.distance_norm",
              [PARAMETER_RELATIVE_POSITION] = "^encoder.layer.#.attention.self.distance",
              [PARAMETER_CONTENT_BIAS] = "^encoder.layer.#.attention.self.to_content",
              [PARAMETER_POSITION_BIAS] = "^encoder.layer.#.attention.self.to_distance"}};
