/* Reads topics into a sink. Partitions are assigned at explicit offsets, never by a group, so none
 * can move away while its messages wait in the ring.
 *
 * Without an end, messages come as they arrive. A bounded range is merged by time, then topic, then
 * partition; that choice looks only at each partition's next message, so it resumes exactly. */
#pragma once

#include "pipeline/loader/source.h"

bool consume(const char *brokers, const Strings *topics, bool endless, Sink *sink, Error *error);
