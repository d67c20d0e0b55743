/* report.html: how a job has gone, on one page. */
#pragma once

#include "trainer/loop/learner.h"
#include "trainer/telemetry/history.h"

typedef enum Stage { STAGE_TRAINING, STAGE_STOPPED, STAGE_FINISHED } Stage;

/* The state's metrics must be up to date. Failing to write the page is only a warning. */
void report_write(const Learner *learner, const History *history, Stage stage);
