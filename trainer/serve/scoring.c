#include "trainer/serve/scoring.h"

#include "trainer/model/inference/scorer.h"
#include "trainer/serve/http.h"

#include <stdio.h>

const unsigned OUTCOME_STATUSES[OUTCOMES] = {MHD_HTTP_OK, MHD_HTTP_BAD_REQUEST,
                                             MHD_HTTP_UNAUTHORIZED, MHD_HTTP_CONTENT_TOO_LARGE,
                                             MHD_HTTP_SERVICE_UNAVAILABLE};

static void end_scorer(void *scorer)
{
    scorer_destroy(scorer);
}

void scoring_open(Scoring *scoring, HotReload *reload, double batch_budget)
{
    scoring->batching.budget = batch_budget;
    scoring->reload = reload;
    pthread_key_create(&scoring->scorer, end_scorer);
}

void scoring_close(Scoring *scoring)
{
    pthread_key_delete(scoring->scorer);
}

static Scorer *scorer_of_thread(const Scoring *scoring, Error *error)
{
    Scorer *scorer = pthread_getspecific(scoring->scorer);
    if (scorer)
        return scorer;
    scorer = scorer_create(scoring->reload, error);
    if (scorer && pthread_setspecific(scoring->scorer, scorer) != 0) {
        scorer_destroy(scorer);
        error_set(error, "out of memory");
        return NULL;
    }
    return scorer;
}

bool scoring_try_write(Recoverable *write, void *argument, Error *error)
{
    Resources resources = {0};
    RunResult result = recovery_run(&resources, write, argument, error);
    resources_close(&resources);
    return result == RUN_SUCCEEDED;
}

typedef struct ReplyText {
    Route route;
    Scores scores;
    Bytes *text; /* the request's buffer, which the request still owns after a failure */
} ReplyText;

static bool write_text(void *argument, Error *error)
{
    (void)error;
    const ReplyText *reply = argument;
    reply->text->size = 0;
    if (reply->route == ROUTE_RANK)
        ranking_print(reply->scores.ranking, reply->scores.request, reply->text);
    else
        predictions_print(reply->scores.predictions, reply->text);
    return true;
}

static void count_reply(Scoring *scoring, Route route, const Reply *reply, size_t rows)
{
    scoring->ignored += reply->ignored;
    scoring->counts[route].rows += rows;
}

void scoring_answer(Scoring *scoring, Route route, Bytes *body, Reply *reply)
{
    double start = clock_seconds();
    Error error;
    size_t bytes = body->size;
    ReplyText text = {route, .text = body};
    ScoreFunction *score = route == ROUTE_RANK ? scorer_rank : scorer_score;
    Scorer *scorer = scorer_of_thread(scoring, &error);
    if (!scorer || !score(scorer, body->data, body->size, &text.scores, &error) ||
        !scoring_try_write(write_text, &text, &error)) {
        reply->outcome = error.kind == ERROR_USAGE ? OUTCOME_BAD : OUTCOME_UNAVAILABLE;
        snprintf(reply->why, sizeof reply->why, "%s%s%s", error.message, *error.hint ? "\n" : "",
                 error.hint);
        return;
    }
    reply->outcome = OUTCOME_OK;
    reply->version = text.scores.version;
    reply->ignored = text.scores.ignored;
    reply->seconds = clock_seconds() - start;
    count_reply(scoring, route, reply, text.scores.predictions->count);
    scoring->counts[route].microseconds += (uint64_t)(reply->seconds * 1e6);
    if (text.scores.can_batch) {
        scoring->is_on_gpu = text.scores.is_on_gpu;
        batch_policy_learn(&scoring->batching, 1, bytes, reply->seconds);
    } else {
        batch_policy_forget(&scoring->batching);
    }
}

static void take_reply(Scoring *scoring, const BatchedRequest *request, const Scores *scores,
                       Bytes *body, Reply *reply)
{
    body->size = 0;
    const char *lines = request->size ? scores->predictions->lines.data + request->first_byte : "";
    if (!bytes_try_append(body, lines, request->size)) {
        reply->outcome = OUTCOME_UNAVAILABLE;
        snprintf(reply->why, sizeof reply->why, "out of memory, writing the reply");
        return;
    }
    reply->outcome = OUTCOME_OK;
    reply->version = scores->version;
    reply->ignored = request->ignored;
    count_reply(scoring, ROUTE_SCORE, reply, request->records);
}

/* A request that the batch has not scored is then scored alone, which gives it its own error. */
void scoring_answer_batch(Scoring *scoring, Bytes *const *bodies, Reply *const *replies,
                          size_t count)
{
    double start = clock_seconds();
    BatchedRequest requests[MOST_BATCHED_REQUESTS];
    for (size_t i = 0; i < count; i++)
        requests[i] = (BatchedRequest){.text = {bodies[i]->data, bodies[i]->size}};
    Error error;
    Scores scores;
    Scorer *scorer = scorer_of_thread(scoring, &error);
    bool is_scored = scorer && scorer_score_batch(scorer, requests, count, &scores, &error);
    double seconds = clock_seconds() - start;

    size_t answered = 0, bytes = 0;
    for (size_t i = 0; is_scored && i < count; i++) {
        if (!requests[i].is_scored)
            continue;
        answered++;
        bytes += requests[i].text.size;
        replies[i]->seconds = seconds;
        take_reply(scoring, &requests[i], &scores, bodies[i], replies[i]);
    }
    if (answered) {
        scoring->counts[ROUTE_SCORE].microseconds += (uint64_t)(seconds * 1e6);
        batch_policy_learn(&scoring->batching, answered, bytes, seconds);
    }
    for (size_t i = 0; i < count; i++)
        if (!is_scored || !requests[i].is_scored)
            scoring_answer(scoring, ROUTE_SCORE, bodies[i], replies[i]);
}

static void write_outcomes(Bytes *page, const char *name, const char *help,
                           const RouteCounts *counts)
{
    prometheus_describe(page, name, help);
    for (Outcome outcome = 0; outcome < OUTCOMES; outcome++) {
        char status[12];
        snprintf(status, sizeof status, "%u", OUTCOME_STATUSES[outcome]);
        prometheus_sample(page, name, "status", status, (double)counts->outcomes[outcome]);
    }
}

void scoring_write_metrics(const Scoring *scoring, Bytes *page)
{
    const RouteCounts *score = &scoring->counts[ROUTE_SCORE], *rank = &scoring->counts[ROUTE_RANK];
    write_outcomes(page, "requests_total", "Requests to /score, by status.", score);
    prometheus_single(page, "rows_scored_total", "Examples scored by /score.", (double)score->rows);
    prometheus_single(page, "scoring_seconds_total", "Time that /score spent on its replies.",
                      (double)score->microseconds / 1e6);
    write_outcomes(page, "rank_requests_total", "Requests to /rank, by status.", rank);
    prometheus_single(page, "candidates_ranked_total", "Candidates scored by /rank.",
                      (double)rank->rows);
    prometheus_single(page, "ranking_seconds_total", "Time that /rank spent on its replies.",
                      (double)rank->microseconds / 1e6);
    prometheus_single(page, "ignored_values_total",
                      "Values in requests whose names are not fields.", (double)scoring->ignored);
    batch_policy_write_metrics(&scoring->batching, page);
}
