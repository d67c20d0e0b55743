/* A family of text models: a model_type of config.json, and how it differs from BERT. Each is a
 * file beside this one, and a word in FAMILIES. */
#pragma once

#include "pipeline/base/json.h"

#define FAMILIES(X) X(bert) X(distilbert) X(roberta) X(ernie_doc) X(translator)

/* The kinds of parameter in a text model. */
typedef enum Member {
    MEMBER_WORDS,
    MEMBER_POSITIONS,
    MEMBER_SEGMENTS,
    MEMBER_EMBEDDING_NORM,
    MEMBER_POSITION_NORM,
    MEMBER_QUERY,
    MEMBER_KEY,
    MEMBER_VALUE,
    MEMBER_OUTPUT_PROJECTION,
    MEMBER_ATTENTION_NORM,
    MEMBER_RELATIVE_POSITION,
    MEMBER_CONTENT_BIAS,
    MEMBER_POSITION_BIAS,
    MEMBER_INNER,
    MEMBER_OUTER,
    MEMBER_LAYER_NORM,
    MEMBER_LAST_NORM,
    MEMBER_POOLER,
    MEMBER_CLASSES,
    MEMBER_SPANS,
    MEMBER_OUTPUT,
    MEMBERS
} Member;

struct Forward;
struct ModelConfig;
struct Tensor;

typedef struct Family {
    const char *type, *class; /* its model_type, and how its architectures begin */

    /* Corrects a shape that has been read as if it were BERT's. May be NULL. */
    void (*read)(const json_t *settings, struct ModelConfig *shape);

    /* A classifier's gives only the summaries. */
    struct Tensor *(*encode)(struct Forward *forward);

    /* Its parameters' names, where they are not BERT's. In one, ^ is the prefix, # the layer's
     * number, @ "encoder" or "decoder", and & "self" or "cross". */
    const char *prefix, *names[MEMBERS];
} Family;

#define FAMILY_DECLARE(name) extern const Family family_##name;
FAMILIES(FAMILY_DECLARE)

/* The two that have parameters and inputs of their own. */
#define FAMILY_ERNIE_DOC (&family_ernie_doc)
#define FAMILY_TRANSLATOR (&family_translator)
