/* All that an evaluation says of a click model: each label's metrics, the AUC within groups, and
 * the slices and field importances that [eval] asks for. */
#pragma once

#include "trainer/tasks/training_task.h"

Evaluator *ctr_evaluator_open(const EvaluatorOptions *options, Error *error);
