#include "trainer/tasks/ctr/guess_label.h"

#include "pipeline/base/memory.h"
#include "trainer/tasks/init/words.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ALTERNATIVES = 12, MOST_STARS = 5, MOST_POINTS = 10 };

/* The parts of a column's score as the label. */
enum { SCORE_ATTRIBUTE = 1, SCORE_TWO_VALUES = 2, SCORE_BOOLEAN = 8, SCORE_RANK = 16 };
enum { SCORE_LAST = 2, SCORE_FIRST = 4 };
enum { SCORE_RATING = SCORE_TWO_VALUES + SCORE_BOOLEAN + 1, SCORE_COUNT = SCORE_RANK + 1 };

static bool is_numeric(const Column *column)
{
    return column->numbers == column->total && !isnan(column->least);
}

/* Stars from 1 to 5, or from 0.5; or, in a column that is named so, points up to 10. */
static bool holds_ratings(const Column *column)
{
    if (!is_numeric(column) || column->distinct < 3 || column->largest < MOST_STARS - 1)
        return false;
    if (column_is_named_rating(column))
        return column->least >= 0 && column->largest <= MOST_POINTS;
    return column->least > 0 && column->largest == MOST_STARS && column->distinct <= MOST_POINTS;
}

static bool holds_counts(const Column *column)
{
    return is_numeric(column) && column->least == 0 && column->largest > 1;
}

static bool is_named_count(const Column *column)
{
    return name_is(column->bare_name,
                   "click clicks clk num_clicks n_clicks click_count conversions "
                   "purchases installs ");
}

static bool has_two_values(const Column *column)
{
    size_t unknown = 0;
    for (size_t i = 0; column->is_boolean && i < column->distinct; i++)
        unknown += !strcmp(column->values[i].text, "?");
    return column->distinct - unknown == 2;
}

static bool is_pair(const Column *column, const char *letters)
{
    return column->distinct == 2 && name_is(column->values[0].text, letters) &&
           name_is(column->values[1].text, letters);
}

static bool is_yes_or_no(const Column *column)
{
    return column->is_boolean || is_pair(column, "t f ") || is_pair(column, "y n ");
}

/* A value that is not yes or no, if at most 2% are such; or NULL. */
static const Value *find_stray(const Column *column)
{
    const Value *stray = NULL;
    size_t count = 0;
    for (const Value *value = column->values; value < column->values + column->distinct; value++)
        if (!name_is(value->text, "0 1 -1 +1 true false yes no ? ")) {
            stray = value;
            count += value->count;
        }
    return 50 * count <= column->total ? stray : NULL;
}

/* As MovieLens has them: a user, an item, a rating and perhaps a time. */
static bool is_unnamed_rating(const ColumnSample *sample, size_t index)
{
    return !column_sample_has_names(sample) && index == 2 && sample->count <= 4;
}

/* How likely the column is to be the label. Its name counts most, then having yes-or-no values,
 * then being the first or last column. */
static int label_score(const ColumnSample *sample, size_t index)
{
    const Column *column = &sample->columns[index];
    int rank = (int)column_label_rank(column);
    bool is_full = 10 * column->present >= 9 * column->rows;
    if (column->most != 1 || column->list_role)
        return 0;
    if (!has_two_values(column) && !(column->is_boolean && rank && is_full)) {
        if (holds_counts(column) && is_named_count(column))
            return SCORE_COUNT;
        if (rank >= RANK_LABEL && find_stray(column))
            return SCORE_COUNT;
        bool may_be_rating = column_is_named_rating(column) || is_unnamed_rating(sample, index) ||
                             name_is(column->bare_name, "label target y ");
        return may_be_rating && holds_ratings(column) ? SCORE_RATING : 0;
    }
    if (!is_full && !sample->has_changes)
        return rank ? SCORE_RANK : 0;
    if (!rank && column_is_named_attribute(column))
        return SCORE_ATTRIBUTE;
    return SCORE_TWO_VALUES + SCORE_RANK * rank + SCORE_BOOLEAN * is_yes_or_no(column) +
           SCORE_FIRST * (index == 0) + SCORE_LAST * (index + 1 == sample->count);
}

