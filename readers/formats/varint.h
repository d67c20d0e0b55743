/* The variable-length integers of Avro and Protobuf: seven bits to a byte, the lowest first. These
 * functions read nothing past the slice. After a failure, the slice is where it was. */
#pragma once

#include "pipeline/base/bytes.h"
#include "readers/formats/scan.h"

enum { LONGEST_VARINT = 10 };

static inline Slice slice_after(Slice slice, size_t size)
{
    return (Slice){slice.text + size, slice.size - size};
}

static inline bool varint_take(Slice *rest, uint64_t *value)
{
    const unsigned char *bytes = (const unsigned char *)rest->text;
    if (LIKELY(rest->size && *bytes < 0x80)) {
        *value = *bytes;
        *rest = slice_after(*rest, 1);
        return true;
    }
    uint64_t bits = 0;
    for (size_t i = 0; i < rest->size && i < LONGEST_VARINT; i++) {
        bits |= (uint64_t)(bytes[i] & 0x7f) << 7 * i;
        if (bytes[i] < 0x80) {
            *value = bits;
            *rest = slice_after(*rest, i + 1);
            return true;
        }
    }
    return false;
}

/* 0, 1, 2, 3 stand for 0, -1, 1, -2. */
static inline int64_t zigzag_decode(uint64_t bits)
{
    return (int64_t)(bits >> 1 ^ -(bits & 1));
}

static inline bool zigzag_take(Slice *rest, int64_t *value)
{
    uint64_t bits;
    if (!varint_take(rest, &bits))
        return false;
    *value = zigzag_decode(bits);
    return true;
}

static inline bool slice_take_bytes(Slice *rest, uint64_t size, Slice *taken)
{
    if (size > rest->size)
        return false;
    *taken = (Slice){rest->text, size};
    *rest = slice_after(*rest, size);
    return true;
}

static inline void varint_append(Bytes *out, uint64_t value)
{
    unsigned char bytes[LONGEST_VARINT];
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (unsigned char)(value | 0x80);
    bytes[size++] = (unsigned char)value;
    bytes_append(out, bytes, size);
}

static inline void zigzag_append(Bytes *out, int64_t value)
{
    varint_append(out, (uint64_t)value << 1 ^ -(uint64_t)(value < 0));
}
