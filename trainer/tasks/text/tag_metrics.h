/* The evaluator of the task tag. An entity is correct if its type and its first and last words are,
 * as in seqeval. Accuracy is that of the words' tags. */
#pragma once

#include "trainer/tasks/training_task.h"

Evaluator *tag_open_evaluator(const EvaluatorOptions *options, Error *error);
