/* Decodes text whole or in pieces, for the property tests and the fuzzers. */
#pragma once

#include "pipeline/loader/format.h"

/* Appends all that decoding gives, in a form that can be compared. With a seed other than 0, the
 * bytes arrive in pieces of random sizes, as they would from a pipe. Aborts if a block breaks a
 * promise of format.h or examples.h. */
void decode_to_transcript(const Decoder *decoder, const char *bytes, size_t size, uint64_t seed,
                          Bytes *transcript);

/* Opens a decoder for the sample, if one fits. Aborts unless the sample decodes to the same result
 * whole, and in the pieces that the seed gives. */
void decode_whole_and_in_pieces(const Decoding *decoding, const Sample *sample, uint64_t seed);
