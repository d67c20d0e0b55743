/* Predicts a probability for each label of a click model. */
#pragma once

#include "trainer/model/pass.h"
#include "trainer/model/predictor.h"

Predictor *ctr_predictor_open(Model *model, Pass *pass, Error *error);

/* Those of the last examples that it predicted: [labels][examples]. */
const float *ctr_predictor_logits(const Predictor *predictor);
