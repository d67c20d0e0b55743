/* The bases and deltas of model/io/delta_chain.h, under a prefix in an object store. A store has no
 * rename, so a version's checksums.json is written last, and one without it does not count. */
#pragma once

#include "readers/store/object_store.h"
#include "trainer/model/io/delta_chain.h"

/* The URL without slashes at its end. */
Path stored_chain_prefix(const char *url);

/* Lists the versions in order, including incomplete ones. The caller frees `*links`. */
bool stored_chain_list(const char *prefix, Patience patience, PublishedVersion **links,
                       size_t *count, Error *error);

bool stored_chain_is_complete(const char *prefix, PublishedVersion link, Patience patience,
                              bool *is_complete, Error *error);

/* Uploads the files of a model's folder as this version. */
bool stored_chain_add(const char *prefix, PublishedVersion link, const char *folder,
                      Patience patience, Error *error);

/* Keeps the newest `bases` complete bases and all that follows them, and deletes the rest. */
bool stored_chain_prune(const char *prefix, size_t bases, Patience patience, Error *error);
