/* The table of sources. */
#pragma once

#include "pipeline/loader/source.h"

#define SOURCE_DECLARE(name) extern const Source source_##name;
ALL_SOURCES(SOURCE_DECLARE)

InputsExpand sources_expand;

/* Adds an input for each of the sources and its aligned target, and takes those over.
 * sources_expand pairs data.train and data.dev with their own targets, and any other names with
 * data.test_target. */
bool inputs_pair(Inputs *sources, Inputs *targets, Inputs *pairs, Error *error);

/* If the name is one of Kafka's, adds how the parts of each of its topics start. */
void kafka_list_parts(const char *name, Strings *starts);
