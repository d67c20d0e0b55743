/* A family of text models: a model_type of config.json, and how it differs from BERT. To add one,
 * add a file to this folder and its name to FAMILIES. */
#pragma once

#include "pipeline/base/json.h"

#define FAMILIES(X) \
    X(bert)         \
    X(distilbert)   \
    X(roberta)      \
    X(xlm_roberta) X(camembert) X(data2vec_text) X(mpnet) X(modernbert) X(ernie_doc) X(translator)

/* The kinds of parameter in a text model. */
typedef enum ParameterKind {
    PARAMETER_WORDS,
    PARAMETER_POSITIONS,
    PARAMETER_RELATIVE_BIAS,
    PARAMETER_GLOBAL_ANGLES,
    PARAMETER_LOCAL_ANGLES,
    PARAMETER_SEGMENTS,
    PARAMETER_EMBEDDING_NORM,
    PARAMETER_POSITION_NORM,
    PARAMETER_QUERY,
    PARAMETER_KEY,
    PARAMETER_VALUE,
    PARAMETER_QUERY_KEY_VALUE,
    PARAMETER_OUTPUT_PROJECTION,
    PARAMETER_ATTENTION_NORM,
    PARAMETER_RELATIVE_POSITION,
    PARAMETER_CONTENT_BIAS,
    PARAMETER_POSITION_BIAS,
    PARAMETER_INNER,
    PARAMETER_OUTER,
    PARAMETER_LAYER_NORM,
    PARAMETER_LAST_NORM,
    PARAMETER_POOLER,
    PARAMETER_POOLER_NORM,
    PARAMETER_CLASSES,
    PARAMETER_TOKEN_CLASSES,
    PARAMETER_SPANS,
    PARAMETER_OUTPUT,
    PARAMETER_DENSE_MODULE, /* of sentence-transformers; its layer is the module's number */
    PARAMETER_KINDS
} ParameterKind;

struct Builder;
struct Forward;
struct ModelConfig;
struct Stack;
struct Tensor;

typedef struct Family {
    const char *type, *class; /* its model_type, and how its architectures begin */

    /* Adjusts a ModelConfig that has been read as if it were BERT's. May be NULL. */
    void (*read)(const json_t *settings, struct ModelConfig *shape);

    /* Runs the encoder. If the batch has pooled tokens, it returns only their rows. */
    struct Tensor *(*encode)(struct Forward *forward);

    /* The parameters' names, where they differ from BERT's. In a name, ^ stands for the prefix, #
     * for the layer's number, @ for "encoder" or "decoder", and & for "self" or "cross". */
    const char *prefix, *names[PARAMETER_KINDS];

    /* The rest may be NULL. `check` refuses settings that `read` cannot obey. */
    bool (*check)(const json_t *settings, const struct ModelConfig *shape, Error *error);

    /* Adjusts the config.json of a new model, which has been written as if it were BERT's. */
    void (*describe)(json_t *settings);

    /* Adds the encoder's parameters, if they are not BERT's. */
    void (*build)(struct Builder *builder, const struct ModelConfig *shape, struct Stack *stack);
} Family;

#define FAMILY_DECLARE(name) extern const Family family_##name;
FAMILIES(FAMILY_DECLARE)

/* The two families that have extra parameters and inputs. */
#define FAMILY_ERNIE_DOC (&family_ernie_doc)
#define FAMILY_TRANSLATOR (&family_translator)
