/* The functions of bytes.h that need utf8proc. The plugins link bytes.c, and not this file. */
#include "pipeline/base/bytes.h"

#include <utf8proc.h>

void bytes_append_code_point(Bytes *bytes, uint32_t code)
{
    uint8_t *to = (uint8_t *)bytes_reserve(bytes, 4);
    bytes->size += (size_t)utf8proc_encode_char((int32_t)code, to);
    bytes->data[bytes->size] = '\0';
}

void bytes_append_json(Bytes *bytes, const char *text, size_t size)
{
    bytes_append(bytes, "\"", 1);
    for (const uint8_t *at = (const uint8_t *)text, *end = at + size; at < end;) {
        int32_t code;
        utf8proc_ssize_t length = *at < 0x80 ? 1 : utf8proc_iterate(at, end - at, &code);
        if (*at == '"' || *at == '\\')
            bytes_print(bytes, "\\%c", *at);
        else if (*at == '\t' || *at == '\n')
            bytes_print(bytes, "\\%c", *at == '\t' ? 't' : 'n');
        else if (*at < ' ' || length < 0)
            bytes_print(bytes, "\\u%04x", *at);
        else
            bytes_append(bytes, at, (size_t)length);
        at += length < 0 ? 1 : length;
    }
    bytes_append(bytes, "\"", 1);
}
