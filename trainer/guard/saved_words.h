/* The guard's state in a checkpoint, other than a model's tensors: lists of words in the
 * optimiser's file. Each list starts with the version of its layout. */
#pragma once

#include "pipeline/features/words.h"
#include "trainer/model/io/tensor_manifest.h"

/* Empties the list, and puts the version in it. */
void saved_words_begin(Bytes *words);

/* Appends a ManifestEntry that points to the words. */
void saved_words_list(const char *name, const Bytes *words, Bytes *entries);

/* Reads the list into `words`, and returns a reader of what follows the version. The reader has
 * failed if `file` is NULL, lacks the list, or has one of another version. */
WordReader saved_words_read(const TensorFile *file, const char *name, Bytes *words);
