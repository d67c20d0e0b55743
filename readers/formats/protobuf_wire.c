#include "readers/formats/protobuf_wire.h"

Slice wire_pass_group(Slice rest, Slice *content)
{
    const char *start = rest.text;
    for (size_t depth = 1; depth;) {
        uint64_t tag;
        *content = slice_between(start, rest.text);
        if (!varint_take(&rest, &tag))
            return (Slice){0};
        WireValue value = {.type = (WireType)(tag & 7)};
        if (value.type == WIRE_GROUP)
            depth++;
        else if (value.type == WIRE_GROUP_END)
            depth--;
        else if (!wire_take_untagged(&rest, &value))
            return (Slice){0};
    }
    return rest;
}

bool wire_is_message(Slice bytes)
{
    for (WireValue value; bytes.size;)
        if (!wire_take(&bytes, &value))
            return false;
    return true;
}

WireValue wire_find(Slice message, uint32_t number)
{
    WireValue found = {.bytes = {message.text, 0}};
    for (WireValue value; wire_take(&message, &value);)
        if (value.number == number)
            found = value;
    return found;
}

void wire_append_bytes(Bytes *message, uint32_t number, Slice bytes)
{
    varint_append(message, (uint64_t)number << 3 | WIRE_BYTES);
    varint_append(message, bytes.size);
    bytes_append(message, bytes.text, bytes.size);
}
