/* Works out how a table of texts is laid out. Prose is full of separators, quotes and words that
 * could be column names, so this draws fewer conclusions from a sample than layout_detect does. */
#pragma once

#include "readers/formats/layout.h"

/* As layout_detect, for a Decoding that has a codec. It fails if texts that are to be scored can be
 * read in two ways. Free the layout in either case. */
bool text_layout_detect(const Decoding *decoding, const Sample *sample, Separator stated,
                        Layout *layout, Error *error);
