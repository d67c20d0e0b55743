/* Predicts a probability for each label, and a value for each target, of a click model. */
#pragma once

#include "trainer/model/pass.h"
#include "trainer/model/predictor.h"

Predictor *ctr_predictor_open(Model *model, Pass *pass, Error *error);

/* The logits of the last examples that were predicted: [labels][examples]. A target has its
 * predicted values here. */
const float *ctr_predictor_logits(const Predictor *predictor);
