/* /metrics and /healthz for a training job. The trainer writes the page a few times a second, and
 * the server's thread only copies it out, so a scrape never touches the job. All but `open` accept
 * NULL. */
#pragma once

#include "trainer/loop/job.h"

typedef struct Monitor Monitor;

Monitor *monitor_open(const Config *config, Error *error);
void monitor_close(Monitor *monitor);

/* Needs a fresh job_read_metrics. */
void monitor_update(Monitor *monitor, const Job *job);
