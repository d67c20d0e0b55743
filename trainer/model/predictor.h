/* A predictor turns decoded examples into a task's predictions. `predict`, `eval`, `serve`,
 * libpipeline and a job's evaluations all use it. It never changes the model. */
#pragma once

#include "trainer/model/model.h"

/* A task's predictions are either probabilities or lines of text. A target's value stands in the
 * place of a probability. Start from a zeroed one. */
typedef struct Predictions {
    size_t count;
    size_t width;         /* probabilities for each example, or 0 if there are lines */
    float *probabilities; /* [count][width]; NaN for a bad record */
    size_t capacity;
    Bytes lines; /* one for each example, with its newline */
} Predictions;

/* A task's own struct starts with this. */
typedef struct Predictor Predictor;
struct Predictor {
    /* If set, the caller may collate the examples with this ahead of time, on any thread. */
    const Collator *collator;

    /* The caller keeps here how many records came before, to name those that have no id. */
    uint64_t position;

    /* If set, each example's own position. The examples are then those of several requests. */
    const uint64_t *positions;

    /* Requests may be predicted together: the predictions are lines, and no record's line depends
     * on the other records. */
    bool can_batch_requests;

    /* If set, a predictor whose batches take long asks this between its passes. */
    int (*should_stop)(void);

    /* Appends a prediction for each example. `collated` may be NULL. */
    bool (*predict)(Predictor *predictor, const Examples *examples, Features *collated,
                    Predictions *predictions, Error *error);
    void (*close)(Predictor *predictor);
};

void predictor_close(Predictor *predictor); /* which may be NULL */

/* How many records came before this one of the examples being predicted. */
static inline uint64_t predictor_position(const Predictor *predictor, size_t example)
{
    return predictor->positions ? predictor->positions[example] : predictor->position + example;
}

/* False once Predictor.should_stop says so. The error then has no message. */
bool predictor_may_go_on(const Predictor *predictor, Error *error);

/* Empties them, for this model's predictions. */
void predictions_reset(Predictions *predictions, const Model *model);
void predictions_free(Predictions *predictions);

/* Counts so many more examples, and returns where their probabilities go. */
float *predictions_extend(Predictions *predictions, size_t count);

/* Appends what stands for a bad record. */
void predictions_add_missing(Predictions *predictions, const Model *model);

/* Appends a line for each, as `pipeline predict` prints it. */
void predictions_print(const Predictions *predictions, Bytes *out);

/* Appends a line: 9 significant digits, which give the float back exactly, or nan. */
void probability_append(Bytes *out, float probability);

float probability_of(float logit);
