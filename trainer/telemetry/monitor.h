/* /metrics and /healthz for a training job. The training thread writes the page a few times a
 * second, and the HTTP thread only copies it out, so a scrape never touches the job's state. Every
 * function but monitor_open accepts a NULL monitor. */
#pragma once

#include "trainer/loop/learner.h"

typedef struct Monitor Monitor;

Monitor *monitor_open(const Config *config, Error *error);
void monitor_close(Monitor *monitor);

/* The state of the data loader, the checkpoint writer and the publisher, for the page. */
typedef struct ServiceStatus {
    DataLoader *loader;
    Partition inputs; /* those that this trainer reads */
    double saved_at;  /* in clock_seconds */
    uint64_t published_version;
    bool is_withholding;
} ServiceStatus;

/* Rewrites the page. The state's metrics must be up to date. */
void monitor_update(Monitor *monitor, const Learner *learner, const ServiceStatus *status);
