/* Turns click examples into a model's inputs: the logarithms and buckets of numbers, the crosses,
 * and each table's ids. Saved models depend on the keys that it makes. */
#pragma once

#include "trainer/model/features.h"

Collate ctr_collate;
