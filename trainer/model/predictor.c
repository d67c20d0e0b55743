#include "trainer/model/predictor.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

void predictor_close(Predictor *predictor)
{
    if (predictor)
        predictor->close(predictor);
}

bool predictor_may_go_on(const Predictor *predictor, Error *error)
{
    if (!predictor->should_stop || !predictor->should_stop())
        return true;
    *error = (Error){.kind = ERROR_FAILED};
    return false;
}

void predictions_reset(Predictions *predictions, const Model *model)
{
    predictions->count = predictions->lines.size = 0;
    predictions->width = model->task->missing_line ? 0 : model->outputs;
}

void predictions_free(Predictions *predictions)
{
    free(predictions->probabilities);
    bytes_free(&predictions->lines);
    *predictions = (Predictions){0};
}

float *predictions_extend(Predictions *predictions, size_t count)
{
    size_t first = predictions->count * predictions->width;
    ARRAY_RESERVE(predictions->probabilities, predictions->capacity,
                  first + count * predictions->width + 1);
    predictions->count += count;
    return predictions->probabilities + first;
}

void predictions_add_missing(Predictions *predictions, const Model *model)
{
    float *probabilities = predictions_extend(predictions, 1);
    for (size_t i = 0; i < predictions->width; i++)
        probabilities[i] = NAN;
    if (!predictions->width)
        bytes_print(&predictions->lines, "%s", model->task->missing_line);
}

void predictions_print(const Predictions *predictions, Bytes *out)
{
    if (predictions->lines.size)
        bytes_append(out, predictions->lines.data, predictions->lines.size);
    for (size_t i = 0; i < predictions->count * predictions->width; i++) {
        probability_append(out, predictions->probabilities[i]);
        if ((i + 1) % predictions->width)
            out->data[out->size - 1] = '\t';
    }
}

/* printf would take as long as a linear model does. */
void probability_append(Bytes *out, float probability)
{
    if (fabsf(probability) >= 1e8F) {
        bytes_print(out, "%.9g\n", probability); /* %# would end it with a point */
        return;
    }
    if (!(probability >= 1e-4F && probability < 1)) {
        bytes_print(out, isnan(probability) ? "nan\n" : "%#.9g\n", probability);
        return;
    }
    static const double SCALES[] = {1e9, 1e10, 1e11, 1e12, 1e13};
    double exact = probability;
    size_t zeros = (size_t)(exact < 0.1) + (exact < 0.01) + (exact < 0.001) + (exact < 0.0001),
           size = 12 + zeros;
    char *line = bytes_reserve(out, size);
    uint64_t digits = (uint64_t)(exact * SCALES[zeros] + 0.5);
    for (size_t at = size - 2; at > 1; at--, digits /= 10)
        line[at] = (char)('0' + digits % 10);
    line[0] = '0';
    line[1] = '.';
    line[size - 1] = '\n';
    out->size += size;
}

float probability_of(float logit)
{
    return (float)(1 / (1 + exp(-(double)logit)));
}
