/* Reports training progress: a bar on a terminal, plain lines elsewhere, and the same values in
 * metrics.jsonl. "Recent" means since the previous line. The state's metrics must be up to
 * date. */
#pragma once

#include "trainer/loop/learner.h"
#include "trainer/telemetry/jsonl_log.h"
#include "trainer/telemetry/milestone.h"

typedef struct Progress {
    const Learner *learner;
    DataLoader *loader;
    JsonlLog *log;

    /* As of the last line. */
    Milestone since;
    double time, waited;
} Progress;

void progress_start(Progress *progress, const Learner *learner, DataLoader *loader, JsonlLog *log);

/* Redraws the bar, if there is a terminal. */
void progress_draw(const Progress *progress);

/* Writes a line, if there has been a step since the last one. */
bool progress_log(Progress *progress, Error *error);

/* Logs how the finished job did. `first_step` is where this run started. */
void progress_log_end(const Learner *learner, uint64_t first_step, const char *model_folder,
                      const char *rejects_path);
