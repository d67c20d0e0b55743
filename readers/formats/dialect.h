/* Works out how a sample of delimited text escapes its quotes and separators. */
#pragma once

#include "pipeline/loader/format.h"
#include "readers/formats/cells.h"

/* Completes a dialect that has its separator and its usual quoting. data.quotes and data.escape
 * decide first, then the sample, and then the training data. */
Dialect dialect_complete(const Decoding *decoding, Dialect dialect, Slice text);

/* Sets the layout's separator, and what is settled about its quotes and escapes. */
void dialect_describe(const Decoding *decoding, Dialect dialect, const Sample *sample,
                      InputLayout *layout);

/* Appends the record's first cells, each in brackets, for a message. */
void dialect_show_split(Bytes *out, Dialect dialect, Slice text);
