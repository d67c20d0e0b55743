/* All that one run of `pipeline -c` owns, in three parts: the settings, which are constant; the
 * training state, which only the loop writes; and the services that the loop calls. Only job.c,
 * which opens them, and train.c, which is the loop, see the whole. A service is given the parts
 * that it needs. */
#pragma once

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/checkpoint/publisher.h"
#include "trainer/checkpoint/uploader.h"
#include "trainer/distributed/coordinator.h"
#include "trainer/loop/challengers.h"
#include "trainer/loop/guard.h"
#include "trainer/tasks/lookup_files.h"
#include "trainer/telemetry/monitor.h"

typedef struct Job {
    JobSettings settings;
    TrainState state;

    /* Every process has these, except that a parameter server has no loader. */
    Output output;
    Learner learner;
    Challengers *challengers; /* NULL if the config has only one model */
    ResolveStage resolving;
    LookupFiles *lookups; /* NULL if the model has no store */
    DataLoader *loader;
    Stepper *stepper;
    Rollback *rollback; /* NULL without a guard */
    Snapshots snapshots;

    /* In a job of several processes. Only the leader has a coordinator. */
    ProcessGroup *processes;
    Worker worker;
    Coordinator *coordinator;

    /* The leader's. The last four are NULL unless they are configured. */
    JsonlLog metrics, rejects;
    CheckpointWriter checkpoints;
    Publisher *publisher;
    Uploader *uploader;
    Monitor *monitor;
    Guard *guard;
} Job;

/* Restores the job from its output folder, if there is a checkpoint, and starts reading. */
Job *job_open(const Config *config, JobFlags flags, Error *error);

/* Both may be NULL. */
void job_close(Job *job, const Error *failure);
