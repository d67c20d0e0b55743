/* train.class_weights as a list, for the tasks whose heads have classes. */
#pragma once

#include "readers/text/codec.h"

/* Gives class_weights to a codec that has its labels. A class that is not listed gets 1. */
bool class_weights_read(const char *list, TextCodec *codec, Error *error);