static bool sounds_like_outcome(const Column *column)
{
    return column_label_rank(column) ||
           name_has(column->bare_name,
                    "is has view viewed like liked buy bought purchase install ");
}

/* The names of the other columns that could be the label, or NULL. */
static char *list_alternatives(const ColumnSample *sample, const Column *label)
{
    Bytes names = {0};
    size_t count = 0;
    bool is_clear = column_label_rank(label);
    for (size_t i = 0; i < sample->count && count <= MOST_ALTERNATIVES; i++) {
        const Column *column = &sample->columns[i];
        if (column == label || label_score(sample, i) <= SCORE_ATTRIBUTE ||
            (is_clear && (!sounds_like_outcome(column) || column_is_named_attribute(column))))
            continue;
        bytes_print(&names, "%s%.40s", count ? ", " : "",
                    count < MOST_ALTERNATIVES ? column->name : "...");
        count++;
    }
    return names.data;
}

static void warn_of_doubts(const ColumnSample *sample, Column *label, bool is_named)
{
    char *others = list_alternatives(sample, label);
    bool is_unlikely = !is_named && !column_label_rank(label) && has_two_values(label) &&
                       (column_is_named_attribute(label) || !is_yes_or_no(label));
    if (others)
        column_warn(label,
                    "taking %s as the label, but it could also be: %s. --label NAME chooses; any "
                    "that is known only after the event must be set to ignore",
                    label->name, others);
    else if (is_unlikely)
        column_warn(label,
                    "taking %s as the label only because it has two values, %.40s and %.40s; "
                    "--label NAME chooses another",
                    label->name, label->values[0].text, label->values[1].text);
    free(others);
}

static Column *find_likeliest(ColumnSample *sample, Error *error)
{
    size_t best = 0, ties = 0;
    int best_score = 0;
    for (size_t i = 0; i < sample->count; i++) {
        int score = label_score(sample, i);
        ties += score == best_score;
        if (score > best_score) {
            best = i;
            best_score = score;
            ties = 0;
        }
    }
    Column *label = &sample->columns[best];
    Column *by_name = column_sample_find(sample, "label");
    if (best_score == SCORE_ATTRIBUTE && by_name)
        return by_name;
    if (best_score && !ties)
        return label;
    Bytes complaint = {0};
    char *others = list_alternatives(sample, label);
    if (best_score > SCORE_ATTRIBUTE)
        bytes_print(&complaint, "cannot tell which column is the label: %.40s, %s", label->name,
                    others ? others : "...");
    else
        bytes_print(&complaint, "no column looks like a label");
    column_sample_refuse(sample, complaint.data, error);
    bytes_free(&complaint);
    free(others);
    return NULL;
}

Column *guess_label_column(ColumnSample *sample, const char *named, Error *error)
{
    Column *label = named ? column_sample_find(sample, named) : find_likeliest(sample, error);
    if (label) {
        warn_of_doubts(sample, label, named);
    } else if (named) {
        char *complaint = string_format("--label: there is no column \"%s\"", named);
        column_sample_refuse(sample, complaint, error);
        free(complaint);
    }
    return label;
}

/* Above zero if the value means yes, and below zero if it means no. */
static int polarity(const Column *column, const char *text, const char *other)
{
    size_t size = strlen(text), other_size = strlen(other);
    bool negates_other =
        size > other_size && !strcasecmp(text + size - other_size, other) &&
        words_include("no not non un in dis ir ", (Slice){text, size - other_size});
    if (negates_other || name_has(text, "no not non false negative neg nein nee none "))
        return -2;
    if (name_has(text, "yes true positive pos ja oui si sim click clicked clk ") ||
        !strcasecmp(text, column->bare_name) || (is_yes_or_no(column) && name_is(text, "t y ")))
        return 2;
    if (name_has(text, "buy bought purchase purchased converted conversion install installed like "
                       "liked accept accepted approved success relevant spam fraud churn churned "))
        return 1;
    return -name_has(text, "skip skipped ignore ignored impression view viewed miss ");
}

