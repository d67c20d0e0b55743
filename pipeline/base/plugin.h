/* CUDA, NCCL and MPI are plugins, so that the program starts on a machine without them. */
#pragma once

#include "pipeline/base/files.h"

/* A path that starts at the folder of the program. */
Path program_path(const char *name);

/* Beside the program, as built, or else in ../lib/pipeline, as installed. */
Path plugin_path(const char *name);

/* The address of one of its symbols. It stays loaded: such libraries leave threads behind. */
void *plugin_load(const char *path, const char *symbol, Error *error);
