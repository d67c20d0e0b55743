/* Turns the body of a request to /score or /rank into its reply, and counts what was done. It knows
 * nothing of connections. Any thread may call, and gets a scorer of its own. */
#pragma once

#include "trainer/model/inference/hot_reload.h"
#include "trainer/serve/batch_policy.h"

#include <stdatomic.h>

typedef enum Route { ROUTE_SCORE, ROUTE_RANK, SCORING_ROUTES } Route;

typedef enum Outcome {
    OUTCOME_OK,
    OUTCOME_BAD,
    OUTCOME_DENIED,
    OUTCOME_TOO_LARGE,
    OUTCOME_UNAVAILABLE,
    OUTCOMES
} Outcome;

/* The HTTP status of each. */
extern const unsigned OUTCOME_STATUSES[OUTCOMES];

typedef struct RouteCounts {
    _Atomic uint64_t outcomes[OUTCOMES]; /* the server counts these as it replies */
    _Atomic uint64_t rows, microseconds;
} RouteCounts;

typedef struct Scoring {
    HotReload *reload;
    pthread_key_t scorer;
    RouteCounts counts[SCORING_ROUTES];
    _Atomic uint64_t ignored;
    BatchPolicy batching;
    _Atomic bool is_on_gpu; /* the text model that answered last */
} Scoring;

typedef struct Reply {
    Outcome outcome;
    uint64_t version;
    size_t ignored;
    double seconds;          /* that it took to make */
    char why[sizeof(Error)]; /* unless the outcome is OUTCOME_OK */
} Reply;

/* Start from a zeroed one. Close it after the threads that used it have ended. */
void scoring_open(Scoring *scoring, HotReload *reload, double batch_budget);
void scoring_close(Scoring *scoring);

/* `body` is padded like any Bytes that was appended to. On success it holds the reply's text. */
void scoring_answer(Scoring *scoring, Route route, Bytes *body, Reply *reply);

/* Answers up to MOST_BATCHED_REQUESTS requests to /score, each as scoring_answer would. */
void scoring_answer_batch(Scoring *scoring, Bytes *const *bodies, Reply *const *replies,
                          size_t count);

/* Appends the counts in Prometheus's format. */
void scoring_write_metrics(const Scoring *scoring, Bytes *page);

/* Runs a function that writes a text, under a recovery point. Returns false if memory ran out. */
bool scoring_try_write(Recoverable *write, void *argument, Error *error);
