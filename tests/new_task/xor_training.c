/* The training half of the task in xor.c. */
#include "pipeline/base/memory.h"
#include "readers/formats/scan.h"
#include "trainer/tasks/training_task.h"

#include <stdlib.h>

static bool initialise(Model *model, const Devices *devices, Error *error)
{
    (void)devices, (void)error;
    for (size_t i = 0; i < model->parameter_count; i++) {
        const Parameter *parameter = &model->parameters[i];
        size_t count = parameter->rows * parameter->columns;
        float *values = memory_allocate(count, sizeof *values);
        for (size_t j = 0; j < count; j++)
            values[j] = 2 * random_unit(random_at(random_at(model->options.seed, i), j)) - 1;
        model->device->upload(model->device, parameter->value, values, count * sizeof *values);
        free(values);
    }
    return true;
}

static OptimizerHints optimizer_hints(const Config *config)
{
    (void)config;
    return (OptimizerHints){.adam_rate = 0.05};
}

typedef struct XorEvaluator {
    Evaluator base;
    double all, correct;
} XorEvaluator;

static bool count_answers(Evaluator *base, const Examples *examples, const Predictions *predictions,
                          Error *error)
{
    (void)error;
    XorEvaluator *self = (XorEvaluator *)base;
    Slice lines = {predictions->lines.data, predictions->lines.size};
    for (size_t i = 0; i < examples->count; i++)
        self->correct += slice_is(slice_take(&lines, '\n'), "yes") == (examples->labels[i] == 1);
    self->all += (double)examples->count;
    return true;
}

static json_t *measure(Evaluator *base, Error *error)
{
    (void)error;
    const XorEvaluator *self = (XorEvaluator *)base;
    return json_pack("{so}", "accuracy", json_measure(self->correct / self->all));
}

static void close_evaluator(Evaluator *base)
{
    free(base);
}

static Evaluator *open_evaluator(const EvaluatorOptions *options, Error *error)
{
    (void)options, (void)error;
    XorEvaluator *self = memory_allocate(1, sizeof *self);
    self->base = (Evaluator){count_answers, measure, close_evaluator};
    return &self->base;
}

static bool guess_config(const InitRequest *request, ConfigGuess *guess, Error *error)
{
    (void)request, (void)error;
    bytes_print(&guess->sections, "\n[fields]\ndiffer = label\na = number\nb = number\n");
    return true;
}

static const MetricName METRICS[] = {
    {"loss", "loss", "Loss", 4}, {"accuracy", "accuracy", "Accuracy", 4}, {0}};

const TrainingTask training_xor = {.optimizer_hints = optimizer_hints,
                                   .initialise = initialise,
                                   .metric_names = METRICS,
                                   .running_metrics = metrics_loss_and_accuracy,
                                   .append_progress = metrics_append_recent,
                                   .running_metric = "accuracy",
                                   .best_metric = "accuracy",
                                   .open_evaluator = open_evaluator,
                                   .guess = guess_config};
