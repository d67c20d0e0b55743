/* report.html: how a job has gone, on one page. */
#pragma once

#include "trainer/loop/learner.h"
#include "trainer/telemetry/history.h"
#include "trainer/telemetry/process_stats.h"

typedef enum JobStatus { JOB_STATUS_TRAINING, JOB_STATUS_STOPPED, JOB_STATUS_FINISHED } JobStatus;

/* The state's metrics must be up to date. `processes` is NULL if the job has one process. Failing
 * to write the page is only a warning. */
void report_write(const Learner *learner, const History *history, const ProcessStats *processes,
                  JobStatus status);
