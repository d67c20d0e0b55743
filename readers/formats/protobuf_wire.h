/* Protobuf's wire format: a message is a run of numbered values. */
#pragma once

#include "readers/formats/varint.h"

typedef enum WireType {
    WIRE_VARINT,
    WIRE_FIXED64,
    WIRE_BYTES,
    WIRE_GROUP,
    WIRE_GROUP_END,
    WIRE_FIXED32,
} WireType;

typedef struct WireValue {
    uint32_t number;
    WireType type;
    uint64_t bits; /* of a number */
    Slice bytes;   /* of a string, a message, a group or a packed list */
} WireValue;

/* Takes a value that has no tag before it, of value->type. It cannot be a group. */
static inline bool wire_take_untagged(Slice *rest, WireValue *value)
{
    if (value->type == WIRE_VARINT)
        return varint_take(rest, &value->bits);
    if (value->type == WIRE_BYTES)
        return varint_take(rest, &value->bits) &&
               slice_take_bytes(rest, value->bits, &value->bytes);
    value->bits = 0;
    if (value->type == WIRE_FIXED64 && slice_take_bytes(rest, 8, &value->bytes))
        return memcpy(&value->bits, value->bytes.text, 8);
    if (value->type == WIRE_FIXED32 && slice_take_bytes(rest, 4, &value->bytes))
        return memcpy(&value->bits, value->bytes.text, 4);
    return false;
}

/* Returns what follows the group whose first tag has been taken. Its text is NULL on failure. */
Slice wire_pass_group(Slice rest, Slice *content);

/* False if the value is malformed or cut short. Its number is then 0, unless the tag was whole. */
static inline bool wire_take(Slice *rest, WireValue *value)
{
    uint64_t tag;
    *value = (WireValue){.bytes = {rest->text, 0}};
    if (!varint_take(rest, &tag) || tag < 8 || tag > UINT32_MAX)
        return false;
    value->number = (uint32_t)(tag >> 3);
    value->type = (WireType)(tag & 7);
    if (LIKELY(value->type != WIRE_GROUP))
        return wire_take_untagged(rest, value);
    Slice content, after = wire_pass_group(*rest, &content);
    if (!after.text)
        return false;
    value->bytes = content;
    *rest = after;
    return true;
}

/* Whether the bytes are a run of whole values. */
bool wire_is_message(Slice bytes);

/* The last value of this number before any damage. Its `number` is 0 if there is none. */
WireValue wire_find(Slice message, uint32_t number);

void wire_append_bytes(Bytes *message, uint32_t number, Slice bytes);
