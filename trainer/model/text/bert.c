/* BERT (Devlin et al., 2019). MiniLM differs only in its sizes. */
#include "trainer/model/text/forward.h"

static Tensor *bert_layer(void *context, size_t index, Tensor *x)
{
    const Forward *forward = context;
    const TextLayer *layer = &forward->text->stacks[0].layers[index];
    const View *view = &forward->batch.sequences[0].view;
    Attended of = {.k = forward_linear(forward, layer->self.key, x, ACTIVATION_NONE)};
    of.v = forward_linear(forward, layer->self.value, x, ACTIVATION_NONE);

    /* A head that reads one token of each sequence needs no others from the last layer. */
    if (forward->batch.summaries.numbers && index + 1 == forward->text->shape.layers) {
        x = tape_gather(forward->tape, NULL, x, forward->batch.summaries, 1);
        view = &forward->batch.narrow;
    }
    of.q = forward_linear(forward, layer->self.query, x, ACTIVATION_NONE);
    return forward_feed(forward, layer, forward_attend(forward, &layer->self, x, of, view, false),
                        view);
}

Tensor *bert_encode(Forward *forward)
{
    const ModelConfig *shape = &forward->text->shape;
    const Stack *stack = &forward->text->stacks[0];
    const PackedSequences *sequences = &forward->batch.sequences[0];
    Tensor *x = forward_norm(forward, stack->embedding_norm,
                             forward_embed(forward, stack, sequences), shape->epsilon);
    x = forward_dropout(forward, stack->words, x, shape->dropout, sequences->view.row_keys);
    return forward_layers(forward, bert_layer, x);
}

const Family family_bert = {
    "bert",
    "Bert",
    NULL,
    bert_encode,
    "bert.",
    {[MEMBER_WORDS] = "^embeddings.word_embeddings",
     [MEMBER_POSITIONS] = "^embeddings.position_embeddings",
     [MEMBER_SEGMENTS] = "^embeddings.token_type_embeddings",
     [MEMBER_EMBEDDING_NORM] = "^embeddings.LayerNorm",
     [MEMBER_QUERY] = "^encoder.layer.#.attention.self.query",
     [MEMBER_KEY] = "^encoder.layer.#.attention.self.key",
     [MEMBER_VALUE] = "^encoder.layer.#.attention.self.value",
     [MEMBER_OUTPUT_PROJECTION] = "^encoder.layer.#.attention.output.dense",
     [MEMBER_ATTENTION_NORM] = "^encoder.layer.#.attention.output.LayerNorm",
     [MEMBER_INNER] = "^encoder.layer.#.intermediate.dense",
     [MEMBER_OUTER] = "^encoder.layer.#.output.dense",
     [MEMBER_LAYER_NORM] = "^encoder.layer.#.output.LayerNorm",
     [MEMBER_POOLER] = "^pooler.dense",
     [MEMBER_CLASSES] = "classifier",
     [MEMBER_SPANS] = "qa_outputs"}};
