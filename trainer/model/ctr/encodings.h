/* What a click model learns once, from its first training examples, and then keeps in model.json:
 * the scale of each target, and with model.quantiles the quantiles of each number. */
#pragma once

#include "trainer/model/model.h"

bool encodings_are_missing(const Model *model);

/* Learns those that the model lacks. */
void encodings_learn(void *model, const Examples *examples);

/* For Task.describe and Task.recall. A field is found by its seed, wherever it now stands. */
void encodings_describe(const Model *model, json_t *metadata);
bool encodings_recall(Model *model, const json_t *metadata, Error *error);
