/* The labels of a record for classify, as its objective reads them.
 *
 * With one class, TextExample.label is that class. With any other objective the model has a target
 * for each output. TextExample.label then counts the Targets that end the record's note; an output
 * that has none has the target 0. It is -1 in a record that is scored without its labels. */
#pragma once

#include "readers/text/codec.h"

typedef struct Target {
    uint32_t output;
    float value;
} Target;

/* For TextRecords.encode, after the id has been added to the note. */
bool classify_read_labels(const TextCodec *codec, const Encoding *encoding, Error *error);

/* Sets one value for each output, from a record's note and its TextExample.label. */
void classify_expand_targets(const TextCodec *codec, Slice note, int32_t count, float *values);

/* Adds the labels that a record lists: one for each cell of its label's field; or the items of a
 * single cell that is in square brackets, or has the separator. `separator` may be empty. */
void classify_list_labels(const Encoding *encoding, const char *separator, Strings *items);

/* Whether the item is a number from 0 to 1, or true or false: an element of a multi-hot vector. */
bool classify_read_share(Slice text, float *value);

/* How many columns of [fields] are labels, each for one output. 0 if there is only one. */
size_t classify_label_columns(const Schema *schema);
