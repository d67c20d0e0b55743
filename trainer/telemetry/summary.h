/* summary.json: what a job has done, and how good its model is. */
#pragma once

#include "trainer/loop/learner.h"

/* The metrics of all that was trained, over all runs. */
json_t *summary_of_training(const Learner *learner);

/* The members of `extras`, such as the results on dev and test, come last. */
bool summary_write(const Learner *learner, json_t *extras, Error *error);
