/* ERNIE-Doc's weights as Paddle saves them. The original release has a file for each variable.
 * PaddleNLP has names of its own, in model_state.pdparams or in model.safetensors. */
#pragma once

#include "pipeline/base/files.h"
#include "trainer/model/io/pickled_arrays.h"
#include "trainer/model/io/safetensors.h"
#include "trainer/model/model.h"
#include "trainer/model/text/param_names.h"

typedef enum LoadResult { LOAD_DONE, LOAD_MISSING, LOAD_FAILED } LoadResult;

typedef struct PaddleWeights {
    Path path; /* of the variables' folder, or of the pickle */
    const TensorFile *file;
    Bytes pickle;
    PickledArrays arrays;
} PaddleWeights;

bool paddle_weights_has_names(const TensorFile *file);

/* Refuses the settings of config.json that ask for another model than the published one. */
bool paddle_weights_check(const json_t *settings, Error *error);

/* `file` is the folder's safetensors file, or NULL. Close the weights even if this fails. */
bool paddle_weights_open(PaddleWeights *weights, const char *folder, const TensorFile *file,
                         Error *error);
void paddle_weights_close(PaddleWeights *weights);

/* PaddleNLP calls the head of every task `linear`, so that is read only with `has_same_task`. */
LoadResult paddle_weights_read(const PaddleWeights *weights, ParameterId id,
                               const Parameter *parameter, bool has_same_task, float *values,
                               Error *error);
