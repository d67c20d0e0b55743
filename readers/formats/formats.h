/* The table of formats, and the picker that chooses among those that a task reads. */
#pragma once

#include "pipeline/loader/format.h"

#define FORMAT_DECLARE(name) extern const Format format_##name;
ALL_FORMATS(FORMAT_DECLARE)

/* For text tasks: each line is one text. */
extern const Format format_lines;

/* Ends with NULL. */
extern const Format *const FORMATS[];

/* A DecoderOpen. Close the result with its format's `close`. */
Decoder *formats_open(const Decoding *decoding, const Sample *sample, Error *error);
