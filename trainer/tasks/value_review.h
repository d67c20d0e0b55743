/* Tells the user what became of each field's values, and warns of values that suggest a mistake in
 * [fields] or in the data. */
#pragma once

#include "pipeline/loader/position.h"

/* Start from a zeroed one. */
typedef struct ValueReview {
    json_t *warned; /* for each warning so far, the count that it gave */
} ValueReview;

void value_review_free(ValueReview *review);

/* Logs how many values of each field were used, missing, cut or unreadable. */
void value_review_show(const ValueCounts *counts, const Schema *schema, uint64_t records);

/* Gives each warning once; and once more with `is_final`, if its count has grown. */
void value_review_warn(ValueReview *review, const ValueCounts *counts, const Schema *schema,
                       const Totals *totals, bool is_final);

/* Warns of the labels in `counts` that are taken as negative, and that `trained` does not have.
 * Returns how many records had one. */
uint64_t value_review_unseen_labels(const ValueCounts *counts, const ValueCounts *trained,
                                    const Schema *schema);
