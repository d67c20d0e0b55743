/* Objects, prefixes, globs and ARCHIVE::MEMBER in an object store. */
#pragma once

#include "pipeline/loader/source.h"

/* As Source.expand, for a name that starts with s3://. */
bool objects_expand(const char *name, const Config *config, bool training, Inputs *inputs,
                    Error *error);
