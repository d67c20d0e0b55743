/* Delivers partitions merged by time, then topic, then partition. The order depends only on each
 * partition's next messages, so a bounded range resumes exactly. A live join is merged too, so that
 * neither side runs ahead.
 *
 * A message that is dated far ahead of most messages after it is an outlier. It neither holds up
 * its partition nor ends a range. */
#pragma once

#include "readers/sources/kafka/fetcher.h"

/* Returns at the end of a bounded range, or with an error. */
bool merge_partitions(Fetcher *fetcher, Error *error);
