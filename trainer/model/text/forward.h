/* The building blocks of the text networks' forward passes. */
#pragma once

#include "trainer/model/pass.h"
#include "trainer/model/text/collate.h"
#include "trainer/model/text/text.h"

/* A decoder layer's cached keys ([0]) and values ([1]) during beam search. */
typedef struct KeyValueCache {
    Tensor *self[2], *cross[2];
} KeyValueCache;

/* The state of one micro-batch's forward pass. */
typedef struct Forward {
    Tape *tape;
    Pass *pass;
    const TextModel *text;
    MicroBatch batch;
    Tensor *shared_input; /* an input of every layer: the encoded source, or ERNIE-Doc's relative
                             positions */
    float *memory;
    Tensor *outputs[MOST_LAYERS]; /* of each layer, for ERNIE-Doc's memory */
    KeyValueCache *caches;
    bool is_rehearsal; /* it has the dropout of training, although the tape records nothing */
} Forward;

static inline bool forward_has_dropout(const Forward *forward)
{
    return forward->tape->is_learning || forward->is_rehearsal;
}

/* Returns NULL if the parameter is NULL. */
Tensor *forward_tensor(const Forward *forward, const Parameter *parameter);
Tensor *forward_linear(const Forward *forward, Layer layer, Tensor *x, Activation activation);
Tensor *forward_logits(const Forward *forward, Tensor *x); /* of the head, in fp32 */

/* Returns `mean` plus this member's logits divided by `members`. `mean` is NULL for the first
 * member of an ensemble. */
Tensor *forward_mean_logits(const Forward *forward, Tensor *x, Tensor *mean, size_t members);

Tensor *forward_norm(const Forward *forward, Layer norm, Tensor *x, float epsilon);

/* `site` is a parameter that no other dropout uses. Its index is the Dropout.site. */
Tensor *forward_dropout(const Forward *forward, const Parameter *site, Tensor *x, float probability,
                        const uint32_t *row_keys);

/* The sum of the word, segment and position embeddings. ERNIE-Doc and ModernBERT have only the
 * first. */
Tensor *forward_embed(const Forward *forward, const Stack *stack, const PackedSequences *sequences);

/* A sublayer's input: x, normalised if the model is pre-norm. */
Tensor *forward_prenorm(const Forward *forward, Layer norm, Tensor *x);

/* A head that reads one token of each sequence needs only those rows of the last layer. */
bool forward_pools_after(const Forward *forward, size_t layer);

/* Attention alone. `mask` gives is_causal and the window, and `site` is as in forward_dropout. */
Tensor *forward_attend(const Forward *forward, const Parameter *site, Attention mask,
                       AttentionInputs of, const AttentionLayout *layout);

/* x + dropout(y), which overwrites y. */
Tensor *forward_add(const Forward *forward, const Parameter *site, Tensor *x, Tensor *y,
                    float probability, const AttentionLayout *layout);

/* The layers between the encoder and a head's dropout: for a sequence's row, and for each token's.
 */
Tensor *forward_pooler(const Forward *forward, Tensor *x);
Tensor *forward_token_features(const Forward *forward, Tensor *x);

/* The attention and feed-forward sublayers, including their residual connection and norm. */
Tensor *forward_attention(const Forward *forward, const AttentionWeights *weights, Tensor *x,
                          AttentionInputs of, const AttentionLayout *layout, bool is_causal);
Tensor *forward_feed_forward(const Forward *forward, const TextLayer *layer, Tensor *x,
                             const AttentionLayout *layout);

Tensor *forward_merge_rows(const Forward *forward, Tensor *cached_rows, Tensor *current_rows,
                           RowMerge merge);

/* Runs each of the layers as a section of the tape. */
Tensor *forward_layers(Forward *forward, Tensor *(*layer)(void *forward, size_t index, Tensor *x),
                       Tensor *x);

/* Functions of the model families that other files call. */
Tensor *bert_encode(Forward *forward);
void ernie_doc_update_memory(Forward *forward);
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
