/* A job's curves. This run's are sampled a few times a second, and those of the runs before it come
 * from metrics.jsonl. */
#pragma once

#include "trainer/telemetry/curve.h"
#include "trainer/telemetry/progress.h"

/* The score is AUC for clicks, and accuracy for texts. The answers are dev's F1 or BLEU. */
typedef struct History {
    Curve loss, score, speed, dev_loss, dev_score, answers;
    json_t *dev, *test; /* the latest evaluations, or NULL */
    Milestone sampled;
    uint64_t examples; /* of the last line that was read back */
} History;

History *history_open(const Job *job);
void history_close(History *history);

/* Needs a fresh job_read_metrics. */
void history_sample(History *history, const Job *job);

/* Takes in a line of metrics.jsonl. */
void history_add(History *history, const Job *job, json_t *event);
