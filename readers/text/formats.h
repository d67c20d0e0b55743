/* The formats and fields of the text tasks. */
#pragma once

#include "pipeline/loader/format.h"
#include "readers/formats/layout.h"

/* The [fields] of the config; or, if it has none, all the usual names for its task. */
bool text_schema_build(Schema *schema, const Config *config, Error *error);

/* formats_open and layout_detect, for a Decoding that has a codec. */
Decoder *text_formats_open(const Decoding *decoding, const Sample *sample, Error *error);
Layout text_layout_detect(const Decoding *decoding, const Sample *sample, bool tabs);

extern const Format format_parallel, format_pair_tensors;

/* Appends a batch of a translator's windows as a Fluid record: the nine padded tensors that
 * Paddle's Transformer is fed. */
void pair_tensors_encode(Bytes *out, const Examples *windows, size_t heads, uint32_t padding_id);
