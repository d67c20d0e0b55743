/* The table of sources. */
#pragma once

#include "pipeline/loader/source.h"

#define SOURCE_DECLARE(name) extern const Source source_##name;
ALL_SOURCES(SOURCE_DECLARE)

InputsExpand sources_expand;

/* The word in ALL_SOURCES of the source that reads this input. */
const char *sources_name_of(const char *input);

/* Adds one input for each source and its aligned target, and takes ownership of both.
 * sources_expand pairs data.train and data.dev with their own targets, and any other names with
 * data.test_target. */
bool inputs_pair(Inputs *sources, Inputs *targets, Inputs *pairs, Error *error);

/* If the name is a Kafka address, adds "TOPIC/" for each of its topics. The names of a topic's
 * parts start with that. */
void kafka_list_parts(const char *name, Strings *starts);
