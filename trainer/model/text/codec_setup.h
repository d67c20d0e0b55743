/* Works out how a text model's records are tokenized and cut into windows, from its files and the
 * config. */
#pragma once

#include "trainer/model/text/text.h"

/* It needs no model. Close the codec even if this fails. */
bool text_codec_open(TextCodec *codec, ModelConfig *shape, Schema *schema, const json_t *files,
                     const Config *config, Error *error);
void text_codec_close(TextCodec *codec);

/* For TextHead.configure. Sets the window's length to data.max_seq_len. If that is not set, it is
 * the least of `fallback`, the model's positions and the tokenizer's model_max_length. */
bool text_codec_set_length(TextCodec *codec, const ModelConfig *shape, const Config *config,
                           size_t fallback, Error *error);
