/* Chooses the label of a click log, and the value of it that is positive. */
#pragma once

#include "trainer/tasks/init/column_sample.h"

/* Which values of a label are positive. */
typedef struct LabelRule {
    const Value *positive, *negative; /* both are set if the config has to name them */
    float threshold;                  /* otherwise, larger numbers are positive */
} LabelRule;

/* `named` is the user's choice, or NULL. Warns if the choice is doubtful. */
Column *guess_label_column(ColumnSample *sample, const char *named, Error *error);

/* Gives the column its role. False if its values are no clicks, ratings or counts. */
bool guess_label_rule(Column *column, bool may_be_counts, LabelRule *rule);

/* 0, 1, or NaN for a value that is missing. */
float label_rule_apply(const LabelRule *rule, const Value *value);
