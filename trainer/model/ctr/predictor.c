#include "trainer/model/ctr/predictor.h"

#include "pipeline/base/memory.h"
#include "trainer/model/ctr/network.h"

#include <stdlib.h>

typedef struct CtrPredictor {
    Predictor base;
    Model *model;
    Pass *pass;
    Collator collator;
    Features features;
    float *logits;
    size_t logit_capacity;
} CtrPredictor;

static bool compute_logits(CtrPredictor *self, Features *features, Error *error)
{
    Pass *pass = self->pass;
    Device *device = pass->tape.device;
    Tensor *logits[MOST_LABELS] = {0};
    size_t rows = features->rows, labels = self->model->outputs;
    ARRAY_RESERVE(self->logits, self->logit_capacity, labels * rows);
    if (!pass_begin_scoring(pass, self->model, features, error))
        return false;
    towers_forward(pass, false, logits);
    if (!pass_is_healthy(pass, error))
        return false;
    for (size_t i = 0; i < labels; i++)
        device->download(device, self->logits + i * rows, logits[i]->data, rows * sizeof(float));
    return device->is_healthy(device, error);
}

static bool predict(Predictor *base, const Examples *examples, Features *collated,
                    Predictions *predictions, Error *error)
{
    CtrPredictor *self = (CtrPredictor *)base;
    if (!collated) {
        collated = &self->features;
        features_collate(&self->collator, examples, collated);
    }
    if (!compute_logits(self, collated, error))
        return false;
    size_t rows = examples->count, labels = predictions->width;
    float *probabilities = predictions_extend(predictions, rows);
    for (size_t label = 0; label < labels; label++) {
        TargetScale scale = ctr_model(self->model)->towers[label].scale;
        bool is_target = schema_is_target(&self->model->schema, label);
        float *logits = self->logits + label * rows;
        for (size_t i = 0; is_target && i < rows; i++)
            logits[i] = (float)(scale.mean + (double)scale.deviation * logits[i]);
        for (size_t i = 0; i < rows; i++)
            probabilities[i * labels + label] = is_target ? logits[i] : probability_of(logits[i]);
    }
    return true;
}

static void close_predictor(Predictor *base)
{
    CtrPredictor *self = (CtrPredictor *)base;
    features_free(&self->collator, &self->features);
    free(self->logits);
    free(self);
}

Predictor *ctr_predictor_open(Model *model, Pass *pass, Error *error)
{
    (void)error;
    CtrPredictor *self = memory_allocate(1, sizeof *self);
    self->base =
        (Predictor){.collator = &self->collator, .predict = predict, .close = close_predictor};
    self->model = model;
    self->pass = pass;
    self->collator = model->collator;
    self->collator.uses_buckets = false;
    self->collator.is_scoring = true;
    if (pass->tape.device != model->device)
        self->collator.device = self->collator.host = pass->tape.device;
    return &self->base;
}

const float *ctr_predictor_logits(const Predictor *predictor)
{
    return ((const CtrPredictor *)predictor)->logits;
}
