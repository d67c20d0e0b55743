/* What turns an encoder's tokens into a sentence embedding, as sentence-transformers' files say and
 * as the config then changes it. An encoder without such files is mean pooled. */
#pragma once

#include "readers/text/embed.h"
#include "trainer/model/io/module_files.h"
#include "trainer/model/text/text.h"

/* A module after the pooling: Dense, or else Normalize. */
typedef struct SentenceModule {
    bool is_dense, has_bias;
    size_t inputs, outputs;
    Activation activation;
    Layer layer; /* once the model is built */
} SentenceModule;

typedef struct SentenceModel {
    EmbedReading reading;
    size_t longest; /* tokens of a text, with the special ones */

    PoolingMode modes[POOLING_MODES]; /* their results are concatenated */
    size_t mode_count;
    bool pools_prompt;
    uint32_t unpooled[TEXT_USES]; /* a text's first tokens that are left out; the head sets these */

    SentenceModule modules[MOST_LATER_MODULES];
    size_t module_count;
    size_t dimension;      /* of the last module's result */
    size_t kept_dimension; /* of a prediction: truncate_dim may make it smaller */
    Similarity similarity; /* never auto */
} SentenceModel;

/* Refuses by name whatever is not supported. `model` starts zeroed. */
bool embed_modules_read(SentenceModel *model, const json_t *files, const ModelConfig *shape,
                        const Config *config, Error *error);

/* Replaces the module files among `files` by those of the model as the config changes it. */
bool embed_modules_write(json_t *files, const Config *config, Error *error);

/* What the loss multiplies similarities by. */
float embed_loss_scale(const SentenceModel *model, const Config *config);

static inline SentenceModel *sentence_model(const TextModel *text)
{
    return text->codec.settings;
}
