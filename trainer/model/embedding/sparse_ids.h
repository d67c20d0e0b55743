/* Lays out a batch's ids for one table: its distinct keys, and for each id the index of its key. */
#pragma once

#include "trainer/model/features.h"

/* What rounding each array up to a cache line can add to a batch, in 4-byte words. */
enum { SPARSE_PADDING_WORDS = 20 * GROUPS * 64 };

/* The most that sparse_ids_collate and the lookup add to the staging buffer, in 4-byte words. */
size_t sparse_ids_words(const Collator *collator, Group group, const Examples *examples);

/* Fills `ids` from the examples. If the batch has labels, features->labels must be set already. */
void sparse_ids_collate(const Collator *collator, const FeatureSpec *spec, const Examples *from,
                        Features *features, Ids *ids);

/* Collates keys that another process asked for. Each key is given as an example with that one
 * id. The staging buffer starts with `spare` bytes for the caller. */
void sparse_ids_collate_keys(const Collator *collator, const FeatureSpec *spec,
                             const Examples keys[GROUPS], size_t spare, Features *features);
