/* score.precision = int8: a loaded model's linear layers get weights in 8 bits. */
#pragma once

#include "trainer/model/model.h"

/* Quantizes each parameter as its Int8Use says. The model must be on the CPU, and can then only
 * score. */
bool model_quantize_layers(Model *model, Error *error);
