/* How the processes of a job agree on their model and on where to start. The functions are in the
 * order in which a job calls them. */
#pragma once

#include "trainer/distributed/process_group.h"
#include "trainer/loop/learner.h"

/* The leader sends the model's files, if it has any, and the schedule's length. The
 * others wait for them. */
void startup_send_files(ProcessGroup *processes, const json_t *files, uint64_t schedule_length);
json_t *startup_await_files(ProcessGroup *processes, uint64_t *schedule_length, Error *error);

/* Changes the options and the optimiser for this process's part of the model. */
void startup_divide_model(const ProcessGroup *processes, Optimizer *optimizer,
                          ModelOptions *options);

/* Refuses a model that this group cannot train, and else sets up the model's collator. */
bool startup_prepare_model(const ProcessGroup *processes, Model *model, Error *error);

typedef struct StartPoint {
    uint64_t resumes, step;   /* whether there is a checkpoint, and its step */
    uint64_t schedule_origin; /* Optimizer.origin */
    uint64_t inputs;          /* a checksum of the inputs that the leader has found */
} StartPoint;

/* The leader sends the StartPoint once the output folder is ready. */
void startup_announce(ProcessGroup *processes, const Learner *learner, const Output *output,
                      const DataLoader *loader);

/* The other processes wait for the StartPoint. Each trainer then checks that it has found the same
 * inputs. */
bool startup_await(ProcessGroup *processes, Model *model, StartPoint *start, Error *error);
bool startup_check_inputs(const StartPoint *start, const Config *config, const DataLoader *loader,
                          Error *error);
