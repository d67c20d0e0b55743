/* Scores the candidates of a request to rank, and does the context's work once.
 *
 * A field *varies* if some candidate names it, or if it is looked up or computed from a field that
 * varies. A cross varies if one of its fields does. The first row of each batch is the context,
 * with the ids of the features that do not vary, and the other rows have only the ids that vary
 * (see Features.context). So a candidate's record needs only those of the context's fields that a
 * varying feature reads. Those and the varying fields are the *carried* ones.
 *
 * Some models would magnify the rounding of that. Their batches hold whole merged records. */
#pragma once

#include "pipeline/features/enrich.h"
#include "readers/formats/rank_request.h"
#include "trainer/model/predictor.h"

typedef struct CandidateScorer CandidateScorer;

/* The predictor must outlive it. The model is needed only while it scores. */
CandidateScorer *candidates_open(const Model *model, Predictor *predictor);
void candidates_close(CandidateScorer *scorer); /* which may be NULL */

/* Appends a prediction for each candidate, in the request's order. */
bool candidates_score(CandidateScorer *scorer, const RankRequest *request, Predictions *predictions,
                      Error *error);
