/* What the report tells the user to do, about the model's quality and about the job's speed. */
#pragma once

#include "trainer/loop/learner.h"
#include "trainer/telemetry/history.h"

/* Appends a paragraph for each fault that the held-out results show: overfitting, and predictions
 * that are too high or too low. Returns whether the model overfits. */
bool advice_write_quality(Bytes *page, const Learner *learner, const History *history);

/* HTML text for a job that spends the most time in this phase. */
const char *advice_for_phase(const Learner *learner, Phase phase);
