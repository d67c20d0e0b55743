/* The training loop: take a step, and then do whatever is due. In a job of several processes only
 * the leader runs it, and the others obey the leader. */
#pragma once

#include "trainer/loop/job.h"

/* Trains to the end, or until a signal or a failure, and saves what was learned. */
bool job_train(Job *job, Error *error);
