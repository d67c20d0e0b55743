/* Lists the ids of the sequences that a network attends over, each apart from the other fields. */
#pragma once

#include "trainer/model/features.h"

/* The most words that sequence_ids_collate appends. `sources` are the ids of each table. */
size_t sequence_ids_words(const FeatureSpec *spec, const Examples *const sources[GROUPS]);

/* Fills Features.sequences from Features.groups. */
void sequence_ids_collate(const Collator *collator, const FeatureSpec *spec, Features *features);
