/* Reads topics into a sink. An endless input delivers messages as they arrive. A bounded range, and
 * the topics of a join, are merged by time. */
#pragma once

#include "pipeline/loader/source.h"

bool consume(const char *brokers, const Strings *topics, bool endless, Sink *sink, Error *error);
