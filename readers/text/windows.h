/* Cuts records into windows, and puts the windows in order: shuffled, grouped by length, or in
 * lanes for a model with a memory. */
#pragma once

#include "readers/text/codec.h"

/* Sets the codec's functions. Call it once all its other members are set. */
void text_codec_finish(TextCodec *codec);

/* The codec's counts, as an object. */
json_t *windows_describe_counts(const TextCodec *codec);

/* The remaining functions are helpers for implementing a TextRecords. */

/* How many special tokens an encoder's window has. */
size_t windows_specials(const TextCodec *codec, bool is_pair);

/* Makes text number `slider` slide through as many windows as it needs. Set cut->specials
 * first. */
void cut_sliding(const TextCodec *codec, Cut *cut, size_t slider);

/* How many tokens of the sliding text a window has. */
size_t cut_span(const Cut *cut, size_t window);

/* The window in which this token of the sliding text is furthest from an edge; then the longest;
 * then the first. */
size_t cut_owner(const Cut *cut, size_t token);

void window_add_special(Examples *batch, uint32_t id, uint8_t segment);

/* Adds the window's part of each text, with the closing tokens. A model with a memory has the
 * sliding text first. Returns where that text starts among the batch's tokens. */
size_t window_add_texts(const TextCodec *codec, const Cut *cut, size_t window, Examples *batch);
