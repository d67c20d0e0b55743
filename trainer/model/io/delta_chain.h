/* The models that a job publishes for scoring: folders named base_VERSION and delta_VERSION.
 *
 * A delta holds the dense weights, the rows that have changed since its parent and the keys that
 * have gone, and names its parent's checksum. A run's first base has no parent. A later base names
 * one too, and stands in for it: the next delta brings either of the two to the same state. */
#pragma once

#include "pipeline/base/files.h"

#define PUBLISHED_FOLDER "published"

typedef struct Link {
    uint64_t version;
    bool is_base;
} Link;

/* In order of version. The caller frees them. */
bool delta_chain_list(const char *folder, Link **links, size_t *count, Error *error);

Path delta_chain_path(const char *folder, Link link);

/* Deletes all that precedes the newest `bases` bases. With none, the empty folder goes too. */
bool delta_chain_prune(const char *folder, size_t bases, Error *error);
