/* The models that a job publishes for scoring: folders named base_VERSION and delta_VERSION.
 *
 * A delta holds the dense weights, the rows that have changed since its parent, the keys that were
 * evicted, and its parent's checksum. A run's first base has no parent. A later base has the same
 * weights as its parent, so the next delta can be applied to either of the two. */
#pragma once

#include "pipeline/base/files.h"

#define PUBLISHED_FOLDER "published"

/* A base or a delta. */
typedef struct PublishedVersion {
    uint64_t version;
    bool is_base;
} PublishedVersion;

/* Lists the folder's bases and deltas in order of version. The caller frees `*links`. */
bool delta_chain_list(const char *folder, PublishedVersion **links, size_t *count, Error *error);

/* The same, for the names in a folder. */
void delta_chain_of_names(const Strings *names, PublishedVersion **links, size_t *count);

Path delta_chain_path(const char *folder, PublishedVersion link);

/* Keeps the newest `bases` bases and the deltas after them, and deletes the rest. If `bases` is 0,
 * it also removes the folder if that is then empty. */
bool delta_chain_prune(const char *folder, size_t bases, Error *error);
