/* A text's class. The probabilities of a long one are the mean of its windows'. */
#include "trainer/model/text/predictor.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

typedef struct ClassCounts {
    double actual, predicted, correct;
} ClassCounts;

static void add_window(void *sums, const Answerer *answerer, size_t window, size_t record,
                       const float *logits)
{
    (void)window;
    size_t classes = answerer->codec.labels.count;
    double largest = -INFINITY, total = 0;
    for (size_t i = 0; i < classes; i++)
        largest = MAXIMUM(largest, logits[i]);
    for (size_t i = 0; i < classes; i++)
        total += exp(logits[i] - largest);
    for (size_t i = 0; i < classes; i++)
        ((double *)sums)[record * classes + i] += exp(logits[i] - largest) / total;
}

static size_t append_line(Bytes *out, const Strings *labels, const double *sums)
{
    size_t best = 0;
    double total = 0;
    for (size_t i = 0; i < labels->count; i++) {
        total += sums[i];
        best = sums[i] > sums[best] ? i : best;
    }
    bytes_print(out, "{\"label\": ");
    bytes_append_json(out, labels->items[best], strlen(labels->items[best]));
    for (size_t i = 0; i < labels->count; i++) {
        bytes_print(out, i ? ", " : ", \"probabilities\": {");
        bytes_append_json(out, labels->items[i], strlen(labels->items[i]));
        bytes_print(out, isnan(total) ? ": null" : ": %.9g", (float)(sums[i] / total));
    }
    bytes_print(out, "}}\n");
    return best;
}

bool classes_answer(Answerer *answerer, const Examples *records, Error *error)
{
    const Strings *labels = &answerer->codec.labels;
    double *sums = memory_allocate(records->count * labels->count, sizeof *sums);
    bool answered = answerer_run(answerer, records, add_window, sums, error);
    if (!answerer->classes)
        answerer->classes = memory_allocate(labels->count, sizeof(ClassCounts));
    for (size_t i = 0; answered && i < records->count; i++) {
        size_t best = append_line(&answerer->lines, labels, sums + i * labels->count);
        float label = records->numbers[i * TEXT_NUMBERS + NUMBER_LABEL],
              weight = records->contexts[i].weight;
        if (isnan(label))
            continue;
        answerer->classes[(size_t)label].actual += weight;
        answerer->classes[best].predicted += weight;
        answerer->classes[best].correct += best == (size_t)label ? weight : 0;
    }
    free(sums);
    return answered;
}

/* Of two classes, F1 is the second's. Of more, it is the mean over those that occur. */
void classes_measure(const Answerer *answerer, json_t *metrics)
{
    size_t classes = answerer->classes ? answerer->codec.labels.count : 0;
    double all = 0, correct = 0, f1 = 0, counted = 0;
    for (size_t i = 0; i < classes; i++) {
        ClassCounts counts = answerer->classes[i];
        all += counts.actual;
        correct += counts.correct;
        if ((i || classes > 2) && counts.actual + counts.predicted > 0)
            f1 += 2 * counts.correct / (counts.actual + counts.predicted), counted++;
    }
    json_object_set_new(metrics, "accuracy", json_measure(correct / all));
    json_object_set_new(metrics, "f1", json_measure(100 * f1 / counted));
}
