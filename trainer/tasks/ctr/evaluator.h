/* All that an evaluation says of a click model: each label's metrics, the AUC within groups, and
 * what [eval] asks for. */
#pragma once

#include "pipeline/loader/format.h"
#include "trainer/tasks/metrics.h"
#include "trainer/model/model.h"

typedef struct Assessment Assessment;

/* It may set the decoding's witness. */
Assessment *assessment_create(Pass *pass, Model *model, Decoding *decoding, Error *error);

/* The logits are as pass_score gives them, and are spoiled. */
bool assessment_add(Assessment *assessment, const Examples *examples, float *logits, Error *error);

/* Frees it. */
json_t *assessment_finish(Assessment *assessment);
