/* Settles how a text model's records are tokenized and cut, from its files and the config. */
#pragma once

#include "trainer/model/text/text.h"

/* It needs no model. Close the codec even if this fails. */
bool text_codec_open(TextCodec *codec, ModelConfig *shape, const json_t *files,
                     const Config *config, Error *error);
void text_codec_close(TextCodec *codec);

/* For TextHead.configure. A window is as long as data.max_seq_len says, or else as `usual` if the
 * model has that many positions. */
bool text_codec_set_length(TextCodec *codec, const ModelConfig *shape, const Config *config,
                           size_t usual, Error *error);
