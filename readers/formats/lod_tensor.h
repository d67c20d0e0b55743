/* Paddle's LoDTensor: an array with a type, a shape and offsets that group its rows. A Fluid
 * record is a 32-bit count, then that many of them. */
#pragma once

#include "pipeline/base/bytes.h"
#include "readers/formats/scan.h"

typedef enum LodType {
    LOD_BOOL = 0,
    LOD_INT16 = 1,
    LOD_INT32 = 2,
    LOD_INT64 = 3,
    LOD_FLOAT32 = 5,
    LOD_FLOAT64 = 6,
    LOD_UINT8 = 20,
    LOD_INT8 = 21,
} LodType;

/* A view of a tensor inside a record. Its pointers may be unaligned. */
typedef struct LodTensor {
    LodType type;
    size_t rows, width; /* the first dimension, and the product of the others */
    size_t sequences;   /* as the offsets group the rows; without any, each row is one */
    const char *offsets, *data;
} LodTensor;

/* Takes a tensor off the front. Returns NULL, or what is wrong. Offsets and sizes are checked. */
const char *lod_tensor_take(Slice *rest, LodTensor *tensor);

/* Whether the bytes start like a Fluid record, and so are not text. They need no padding. */
bool lod_tensor_is_record(Slice record);

/* The element at which a sequence starts; `sequences` itself gives the end. */
size_t lod_tensor_start(const LodTensor *tensor, size_t sequence);

/* An element as text that reads back exactly. Returns its length. */
enum { LOD_ELEMENT_TEXT = 32 };
size_t lod_tensor_format(const LodTensor *tensor, size_t element, char *text);

/* `offsets` has sequences + 1 entries, or is NULL. */
void lod_tensor_append(Bytes *out, LodType type, size_t rows, size_t width, const void *data,
                       const uint32_t *offsets, size_t sequences);

/* Appends a tensor of up to four dimensions, without offsets. */
void lod_tensor_append_shaped(Bytes *out, LodType type, const size_t *shape, size_t dimensions,
                              const void *data);
