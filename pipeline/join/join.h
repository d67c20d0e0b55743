/* Labels impressions by the clicks that share their ids. It is a stage of the batcher.
 *
 * Each side is a log that grows at its end and is trimmed at its start, and all other state is
 * derived from the two logs. So a JoinMark, which travels with each batch, is enough for the
 * trainer to save the join as it was at that batch, however far ahead the batcher is.
 *
 * An impression is held until the clicks' event time has passed the end of its window. It is then
 * emitted in arrival order, clicked or not. Emitting positives sooner would inflate the click rate
 * of the newest data. */
#pragma once

#include "pipeline/base/partition.h"
#include "pipeline/join/mark.h"
#include "pipeline/loader/examples.h"

extern const char *const JOIN_COUNT_NAMES[JOIN_COUNTS];

/* `saved` is what any number of join_save calls have appended, and `rest` what one has
 * returned. Both may be NULL. The join keeps only the events of the Kafka partitions in `assigned`.
 */
Join *join_create(const Config *config, const Schema *schema, const Bytes *saved,
                  const json_t *rest, Partition assigned, Error *error);
void join_destroy(Join *join); /* which may be NULL */

/* For the batcher, which must call join_emit until it returns false before it adds the next
 * event. */
void join_add(Join *join, JoinSide side, uint32_t partition, const Examples *from, size_t row);

/* Appends one example, if any is due at the mark's time. */
bool join_emit(Join *join, Examples *to);
JoinMark *join_mark(Join *join);

/* For the trainer. */
void join_apply(Join *join, const JoinMark *mark);
const JoinMark *join_trained(const Join *join);
