/* The rules of PaddlePaddle's Downpour server. An id has counts of its shows and clicks, which
 * give it a score. Thresholds on the score decide when the id gets an embedding and when it is
 * published. The counts decay each day, and an id whose score falls too low is deleted. */
#pragma once

#include "trainer/loop/learner.h"

/* Call `adjust` before the model is created, and `start` on a server before its first step. */
void downpour_adjust(Optimizer *optimizer, ModelOptions *options);
void downpour_start(Model *model);

/* Applies the gradients of the learner's pass. The caller keeps `day`, which starts at 0. */
void downpour_update(Learner *learner, const BatchTotals *totals, uint64_t *day);

/* Returns a bit for each row to publish, for the caller to free. With `is_head`, those rows are
 * marked as published. */
uint64_t *downpour_choose(const Model *model, Group group, bool is_delta, bool is_head);
