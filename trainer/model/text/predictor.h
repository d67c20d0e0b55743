/* Code that the text tasks' predictors share: it cuts records into windows, and runs those. A
 * predictor has its own pass and its own ERNIE-Doc memory, so it does not affect training. */
#pragma once

#include "trainer/model/pass.h"
#include "trainer/model/predictor.h"
#include "trainer/model/text/text.h"

/* A task's own struct starts with this. */
typedef struct TextPredictor {
    Predictor base;
    const TextModel *text;
    const Config *config;
    Pass pass;
    size_t members; /* of the model's ensemble; 1 for a single model */
    Collator collator;
    Features features;
    TextCodec codec;
    Items items;
    Examples windows;
    MetricAccumulator *accumulator;
    float *memory, *logits;
    size_t logit_capacity;
} TextPredictor;

/* Allocates `size` zeroed bytes that start with a TextPredictor. `base` has the task's functions.
 */
Predictor *text_predictor_open(size_t size, Predictor base, Model *model, Device *device,
                               Error *error);

/* Usable as Predictor.close, or as the last step of one. */
void text_predictor_close(Predictor *predictor);

/* Is called for each window that is not padding, while `windows` and `logits` hold its batch. */
typedef void WindowReader(void *context, const TextPredictor *predictor, size_t window,
                          size_t record);

/* Runs all the records' windows. `read` may be NULL. */
bool text_predictor_run(TextPredictor *predictor, const Examples *records, WindowReader *read,
                        void *context, Error *error);

/* The mean loss of all the labelled windows that it has run. */
double text_predictor_loss(const TextPredictor *predictor);
