/* The scoring half of a small task that the product does not have. A perceptron reads the numbers
 * of a record, and answers yes or no. */
#include "pipeline/base/memory.h"
#include "trainer/model/pass.h"
#include "trainer/model/predictor.h"

#include <stdlib.h>
#include <string.h>

enum { HIDDEN = 16 };

static void collate(const Collator *collator, const Examples *examples, bool is_global,
                    Features *features)
{
    if (is_global) {
        features_take_slice(collator, examples, features);
        examples = &features->slice;
    }
    size_t rows = examples->count, numbers = rows * examples->number_width;
    if (!features_reserve(collator, features,
                          (numbers + 2 * rows) * sizeof(float) + 3 * (size_t)CACHE_LINE))
        return;
    float *inputs = features_append(features, numbers, sizeof *inputs);
    float *labels = features_append(features, rows, sizeof *labels);
    float *weights = features_append(features, rows, sizeof *weights);
    memcpy(inputs, examples->numbers, numbers * sizeof *inputs);
    memcpy(labels, examples->labels, rows * sizeof *labels);
    for (size_t i = 0; i < rows; i++)
        weights[i] = 1;
    features->rows = rows;
    features->weight = (double)rows;
    features->numbers = inputs;
    features->labels = labels;
    features->weights = weights;
}

static bool build(Model *model, Error *error)
{
    return model_add_parameter(model, "hidden.weight", HIDDEN, model->schema.numbers, false,
                               error) &&
           model_add_parameter(model, "hidden.bias", 1, HIDDEN, true, error) &&
           model_add_parameter(model, "output.weight", 1, HIDDEN, false, error);
}

static Tensor *forward(Pass *pass, bool is_learning)
{
    Parameter *parameters = pass->model->parameters;
    pass_open(pass, is_learning);
    Tensor *x = tape_tensor(&pass->tape, pass->features->rows, pass->model->schema.numbers,
                            staged_at(pass->features->numbers, pass->device_offset), false);
    x = pass_layer(pass, (Layer){&parameters[0], &parameters[1]}, x, ACTIVATION_TANH);
    return pass_layer(pass, (Layer){&parameters[2], NULL}, x, ACTIVATION_NONE);
}

static void loss(Pass *pass, const LossOptions *options)
{
    Tensor *logits = forward(pass, options->is_learning);
    Logistic logistic = {.labels = staged_at(pass->features->labels, pass->device_offset),
                         .weights = staged_at(pass->features->weights, pass->device_offset),
                         .scale = 1,
                         .loss_scale = options->loss_scale,
                         .accumulator = options->accumulator};
    tape_logistic_loss(&pass->tape, logits, logistic);
    tape_backward(&pass->tape);
}

typedef struct XorPredictor {
    Predictor base;
    Model *model;
    Pass pass;
    Collator collator;
    Features features;
} XorPredictor;

static bool predict(Predictor *base, const Examples *examples, Features *collated,
                    Predictions *predictions, Error *error)
{
    (void)collated;
    XorPredictor *self = (XorPredictor *)base;
    features_collate(&self->collator, examples, &self->features);
    if (!pass_begin_scoring(&self->pass, self->model, &self->features, error))
        return false;
    const Tensor *result = forward(&self->pass, false);
    if (!pass_is_healthy(&self->pass, error))
        return false;

    Device *device = self->pass.tape.device;
    float *logits = memory_allocate(examples->count, sizeof *logits);
    device->download(device, logits, result->data, examples->count * sizeof *logits);
    for (size_t i = 0; i < examples->count; i++)
        bytes_print(&predictions->lines, logits[i] > 0 ? "yes\n" : "no\n");
    predictions->count += examples->count;
    free(logits);
    return true;
}

static void close_predictor(Predictor *base)
{
    XorPredictor *self = (XorPredictor *)base;
    features_free(&self->collator, &self->features);
    pass_free(&self->pass);
    free(self);
}

static Predictor *open_predictor(Model *model, Pass *pass, Error *error)
{
    (void)error;
    XorPredictor *self = memory_allocate(1, sizeof *self);
    self->base = (Predictor){.predict = predict, .close = close_predictor};
    self->model = model;
    self->collator = (Collator){.collate = collate, .model = model, .device = pass->tape.device};
    tape_init(&self->pass.tape, pass->tape.device);
    return &self->base;
}

static const KeyDefault DEFAULTS[] = {{"model", "type", "mlp"}, {"train", "batch_size", "16"}, {0}};

const Task task_xor = {.name = "xor",
                       .model_types = "mlp ",
                       .defaults = DEFAULTS,
                       .build_schema = schema_build,
                       .collate = collate,
                       .build = build,
                       .loss = loss,
                       .open_predictor = open_predictor,
                       .missing_line = "unknown\n"};
