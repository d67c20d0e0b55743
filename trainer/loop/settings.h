/* What a job has been asked to do. It is settled before the job opens, and never changes. */
#pragma once

#include "trainer/tasks/training_task.h"

/* From the command line. */
typedef struct JobFlags {
    bool fresh, may_continue;
    const char *from;
} JobFlags;

typedef struct JobSettings {
    const Config *config;
    const TrainingTask *task;
    JobFlags flags;

    bool keeps_best;         /* model/ is the best checkpoint on dev, and not the newest */
    size_t averaged_epochs;  /* the job ends by averaging the weights of so many; 1 for none */
    bool ages_by_time;       /* the tables' clock is the data's time in seconds, and not the step */
    bool evaluates_by_epoch; /* dev is evaluated at the end of each epoch */
    bool has_guard;
} JobSettings;

static inline JobSettings job_settings(const Config *config, JobFlags flags)
{
    const TrainingTask *task = training_task_of(config);
    Interval every = config->train.eval_every;
    bool has_dev = config->data.dev.count || config->data.dev_share > 0;
    bool keeps_best = task->keeps_best || (config->train.patience > 0 && has_dev);
    return (JobSettings){.config = config,
                         .task = task,
                         .flags = flags,
                         .keeps_best = keeps_best,
                         .has_guard = config->guard.enabled && task->can_be_guarded,
                         .averaged_epochs = task->keeps_best ? config->train.average : 1,
                         .ages_by_time = config->table.evict_after.seconds > 0,
                         .evaluates_by_epoch = keeps_best && !every.steps && every.seconds == 0};
}
