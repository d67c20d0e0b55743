/* Settles a new classifier's head: its objective and its labels. They come from [model] and
 * [fields], from the head of model.init, and from the training data. */
#pragma once

#include "trainer/tasks/text/model_init.h"

/* ModelInit.prepare and ModelInit.adjust. */
bool classify_prepare_scan(ModelDraft *draft, Error *error);
bool classify_choose_head(ModelDraft *draft, Error *error);
