/* The evaluators of classify, for classes and for scores. */
#pragma once

#include "trainer/tasks/training_task.h"

/* For one class and for several labels. */
Evaluator *classify_open_class_evaluator(const EvaluatorOptions *options, Error *error);

/* For a regression and for a reranker. */
Evaluator *classify_open_score_evaluator(const EvaluatorOptions *options, Error *error);
