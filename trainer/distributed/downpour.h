/* The rules of PaddlePaddle's Downpour server. An id has counts of its shows and clicks, which give
 * it a score. The score earns it an embedding and a place among what is published, and decays by
 * the day until the id is deleted. */
#pragma once

#include "trainer/loop/learner.h"

/* Before the model is made; and on a server, before its first step. */
void downpour_adjust(Optimizer *optimizer, ModelOptions *training);
void downpour_start(Model *model);

/* Applies the gradients of the job's pass. `day` is the caller's, and starts at 0. */
void downpour_update(Learner *learner, const BatchTotals *totals, uint64_t *day);

/* A bit for each row to publish, for the caller to free. If `is_head`, they count as published. */
uint64_t *downpour_choose(const Model *model, Group group, bool is_delta, bool is_head);
