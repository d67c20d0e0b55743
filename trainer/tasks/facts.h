/* Gathers the facts that decide which keys apply to a run. See pipeline/config/scope.h. */
#pragma once

#include "pipeline/config/scope.h"
#include "trainer/model/model.h"

/* What the config alone says of a training job. */
Facts facts_of_config(const Config *config);

/* For a command that scores these inputs; or with NULL, the bodies of requests. */
Facts facts_of_scoring(const char *command, const Model *model, const Strings *inputs);

/* Adds the model's type and its device. */
void facts_add_model(Facts *facts, const Model *model);
