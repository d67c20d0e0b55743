/* The memory that a model's dense part needs. Linux overcommits memory and kills a process that
 * then touches too much, so a model is measured before any of it is allocated. */
#include "trainer/model/model.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"

#include <math.h>

static const double MEGABYTE = 1 << 20;

/* In bytes. The state is the optimiser's, and the model's buffers. */
typedef struct Footprint {
    double weights, gradients, state;
} Footprint;

static Footprint measure(const Model *model)
{
    Footprint size = {0};
    for (size_t i = 0; i < model->parameter_count; i++) {
        const Parameter *parameter = &model->parameters[i];
        double bytes = (double)parameter->rows * (double)parameter->columns * sizeof(float);
        size.weights += bytes;
        if (model->options.is_trained && parameter_is_learned(parameter))
            size.gradients += bytes;
    }
    size.state = size.gradients * (double)rule_states(model->options.rules[KIND_DENSE]);
    for (const ModelBuffer *at = model->buffers; at < model->buffers + model->buffer_count; at++)
        size.state += (double)at->rows * (double)at->columns *
                      (double)(at->is_double ? sizeof(double) : sizeof(float));
    return size;
}

static double total_of(Footprint size)
{
    return size.weights + size.gradients + size.state;
}

static double to_megabytes(double bytes)
{
    return ceil(bytes / MEGABYTE);
}

static bool advise(const Model *model, Footprint size, double fitting_share, Error *error)
{
    const __typeof__(model->config->model) *keys = &model->config->model;
    double millions = size.weights / sizeof(float) / 1e6;
    const char *advice = "Lower model.layers, model.width or model.feed_forward";
    if (!model->options.is_trained)
        advice = "Score it where there is more memory";
    else if (model_has_sparse_features(model))
        advice = "Lower model.hidden or model.embedding_dim";
    else if (model->keeps_state_in_trainers && size.state > 3 * size.weights)
        return error_hint(error, "Lower model.memory or train.batch_size.");
    else if (keys->init || keys->config)
        advice = "Choose a smaller model";
    return error_hint(error, "%s. It has %.1f million weights, and at most %.1f million fit.",
                      advice, millions, millions * fitting_share);
}

static bool check_device(const Model *model, Footprint size, double host_memory, Error *error)
{
    Device *device = model->device;
    double available = device->is_host ? host_memory : (double)device->memory_available(device);
    if (total_of(size) <= available)
        return true;
    const char *owner = device->is_host ? "this process" : device->description;
    if (model->options.is_trained)
        error_usage(
            error,
            "the model needs %.0f MB to train, and %s has %.0f MB: %.0f for weights, %.0f for "
            "gradients and %.0f for the optimiser's and other state",
            to_megabytes(total_of(size)), owner, floor(available / MEGABYTE),
            to_megabytes(size.weights), to_megabytes(size.gradients), to_megabytes(size.state));
    else
        error_usage(error, "the model needs %.0f MB, and %s has %.0f MB",
                    to_megabytes(total_of(size)), owner, floor(available / MEGABYTE));
    return advise(model, size, available / total_of(size), error);
}

/* A checkpoint is written from a copy on the host. The CPU writes a large one without a copy. */
static bool check_saving(const Model *model, Footprint size, double host_memory, Error *error)
{
    double copy = size.weights + size.state;
    if (model->device->is_host || !model->options.is_trained || copy <= host_memory)
        return true;
    error_usage(error,
                "the model needs %.0f MB on the host for the copy that is saved, and this process "
                "has %.0f MB",
                to_megabytes(copy), floor(host_memory / MEGABYTE));
    return advise(model, size, host_memory / copy, error);
}

bool model_check_fits(const Model *model, Error *error)
{
    Footprint size = measure(model);
    double host_memory = fmin((double)machine_memory(), machine_memory_within_ulimit());
    host_memory = fmax(host_memory - model->options.memory_taken, 0);
    return check_device(model, size, host_memory, error) &&
           check_saving(model, size, host_memory, error);
}

double model_host_memory(const Model *model)
{
    Footprint size = measure(model);
    return model->device->is_host ? total_of(size) : size.weights + size.state;
}

/* A GPU tells its free memory, and the CPU all of its memory. */
double model_memory_left(const Model *model)
{
    Device *device = model->device;
    Footprint size = measure(model);
    double taken = device->is_host ? total_of(size) + model->options.memory_taken : size.gradients;
    return fmax((double)device->memory_available(device) - taken, 0);
}
