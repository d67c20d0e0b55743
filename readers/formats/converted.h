/* The records that `pipeline convert` writes: examples as they are in memory, with their keys
 * already hashed, as a list of LoDTensors. docs/formats.md gives the layout. */
#pragma once

#include "pipeline/loader/format.h"
#include "readers/formats/lod_tensor.h"
#include "readers/formats/row.h"

/* Appends one record. */
void converted_encode(Bytes *out, const Schema *schema, const Examples *examples);

/* The text of a record's first tensor: the layout's version, and the fields. */
void converted_signature(Bytes *out, const Schema *schema);

/* Whether a record's first tensor is a signature. Its fields are not compared. */
bool converted_is_signature(const LodTensor *tensor);

/* Appends the examples in the tensors after the signature, without their places. Returns NULL
 * on success. Otherwise it appends nothing, and returns what is wrong. */
const char *converted_decode(Slice tensors, const Schema *schema, RowLimits limits, Block *block);
