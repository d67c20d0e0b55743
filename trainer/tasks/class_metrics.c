#include "trainer/tasks/class_metrics.h"

#include <math.h>
#include <stdio.h>

enum { PRECISION, RECALL, F1, SCORES };
static const char *const SCORE_NAMES[SCORES] = {"precision", "recall", "f1"};

typedef struct Scores {
    double of[SCORES];
} Scores;

static double percent(double part, double whole)
{
    return whole > 0 ? 100 * part / whole : 0;
}

double class_f1(ClassCounts counts)
{
    return percent(2 * counts.correct, counts.actual + counts.predicted);
}

static Scores scores_of(ClassCounts counts)
{
    return (Scores){{percent(counts.correct, counts.predicted),
                     percent(counts.correct, counts.actual), class_f1(counts)}};
}

static void add_scores(json_t *object, const char *prefix, Scores sums, double divisor)
{
    for (size_t i = 0; i < SCORES; i++) {
        char key[32];
        snprintf(key, sizeof key, "%s%s", prefix, SCORE_NAMES[i]);
        json_object_set_new(object, key, json_measure(divisor > 0 ? sums.of[i] / divisor : 0));
    }
}

/* Without example weights it is a count, and is written as one. */
static json_t *json_weight(double weight)
{
    bool is_whole = weight == floor(weight) && weight < 0x1p53;
    return is_whole ? json_count((uint64_t)weight) : json_measure(weight);
}

void class_metrics_add(json_t *result, const Strings *names, const ClassCounts *counts)
{
    json_t *classes = json_object();
    ClassCounts all = {0};
    Scores macro = {0}, weighted = {0};
    double occurring = 0;
    for (size_t i = 0; i < names->count; i++) {
        if (counts[i].actual + counts[i].predicted <= 0)
            continue;
        Scores scores = scores_of(counts[i]);
        json_t *entry = json_object();
        add_scores(entry, "", scores, 1);
        json_object_set_new(entry, "support", json_weight(counts[i].actual));
        json_object_set_new(classes, names->items[i], entry);
        for (size_t j = 0; j < SCORES; j++) {
            macro.of[j] += scores.of[j];
            weighted.of[j] += counts[i].actual * scores.of[j];
        }
        all.actual += counts[i].actual;
        all.predicted += counts[i].predicted;
        all.correct += counts[i].correct;
        occurring++;
    }
    add_scores(result, "macro_", macro, occurring);
    add_scores(result, "micro_", scores_of(all), 1);
    add_scores(result, "weighted_", weighted, all.actual);
    json_object_set_new(result, "classes", classes);
}

void confusion_add(json_t *result, const Strings *names, const double *counts)
{
    json_t *classes = json_array(), *rows = json_array();
    for (size_t actual = 0; actual < names->count; actual++) {
        json_t *row = json_array();
        for (size_t predicted = 0; predicted < names->count; predicted++)
            json_array_append_new(row, json_weight(counts[actual * names->count + predicted]));
        json_array_append_new(rows, row);
        json_array_append_new(classes, json_text(names->items[actual]));
    }
    json_object_set_new(result, "confusion",
                        json_pack("{so so}", "classes", classes, "counts", rows));
}
