/* What each family of models calls its parameters. Ours are saved under Hugging Face's names. */
#pragma once

#include "trainer/model/text/family.h"

/* Identifies a parameter within a model. */
typedef struct ParameterId {
    ParameterKind kind;
    uint32_t layer;
    bool is_bias;
    bool is_linear;            /* it is the weight of a linear layer */
    bool is_decoder, is_cross; /* in a translator */
} ParameterId;

typedef struct ParameterName {
    char text[96];
} ParameterName;

/* Returns "" if the family has no such parameter. */
ParameterName param_name(const Family *family, ParameterId id);

/* The names that a file may use for the parameter, numbered from 0: with or without the family's
 * prefix, and with PyTorch's or TensorFlow's endings. Returns "" after the last. */
ParameterName param_name_variant(const Family *family, ParameterId id, size_t variant);

/* Fills in a pattern such as those of Family.names. A NULL pattern gives "". */
ParameterName param_name_spell(const char *pattern, const char *prefix, ParameterId id,
                               const char *ending);
