/* Initialises a text model from pretrained weights: this program's own, Hugging Face's, or a Paddle
 * checkpoint of ERNIE-Doc, which has a file for each variable. */
#pragma once

#include "trainer/model/io/model_dir.h"
#include "trainer/model/model.h"

/* Like model_dir_open, for any of the three. Only this program's folder has a `model`, and Paddle's
 * has no `weights`. */
bool pretrained_open(ModelDir *dir, const char *folder, Error *error);

/* Fails if config.json describes far more weights than the folder has. pretrained_open calls this.
 */
bool pretrained_check_size(const ModelDir *dir, const char *folder, Error *error);

/* A missing encoder weight is an error. With `may_add`, new weights are drawn for a head that is
 * missing or has other classes, and for the parameters that ERNIE-Doc adds to BERT. */
bool pretrained_import(Model *model, const ModelDir *dir, const char *folder, bool may_add,
                       Error *error);
