/* Settles the classes of a new classifier: from model.labels, from the head of model.init, or from
 * the training data. */
#pragma once

#include "trainer/tasks/text/model_init.h"

/* A ModelInit.adjust. */
bool classify_choose_labels(ModelDraft *draft, Error *error);
