/* A job's curves. This run's are sampled a few times a second, and those of the runs before it come
 * from metrics.jsonl. */
#pragma once

#include "trainer/telemetry/progress.h"
#include "trainer/telemetry/curve.h"

/* The score is AUC for clicks, and accuracy for texts. The answers are dev's F1 or BLEU. */
typedef struct Course {
    Curve loss, score, speed, dev_loss, dev_score, answers;
    json_t *dev, *test; /* the latest evaluations, or NULL */
    Milestone sampled;
    uint64_t examples; /* of the last line that was read back */
} Course;

Course *course_open(const Job *job);
void course_close(Course *course);

/* Needs a fresh job_read_tally. */
void course_sample(Course *course, const Job *job);

/* Takes in a line of metrics.jsonl. */
void course_add(Course *course, const Job *job, json_t *event);
