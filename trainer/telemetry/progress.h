/* Tells the user how training goes: a bar on a terminal and plain lines elsewhere, and the same in
 * metrics.jsonl. "Recent" is since the line before. */
#pragma once

#include "trainer/loop/job.h"

/* The job at some moment, from which to measure the stretch after it. */
typedef struct Milestone {
    MetricAccumulator accumulator;
    uint64_t step, examples, tokens;
    double time, seconds, waited; /* the second is the job's */
} Milestone;

/* These need a fresh job_read_metrics. */
void milestone_set(Milestone *milestone, const Job *job);
void progress_draw(const Job *job, const Milestone *since);
bool progress_log(Job *job, const Milestone *since, Error *error);

/* The last few thousand examples, whatever the pace. Start from two milestones set together. */
typedef struct Recent {
    Milestone older, newer;
} Recent;

Metrics recent_measure(Recent *recent, const Job *job);
