/* Beam search over many sentences at once. Each step runs the decoder on one token of each live
 * hypothesis, which inherits its parent's cached keys and values. */
#pragma once

#include "trainer/model/text/predictor.h"

Predictor *beam_predictor_open(Model *model, Pass *pass, Error *error);
