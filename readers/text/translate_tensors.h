/* A batch of sentence pairs as a Fluid record: the nine tensors that Paddle's Transformer is fed.
 * Each side is padded to its longest sentence, and a position of 0 marks the padding. */
#pragma once

#include "pipeline/loader/format.h"

extern const Format format_pair_tensors;

/* Appends a batch of windows as one record. */
void pair_tensors_encode(Bytes *out, const Examples *windows, size_t heads, uint32_t padding_id);
