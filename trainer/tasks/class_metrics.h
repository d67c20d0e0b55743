/* Precision, recall and F1, by class and averaged, and the confusion matrix. The report shows what
 * these functions add to an evaluation's result, and train.best_metric can name it. */
#pragma once

#include "pipeline/base/json.h"

/* The weight of the examples that are of a class, that are predicted to be, and that are both. */
typedef struct ClassCounts {
    double actual, predicted, correct;
} ClassCounts;

/* From 0 to 100, and 0 where the divisor is 0. */
double class_f1(ClassCounts counts);

/* Adds `classes`, which has each name's precision, recall, f1 and support; and the micro, macro and
 * weighted means, such as macro_f1. All but the support are from 0 to 100. A class that neither
 * occurs nor is predicted is left out. There is one of `counts` for each name. */
void class_metrics_add(json_t *result, const Strings *names, const ClassCounts *counts);

/* The MetricNames of those means. Only the macro F1 is logged. */
// clang-format off
#define CLASS_METRIC_NAMES \
    {"macro_f1", "macro F1", "Macro F1", 2}, \
    {.key = "macro_precision"}, {.key = "macro_recall"}, \
    {.key = "micro_f1"}, {.key = "micro_precision"}, {.key = "micro_recall"}, \
    {.key = "weighted_f1"}, {.key = "weighted_precision"}, {.key = "weighted_recall"}
// clang-format on

/* With more classes than this, an evaluator keeps no confusion matrix. */
enum { MOST_CONFUSED_CLASSES = 100 };

/* Adds `confusion`, with `classes` and `counts`. `counts` is [actual][predicted]. */
void confusion_add(json_t *result, const Strings *names, const double *counts);
