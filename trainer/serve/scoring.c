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

void scoring_open(Scoring *scoring, HotReload *reload)
{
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

void scoring_answer(Scoring *scoring, Route route, Bytes *body, Reply *reply)
{
    double start = clock_seconds();
    Error error;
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
    scoring->ignored += reply->ignored;
    scoring->counts[route].rows += text.scores.predictions->count;
    scoring->counts[route].microseconds += (uint64_t)(reply->seconds * 1e6);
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
}
