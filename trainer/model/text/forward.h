/* What the text networks are made of. */
#pragma once

#include "trainer/model/pass.h"
#include "trainer/model/text/collate.h"
#include "trainer/model/text/text.h"

/* The keys and values that a decoder's layer has seen, while it translates. */
typedef struct Cache {
    Tensor *self[2], *across[2];
} Cache;

/* A piece on its way through a network. */
typedef struct Forward {
    Tape *tape;
    Pass *pass;
    const TextModel *text;
    MicroBatch batch;
    Tensor *beside; /* what every layer reads: the encoded source, or ERNIE-Doc's distances */
    float *memory;
    Tensor *outputs[MOST_LAYERS]; /* which ERNIE-Doc is to remember */
    Cache *caches;
} Forward;

/* NULL for NULL. */
Tensor *forward_tensor(const Forward *forward, const Parameter *parameter);
Tensor *forward_linear(const Forward *forward, Layer layer, Tensor *x, Activation activation);
Tensor *forward_norm(const Forward *forward, Layer norm, Tensor *x, float epsilon);

/* A parameter that lies beside the place names it, so that each place drops other elements. */
Tensor *forward_dropout(const Forward *forward, const Parameter *beside, Tensor *x, float chance,
                        const uint32_t *row_keys);

/* The stream's words; and their places and segments too, unless the model is ERNIE-Doc. */
Tensor *forward_embed(const Forward *forward, const Stack *stack, const PackedSequences *sequences);

/* What a sublayer works on: x, normalised if that comes first. */
Tensor *forward_enter(const Forward *forward, Layer norm, Tensor *x);

/* The two sublayers, from their projections to their residual and norm. */
Tensor *forward_attend(const Forward *forward, const Attending *weights, Tensor *x, Attended of,
                       const View *view, bool is_causal);
Tensor *forward_feed(const Forward *forward, const TextLayer *layer, Tensor *x, const View *view);

Tensor *forward_join(const Forward *forward, Tensor *earlier, Tensor *present, Joint joint);

/* Runs each of the layers as a section of the tape. */
Tensor *forward_layers(Forward *forward, Tensor *(*layer)(void *forward, size_t index, Tensor *x),
                       Tensor *x);

/* What the families offer to other files. */
Tensor *bert_encode(Forward *forward);
void ernie_doc_remember(Forward *forward);
Tensor *translator_encode(Forward *forward);
Tensor *translator_decode(Forward *forward);

typedef struct TextRun {
    Softmax loss; /* its smoothing, scale, loss_scale and accumulator */
    bool is_learning;
    float *memory;
} TextRun;

/* Runs each micro-batch of a batch that the pass has been sent, and accumulates the loss. Returns
 * what TextHead.run gave for the last one. */
Tensor *text_run(Pass *pass, TextRun run);

/* Task.loss of every text task. */
void text_loss(Pass *pass, const LossOptions *options);
