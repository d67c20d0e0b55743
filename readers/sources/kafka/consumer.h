/* Reads topics into a sink. Partitions are assigned at explicit offsets, never by a group, so no
 * rebalance can take a partition away while its messages wait to be trained.
 *
 * An endless input delivers messages as they arrive. A bounded range is merged by time, then topic,
 * then partition. The merge looks only at each partition's next message, so it resumes exactly. */
#pragma once

#include "pipeline/loader/source.h"

bool consume(const char *brokers, const Strings *topics, bool endless, Sink *sink, Error *error);
