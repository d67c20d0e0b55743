/* A join in a checkpoint: its events as they lie in the logs, and the rest as JSON. */
#pragma once

#include "pipeline/base/partition.h"
#include "pipeline/join/mark.h"

/* For the trainer. Appends the events up to the trained mark, and returns the rest. */
json_t *join_save(Join *join, Bytes *out);

/* Adds to what join_save has returned that of another trainer. */
void join_merge(json_t *rest, const json_t *other);

/* Whether what was saved holds an impression that was not yet trained. */
bool join_has_pending(const Bytes *saved);

/* Fills an empty join from what join_save gave. False if that does not fit the fields. */
bool join_restore(Join *join, const Bytes *saved, const json_t *rest, Partition assigned);
