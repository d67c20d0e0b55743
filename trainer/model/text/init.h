/* The initial values of a text model's parameters. */
#pragma once

#include "trainer/model/model.h"

void text_model_initialise(const Model *model, const Parameter *parameter);
