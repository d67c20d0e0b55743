/* fastText's format: each line is a text, in which a word that starts with __label__ is a label. */
#pragma once

#include "pipeline/loader/format.h"

extern const Format format_fasttext;
Fit fasttext_fit(const Decoding *decoding, const Sample *sample);
