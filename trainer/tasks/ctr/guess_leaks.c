#include "trainer/tasks/ctr/guess_leaks.h"

#include "pipeline/base/memory.h"
#include "trainer/tasks/ctr/auc.h"
#include "trainer/tasks/init/words.h"

#include <math.h>
#include <stdlib.h>

/* Real features seldom reach the first AUC alone. A user or an item is known before the event, so
 * its id has to reach the second. */
static const double SUSPICIOUS_AUC = 0.85, SUSPICIOUS_AUC_OF_ID = 0.98;

/* The accepted chance that some column of a table seems to imply the label by accident. */
static const double FALSE_ALARM = 1e-4;

enum { HALF_OCTAVES = 1024 };

/* A class for the row's value, or for the half-octave of its number. 0 is for a missing one. */
static size_t class_of(const Column *column, size_t row, bool by_size)
{
    const Value *value = column->firsts[row];
    if (!value || (by_size && isnan(value->number)))
        return 0;
    if (!by_size)
        return 1 + (size_t)(value - column->values);
    return 1 + (size_t)(HALF_OCTAVES / 2.0F +
                        copysignf(2 * log2f(1 + fabsf(value->number)), value->number));
}

typedef struct Clicks {
    float rows, clicks;
} Clicks;

/* Scores each half of the rows by the other half's click rate for the same class. */
static double measure_auc(const Column *column, const float *labels, bool by_size)
{
    Clicks all = {0};
    Clicks(*halves)[2] =
        memory_allocate((by_size ? HALF_OCTAVES : column->distinct) + 1, sizeof *halves);
    for (size_t row = 0; row < column->rows; row++) {
        if (isnan(labels[row]))
            continue;
        Clicks *own = &halves[class_of(column, row, by_size)][row % 2];
        *own = (Clicks){own->rows + 1, own->clicks + labels[row]};
        all = (Clicks){all.rows + 1, all.clicks + labels[row]};
    }
    Ranking ranking = {0};
    for (size_t row = 0; row < column->rows; row++) {
        Clicks other = halves[class_of(column, row, by_size)][!(row % 2)];
        ranking_add(&ranking, (other.clicks + 2 * all.clicks / all.rows) / (other.rows + 2),
                    labels[row], 1);
    }
    free(halves);
    double auc = ranking_finish(&ranking, NULL).auc;
    return MINIMUM(all.clicks, all.rows - all.clicks) >= ENOUGH_ROWS / 2.0F ? auc : 0;
}

ColumnAuc guess_column_auc(const Column *column, const float *labels)
{
    return (ColumnAuc){measure_auc(column, labels, false),
                       column->numbers == column->total ? measure_auc(column, labels, true) : 0};
}

/* The value that most of the negatives have, if there is one, by Boyer and Moore's vote. NULL
 * stands for a missing value. */
static const Value *usual_for_negatives(const Column *column, const float *labels)
{
    const Value *leader = NULL;
    size_t lead = 0;
    for (size_t row = 0; row < column->rows; row++) {
        if (labels[row] != 0)
            continue;
        if (!lead)
            leader = column->firsts[row];
        if (column->firsts[row] == leader)
            lead++;
        else
            lead--;
    }
    return leader;
}

/* Whether the rows that lack the negatives' usual value are positive, bar one in a hundred. */
static bool implies_label(const Column *column, const float *labels, const Value *usual,
                          size_t column_count)
{
    Clicks all = {0}, others = {0};
    for (size_t row = 0; row < column->rows; row++) {
        if (isnan(labels[row]))
            continue;
        all = (Clicks){all.rows + 1, all.clicks + labels[row]};
        if (column->firsts[row] != usual)
            others = (Clicks){others.rows + 1, others.clicks + labels[row]};
    }
    if (others.rows == 0 || others.clicks < 0.99 * others.rows)
        return false;

    /* Chernoff's bound on the chance of so many positives among rows that were drawn at random. */
    double rate = all.clicks / all.rows, share = others.clicks / others.rows;
    double divergence = share * log(share / rate);
    if (share < 1)
        divergence += (1 - share) * log((1 - share) / (1 - rate));
    return share > rate && exp(-others.rows * divergence) < FALSE_ALARM / (double)column_count;
}

static bool is_named_prediction(const Column *column)
{
    const char *name = column->bare_name;
    if (name_has(name, "propensity pscore pctr pcvr ectr predicted prediction pred "))
        return true;
    return (name_has(name, "model ranker ranking ") && name_has(name, "score prob probability ")) ||
           name_is(name, "p_click click_prob click_probability action_prob logging_prob ");
}

static bool is_named_aftermath(const Column *column)
{
    return column_label_rank(column) ||
           name_has(column->bare_name,
                    "dwell watch watched play played stay view read scroll purchase buy order "
                    "cart revenue install convert like share follow forward comment landing "
                    "attributed ");
}

void guess_leaks(Column *column, const float *labels, ColumnAuc auc, size_t column_count)
{
    const Value *usual = usual_for_negatives(column, labels);
    double best = MAXIMUM(auc.by_value, auc.by_size);
    if (column->numbers == column->total && is_named_prediction(column)) {
        column_decide(column, "ignore", "the output of another model");
        column_warn(column,
                    "%s is named like a propensity or a predicted score, which would leak the "
                    "logging model's choice, so it is ignored",
                    column->name);
    } else if (implies_label(column, labels, usual, column_count)) {
        bool is_certain = is_named_aftermath(column);
        if (is_certain)
            column_decide(column, "ignore", "known only after the event");
        column_warn(column, "%s may leak the label, which is positive wherever it is %s%.40s; %s",
                    column->name, usual ? "not " : "present", usual ? usual->text : "",
                    is_certain ? "it is ignored"
                               : "if it is known only after the event, set it to ignore");
    } else if (best >= (column_is_named_entity(column) ? SUSPICIOUS_AUC_OF_ID : SUSPICIOUS_AUC)) {
        column_warn(column,
                    "%s alone predicts the label suspiciously well (AUC %.3f), so it may be a "
                    "leak; if it is known only after the event, set it to ignore",
                    column->name, best);
    }
}
