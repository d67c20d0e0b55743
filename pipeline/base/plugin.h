/* CUDA, NCCL and MPI are plugins, so that the program starts on a machine without them. */
#pragma once

#include "pipeline/base/files.h"

/* Resolves a path relative to the folder that holds the program. */
Path program_path(const char *name);

/* The plugin's path: beside the program in a build tree, or else in ../lib/pipeline once
 * installed. */
Path plugin_path(const char *name);

/* Loads a plugin and returns the address of a symbol. It is never unloaded, because these libraries
 * leave threads running. */
void *plugin_load(const char *path, const char *symbol, Error *error);
