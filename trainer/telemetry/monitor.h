/* /metrics and /healthz for a training job. The trainer writes the page a few times a second, and
 * the server's thread only copies it out, so a scrape never touches the job. All but `open` accept
 * NULL. */
#pragma once

#include "trainer/loop/learner.h"

typedef struct Monitor Monitor;

Monitor *monitor_open(const Config *config, Error *error);
void monitor_close(Monitor *monitor);

/* What the page says of the job's services. */
typedef struct ServiceStatus {
    DataLoader *loader;
    Partition inputs; /* those that this trainer reads */
    double saved_at;  /* in clock_seconds */
    uint64_t published_version;
    bool is_withholding;
} ServiceStatus;

/* The state's metrics must be fresh. */
void monitor_update(Monitor *monitor, const Learner *learner, const ServiceStatus *status);
