/* A family of text models: a model_type of config.json, and how it differs from BERT. To add one,
 * add a file to this folder and its name to FAMILIES. */
#pragma once

#include "pipeline/base/json.h"

#define FAMILIES(X) X(bert) X(distilbert) X(roberta) X(ernie_doc) X(translator)

/* The kinds of parameter in a text model. */
typedef enum ParameterKind {
    PARAMETER_WORDS,
    PARAMETER_POSITIONS,
    PARAMETER_SEGMENTS,
    PARAMETER_EMBEDDING_NORM,
    PARAMETER_POSITION_NORM,
    PARAMETER_QUERY,
    PARAMETER_KEY,
    PARAMETER_VALUE,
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
    PARAMETER_CLASSES,
    PARAMETER_TOKEN_CLASSES,
    PARAMETER_SPANS,
    PARAMETER_OUTPUT,
    PARAMETER_KINDS
} ParameterKind;

struct Forward;
struct ModelConfig;
struct Tensor;

typedef struct Family {
    const char *type, *class; /* its model_type, and how its architectures begin */

    /* Adjusts a ModelConfig that has been read as if it were BERT's. May be NULL. */
    void (*read)(const json_t *settings, struct ModelConfig *shape);

    /* Runs the encoder. For a classifier it returns only the rows of the pooled tokens. */
    struct Tensor *(*encode)(struct Forward *forward);

    /* The parameters' names, where they differ from BERT's. In a name, ^ stands for the prefix, #
     * for the layer's number, @ for "encoder" or "decoder", and & for "self" or "cross". */
    const char *prefix, *names[PARAMETER_KINDS];
} Family;

#define FAMILY_DECLARE(name) extern const Family family_##name;
FAMILIES(FAMILY_DECLARE)

/* The two families that have extra parameters and inputs. */
#define FAMILY_ERNIE_DOC (&family_ernie_doc)
#define FAMILY_TRANSLATOR (&family_translator)
