/* The decoded records of several requests for a text model, which are predicted together. A
 * record's prediction is the line that it would get in a request of its own. */
#pragma once

#include "readers/formats/scan.h"
#include "trainer/model/predictor.h"

typedef struct BatchedRequest {
    Slice text; /* padded like Bytes */

    /* The results. A request that has failed has no others. */
    bool is_scored;
    size_t records, ignored;
    size_t first_byte, size; /* of its lines, among those of the whole batch */
    size_t good_records;     /* the others are bad records within data.max_bad */
} BatchedRequest;

/* Start from a zeroed one. */
typedef struct RequestBatch {
    Examples examples;
    uint64_t *positions; /* of each example among the records of its request */
    size_t position_capacity;
    Predictions predictions; /* of the examples */
} RequestBatch;

/* Empties it. After a change of model, free it first. */
void request_batch_begin(RequestBatch *batch, const Model *model);
void request_batch_free(RequestBatch *batch);

/* Adds records that follow one another in their request, from `position` on. */
void request_batch_add(RequestBatch *batch, const Examples *records, uint64_t position);

/* Predicts all that was added, which must be the good records of the scored requests, in order.
 * Fills `all` with those requests' lines, and sets where each request's lines are. */
bool request_batch_predict(RequestBatch *batch, const Model *model, Predictor *predictor,
                           BatchedRequest *requests, size_t count, Predictions *all, Error *error);
