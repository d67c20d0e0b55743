#include "readers/formats/lod_tensor.h"

#include <stdio.h>

enum { KEY_TYPE = 0x08, KEY_DIMENSION = 0x10, KEY_PACKED_DIMENSIONS = 0x12 };

static const char CUT_SHORT[] = "a tensor is cut short";

static size_t element_size(uint64_t type)
{
    switch (type) {
    case LOD_BOOL:
    case LOD_UINT8:
    case LOD_INT8: return 1;
    case LOD_INT16: return 2;
    case LOD_INT32:
    case LOD_FLOAT32: return 4;
    case LOD_INT64:
    case LOD_FLOAT64: return 8;
    default: return 0;
    }
}

static bool take_bytes(Slice *rest, uint64_t size, Slice *taken)
{
    if (size > rest->size)
        return false;
    *taken = (Slice){rest->text, size};
    *rest = (Slice){rest->text + size, rest->size - size};
    return true;
}

static bool take_integer(Slice *rest, size_t size, uint64_t *value)
{
    Slice taken;
    *value = 0;
    return take_bytes(rest, size, &taken) && memcpy(value, taken.text, size);
}

static bool take_varint(Slice *rest, uint64_t *value)
{
    *value = 0;
    for (uint64_t shift = 0, byte; shift < 64 && take_integer(rest, 1, &byte); shift += 7) {
        *value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool add_dimension(LodTensor *tensor, size_t *rank, uint64_t size)
{
    if ((*rank)++ == 0)
        tensor->rows = size;
    else
        tensor->width *= size <= UINT32_MAX ? size : 1;
    return size <= UINT32_MAX && tensor->width <= UINT32_MAX;
}

static const char *read_description(Slice text, LodTensor *tensor)
{
    size_t rank = 0;
    uint64_t type = UINT64_MAX;
    for (uint64_t tag, value; text.size;) {
        Slice packed = {0};
        bool valid = take_varint(&text, &tag) && take_varint(&text, &value);
        if (valid && tag == KEY_TYPE)
            type = value;
        else if (valid && tag == KEY_DIMENSION)
            valid = add_dimension(tensor, &rank, value);
        else
            valid = valid && tag == KEY_PACKED_DIMENSIONS && take_bytes(&text, value, &packed);
        while (valid && packed.size)
            valid = take_varint(&packed, &value) && add_dimension(tensor, &rank, value);
        if (!valid)
            return "a tensor's description is damaged";
    }
    if (!element_size(type))
        return "a tensor's type is not an integer, fp32 or fp64";
    tensor->type = (LodType)type;
    return NULL;
}

static size_t offset_at(const LodTensor *tensor, size_t index)
{
    uint64_t offset;
    memcpy(&offset, tensor->offsets + index * sizeof offset, sizeof offset);
    return offset;
}

static bool offsets_cover_rows(const LodTensor *tensor)
{
    for (size_t i = 0; i < tensor->sequences; i++)
        if (offset_at(tensor, i) > offset_at(tensor, i + 1))
            return false;
    return offset_at(tensor, 0) == 0 && offset_at(tensor, tensor->sequences) == tensor->rows;
}

const char *lod_tensor_take(Slice *rest, LodTensor *tensor)
{
    *tensor = (LodTensor){.rows = 1, .width = 1};
    uint64_t version, levels, size;
    Slice level = {0}, description, data;
    if (!take_integer(rest, 4, &version) || !take_integer(rest, 8, &levels))
        return CUT_SHORT;
    if (version || levels > 1)
        return version || levels > 8 ? "it is not a LoDTensor" : "a tensor has nested sequences";
    if (levels && (!take_integer(rest, 8, &size) || !take_bytes(rest, size, &level)))
        return CUT_SHORT;
    if (!take_integer(rest, 4, &version) || !take_integer(rest, 4, &size) ||
        !take_bytes(rest, size, &description))
        return CUT_SHORT;
    const char *problem = version ? "it is not a LoDTensor" : read_description(description, tensor);
    if (problem)
        return problem;
    if (__builtin_mul_overflow(tensor->rows * tensor->width, element_size(tensor->type), &size) ||
        !take_bytes(rest, size, &data))
        return CUT_SHORT;
    tensor->data = data.text;
    tensor->offsets = level.text;
    tensor->sequences = levels ? level.size / 8 - 1 : tensor->rows;
    if (levels && (level.size < 8 || level.size % 8 || !offsets_cover_rows(tensor)))
        return "a tensor's offsets do not cover its rows";
    return NULL;
}

bool lod_tensor_is_record(Slice record)
{
    uint64_t count;
    LodTensor first;
    return take_integer(&record, 4, &count) && count && !lod_tensor_take(&record, &first);
}

size_t lod_tensor_start(const LodTensor *tensor, size_t sequence)
{
    return (tensor->offsets ? offset_at(tensor, sequence) : sequence) * tensor->width;
}

/* Paddle stores unsigned ids in int64, so they are printed as unsigned, as in MultiSlot text. Small
 * negative numbers are unlikely to be hashes, and stay negative. */
static size_t format_integer(int64_t value, char *text)
{
    bool negative = value < 0 && value >= INT32_MIN;
    char reversed[LOD_ELEMENT_TEXT];
    size_t size = 0;
    for (uint64_t rest = (uint64_t)(negative ? -value : value); rest || !size; rest /= 10)
        reversed[size++] = (char)('0' + rest % 10);
    if (negative)
        reversed[size++] = '-';
    for (size_t i = 0; i < size; i++)
        text[i] = reversed[size - 1 - i];
    return size;
}

size_t lod_tensor_format(const LodTensor *tensor, size_t element, char *text)
{
    union {
        uint8_t u8;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } value = {0};
    size_t size = element_size(tensor->type);
    memcpy(&value, tensor->data + element * size, size);
    switch (tensor->type) {
    case LOD_FLOAT32: return (size_t)snprintf(text, LOD_ELEMENT_TEXT, "%.9g", value.f32);
    case LOD_FLOAT64: return (size_t)snprintf(text, LOD_ELEMENT_TEXT, "%.17g", value.f64);
    case LOD_INT64: return format_integer(value.i64, text);
    case LOD_INT32: return format_integer(value.i32, text);
    case LOD_INT16: return format_integer(value.i16, text);
    case LOD_INT8: return format_integer(value.i8, text);
    default: return format_integer(value.u8, text);
    }
}

static void append_integer(Bytes *out, uint64_t value, size_t size)
{
    bytes_append(out, &value, size);
}

static size_t put_tagged(uint8_t *to, uint8_t tag, uint64_t value)
{
    size_t size = 0;
    for (to[size++] = tag; value >= 0x80; value >>= 7)
        to[size++] = (uint8_t)(value | 0x80);
    to[size++] = (uint8_t)value;
    return size;
}

static void append_offsets(Bytes *out, const uint32_t *offsets, size_t sequences)
{
    append_integer(out, 0, 4);
    append_integer(out, offsets != NULL, 8);
    if (offsets)
        append_integer(out, (sequences + 1) * 8, 8);
    for (size_t i = 0; offsets && i <= sequences; i++)
        append_integer(out, offsets[i], 8);
}

static void append_array(Bytes *out, LodType type, const size_t *shape, size_t dimensions,
                         const void *data)
{
    uint8_t description[64];
    size_t size = put_tagged(description, KEY_TYPE, type), bytes = element_size(type);
    for (size_t i = 0; i < dimensions; bytes *= shape[i++])
        size += put_tagged(description + size, KEY_DIMENSION, shape[i]);
    append_integer(out, 0, 4);
    append_integer(out, size, 4);
    bytes_append(out, description, size);
    bytes_append(out, data, bytes);
}

void lod_tensor_append(Bytes *out, LodType type, size_t rows, size_t width, const void *data,
                       const uint32_t *offsets, size_t sequences)
{
    append_offsets(out, offsets, sequences);
    append_array(out, type, (size_t[]){rows, width}, 2, data);
}

void lod_tensor_append_shaped(Bytes *out, LodType type, const size_t *shape, size_t dimensions,
                              const void *data)
{
    append_offsets(out, NULL, 0);
    append_array(out, type, shape, dimensions, data);
}
