/* ERNIE-Doc (Ding et al., 2021): attention by relative position, over a window and over what the
 * same layer made of the windows before it. The original's stream of task embeddings is left out.
 * It adds the same to the score of every key, which the softmax takes away again. */
#include "trainer/model/text/forward.h"

static const float EMBEDDING_EPSILON = 1e-5F;

static float *memory_of(const Forward *forward, size_t layer)
{
    return forward->memory + layer * forward->text->codec.memory * forward->text->shape.width;
}

/* All its segments are 0, so they pick a vector for every token. */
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
    const View *view = &forward->batch.sequences[0].view;
    Tensor *seen = x, *q = forward_linear(forward, layer->self.query, x, ACTIVATION_NONE);
    if (forward->text->codec.memory)
        seen = forward_join(
            forward, tape_tensor(forward->tape, 0, x->columns, memory_of(forward, index), false), x,
            forward->batch.keys);
    Attended of = {.q = add_bias(forward, q, layer->self.content_bias)};
    of.relative_q = add_bias(forward, q, layer->self.position_bias);
    of.k = forward_linear(forward, layer->self.key, seen, ACTIVATION_NONE);
    of.v = forward_linear(forward, layer->self.value, seen, ACTIVATION_NONE);
    of.r = forward_linear(forward, layer->self.position, forward->beside, ACTIVATION_NONE);
    return forward_feed(forward, layer, forward_attend(forward, &layer->self, x, of, view, false),
                        view);
}

static Tensor *ernie_doc_encode(Forward *forward)
{
    const TextModel *text = forward->text;
    const Stack *stack = &text->stacks[0];
    const PackedSequences *sequences = &forward->batch.sequences[0];
    Tensor *r = tape_gather(forward->tape, NULL, forward_tensor(forward, stack->positions),
                            text->distances, 1);
    r = forward_norm(forward, stack->position_norm, r, EMBEDDING_EPSILON);
    forward->beside =
        forward_dropout(forward, stack->positions, r, text->shape.dropout, text->distances.numbers);

    Tensor *x = forward_norm(forward, stack->embedding_norm,
                             forward_embed(forward, stack, sequences), EMBEDDING_EPSILON);
    x = forward_dropout(forward, stack->words, x, text->shape.dropout, sequences->view.row_keys);
    x = forward_layers(forward, ernie_doc_layer, x);
    return forward->batch.summaries.numbers
               ? tape_gather(forward->tape, NULL, x, forward->batch.summaries, 1)
               : x;
}

/* It comes after the backward pass, which may need the old memory again. */
void ernie_doc_remember(Forward *forward)
{
    Tape *tape = forward->tape;
    Joint joint = forward->batch.remembered;
    size_t width = forward->text->shape.width;
    Tensor *rows = tape_tensor(tape, joint.present.count, width, NULL, false);
    for (size_t layer = 0; layer < forward->text->shape.layers && !tape->error.kind; layer++) {
        float *memory = memory_of(forward, layer);
        tape->device->gather_forward(tape->device,
                                     &(Gather){rows->rows, width, joint.present.numbers, NULL, 1,
                                               false, forward->outputs[layer]->data, rows->data});
        tape->device->gather_forward(
            tape->device,
            &(Gather){rows->rows, width, joint.earlier.numbers, NULL, 1, true, memory, rows->data});
        tape->device->rows_scatter(
            tape->device, &(Rows){memory, width, 0, width, rows->rows, forward->batch.slots, width},
            rows->data);
    }
}

static void read_shape(const json_t *settings, ModelConfig *shape)
{
    shape->segments = 0;
    shape->attention_dropout = model_config_chance(settings, "attention_probs_dropout_prob",
                                                   "attention_dropout_prob", 0.1F);
    shape->sequence_head_dropout = shape->token_head_dropout = 0.1F;
}

const Family family_ernie_doc = {
    "ernie_doc",
    "ErnieDoc",
    read_shape,
    ernie_doc_encode,
    "ernie_doc.",
    {[MEMBER_POSITIONS] = "^embeddings.distance_embeddings",
     [MEMBER_POSITION_NORM] = "^embeddings.distance_norm",
     [MEMBER_RELATIVE_POSITION] = "^encoder.layer.#.attention.self.distance",
     [MEMBER_CONTENT_BIAS] = "^encoder.layer.#.attention.self.to_content",
     [MEMBER_POSITION_BIAS] = "^encoder.layer.#.attention.self.to_distance"}};