/* Returns the reason for the choice. */
static const char *name_values(const Column *column, LabelRule *rule)
{
    const Value *one = &column->values[0], *other = &column->values[1];
    int lead = polarity(column, other->text, one->text) - polarity(column, one->text, other->text);
    const char *reason = "two values, of which this means yes";
    if (!isnan(one->number) && !isnan(other->number)) {
        lead = other->number > one->number ? 1 : -1;
        reason = "two values, of which this is the larger";
    } else if (!lead) {
        lead = other->count < one->count ? 1 : -1;
        reason = "two values, of which this is the rarer";
    }
    rule->positive = lead > 0 ? other : one;
    rule->negative = lead > 0 ? one : other;
    return reason;
}

/* A value is quoted if it could be taken for a comparison, or for a second role. */
static char *name_role(const char *positive)
{
    bool is_plain =
        !strpbrk(positive, ",'\"") && !(strchr("<>=!", *positive) && strchr(positive, ' '));
    return string_format(is_plain ? "label %s" : "label '%s'", positive);
}

static void decide(Column *column, const LabelRule *rule, const char *role, const char *reason)
{
    size_t positives = 0;
    for (const Value *value = column->values; value < column->values + column->distinct; value++)
        positives += label_rule_apply(rule, value) == 1 ? value->count : 0;
    column_decide(column, role, "%s; %.1f%% are positive", reason,
                  100 * (double)positives / (double)column->total);
}

static void decide_comparison(Column *column, const LabelRule *rule, const char *role,
                              const char *reason)
{
    decide(column, rule, role, reason);
    column_warn(column,
                "%s has %s from %g to %g, so the config has \"%s\"; change that if another "
                "threshold is meant",
                column->name, reason, column->least, column->largest, role);
}

bool guess_label_rule(Column *column, bool may_be_counts, LabelRule *rule)
{
    *rule = (LabelRule){.threshold = 0.5F};
    if (column->most != 1)
        return false;
    const Value *stray = find_stray(column);
    bool has_stray_text = stray && isnan(stray->number);
    if (column->is_boolean) {
        decide(column, rule, "label", "yes or no");
    } else if (is_numeric(column) && column->least >= 0 && column->largest <= 1 &&
               !has_stray_text) {
        decide(column, rule, "label", "shares from 0 to 1");
    } else if (column->distinct == 2 && !(holds_counts(column) && is_named_count(column))) {
        const char *reason = name_values(column, rule);
        char *role = name_role(rule->positive->text);
        decide(column, rule, role, reason);
        free(role);
    } else if (holds_ratings(column)) {
        bool has_stars = column->largest <= MOST_STARS;
        rule->threshold = nextafterf(has_stars ? 4 : 7, 0);
        decide_comparison(column, rule, has_stars ? "label >= 4" : "label >= 7", "ratings");
    } else if (may_be_counts && holds_counts(column)) {
        rule->threshold = 0;
        decide_comparison(column, rule, "label > 0", "counts");
    } else if (stray) {
        decide(column, rule, "label", "nearly all are yes or no");
        column_warn(
            column,
            "%s has a few values such as \"%.40s\", whose records are bad; data.max_bad skips them",
            column->name, stray->text);
    }
    return column->role;
}

float label_rule_apply(const LabelRule *rule, const Value *value)
{
    if (!value)
        return NAN;
    if (rule->positive)
        return (float)(value == rule->positive);
    if (!isnan(value->number))
        return (float)(value->number > rule->threshold);
    if (name_is(value->text, "true false yes no "))
        return name_is(value->text, "true yes ");
    return NAN;
}
