/* Starts a text model from the weights of another: one of ours, one of Hugging Face's, or
 * ERNIE-Doc's folder with a file for each variable. */
#pragma once

#include "trainer/model/io/model_dir.h"
#include "trainer/model/model.h"

/* As model_dir_open, for any of the three. Only ours has a `model`, and Paddle's has no `weights`.
 */
bool pretrained_open(ModelDir *dir, const char *folder, Error *error);

/* Fails if its config.json calls for far more weights than it has. pretrained_open does this. */
bool pretrained_check_size(const ModelDir *dir, const char *folder, Error *error);

/* Whatever the folder lacks of the encoder is an error. If it `may_add`, a head that it lacks or
 * that has other classes is made new, and so is what ERNIE-Doc has beyond BERT. */
bool pretrained_import(Model *model, const ModelDir *dir, const char *folder, bool may_add,
                       Error *error);
