/* One training step: get a batch, score it, learn from it, and move the position past it. */
#pragma once

#include "trainer/loop/job.h"

/* What a step needs to know of its batch as a whole. */
typedef struct Round {
    uint64_t rows, fingerprint;
    double weight, clicks[MOST_LABELS];
    int64_t time;
    uint64_t is_first; /* of the job, so that its click rate sets the output's bias */
    uint64_t steps;    /* in geo mode, where it stands for several */
    uint64_t tokens;
} Round;

Round round_of(const Model *model, const Features *features);

/* How a trainer steps when other processes hold some of the model. */
typedef struct Strategy Strategy;
struct Strategy {
    Remote remote;
    Job *job;
    size_t peers; /* a mean loss is over the round's rows times this */

    /* Does what pass_begin and pass_send do. It may make the round that of all the trainers. */
    bool (*begin)(Strategy *strategy, Features *features, Round *round, Error *error);
    bool (*update)(Strategy *strategy, Error *error);
    void (*close)(Strategy *strategy);

    /* The rest may be NULL. */
    void (*start)(Strategy *strategy); /* once the model is loaded */
    void (*request)(Strategy *strategy,
                    Features *features);              /* asks ahead for what `begin` will need */
    bool (*settle)(Strategy *strategy, Error *error); /* waits until all its updates are applied */
    bool (*assist)(Strategy *strategy, Error *error); /* does its part while the leader scores */
    bool (*is_healthy)(Strategy *strategy,
                       Error *error); /* is asked now and then during any wait */
};

typedef enum StopReason {
    STOP_REASON_NONE,
    STOP_REASON_DONE,
    STOP_REASON_STOPPED,
    STOP_REASON_BAD_INPUT,
    STOP_REASON_BROKEN
} StopReason;

/* All of it, for a job of one process. With no batch in sight, it soon returns. */
StopReason step_take(Job *job, Error *error);

/* The pieces. `fetch` waits only briefly, and not at all unless it is `patient`. */
Next step_fetch(Job *job, bool patient, Batch **batch, Error *error);
bool step_learn(Job *job, Features *features, Error *error);
void step_advance(Job *job, const Batch *batch);

/* A Strategy.begin, for a model whose rows are all in this process. */
bool step_begin_alone(Job *job, Features *features, Round *round, Error *error);

/* For whoever holds rows: moves job->clock on for a batch of this time. */
void step_set_clock(Job *job, int64_t time);

/* Whether the round is to set the bias, and doing so. */
bool step_sets_bias(const Job *job);
void step_set_bias(const Job *job, const Round *round);
