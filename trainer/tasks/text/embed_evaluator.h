/* Measures sentence embeddings: by correlation if the records have scores, and else by retrieval.
 */
#pragma once

#include "trainer/tasks/training_task.h"

Evaluator *embed_evaluator_open(const EvaluatorOptions *options, Error *error);

/* The error for data in which only some records have a score. Returns false. */
bool embed_refuse_mixture(Error *error);
