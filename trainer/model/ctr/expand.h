/* Expands an example's features into a table's ids: categories, buckets of numbers, and the
 * products of crosses. */
#pragma once

#include "pipeline/loader/examples.h"
#include "trainer/model/embedding/feature_spec.h"

/* How many products of crosses a training batch may have, so that the batches which are being
 * prepared stay within table.max_memory. */
size_t crosses_batch_budget(const Config *config);

/* The most products that one cross of one example may have, if all together are to stay within the
 * budget. The largest crosses are cut first. A budget of 0 sets only the fixed limit. */
size_t crosses_find_limit(const FeatureSpec *spec, const Examples *examples, size_t budget);

/* Writes the ids of one table's features. Returns how many crosses were cut off at `limit`.
 * `varies` is NULL, or as in Features.context. */
size_t features_expand(const FeatureSpec *spec, const Examples *from, Group group, size_t limit,
                       const bool *varies, Examples *to);
