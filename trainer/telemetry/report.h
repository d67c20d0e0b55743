/* report.html: how a job has gone, on one page. */
#pragma once

#include "trainer/loop/job.h"

typedef enum Stage { STAGE_TRAINING, STAGE_STOPPED, STAGE_FINISHED } Stage;

/* Needs a fresh job_read_metrics. The page is a convenience, so failing to write it is only a
 * warning. */
void report_write(const Job *job, Stage stage);
