/* /metrics and /healthz for a training job. The training thread writes the page a few times a
 * second, and the HTTP thread only copies it out, so a scrape never touches the job's state. */
#pragma once

#include "trainer/loop/learner.h"
#include "trainer/telemetry/input_status.h"
#include "trainer/telemetry/process_stats.h"

typedef struct Monitor Monitor;

Monitor *monitor_open(const Config *config, Error *error);
void monitor_close(Monitor *monitor); /* which may be NULL */

/* The state of the data loader, the checkpoint writer and the publisher, for the page. */
typedef struct ServiceStatus {
    DataLoader *loader;
    InputStatus inputs;            /* of all trainers */
    const ProcessStats *processes; /* NULL if the job has one process */
    double saved_at;               /* in clock_seconds */
    uint64_t published_version;
    bool is_withholding;
} ServiceStatus;

/* Rewrites the page. The state's metrics must be up to date. */
void monitor_update(Monitor *monitor, const Learner *learner, const ServiceStatus *status);
