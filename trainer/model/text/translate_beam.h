/* Beam search, for many sentences at once. Each step runs the decoder on one token of each live
 * hypothesis, whose cached keys and values follow it from its parent. */
#pragma once

#include "trainer/model/text/predictor.h"

Predictor *beam_predictor_open(Model *model, Pass *pass, Error *error);
