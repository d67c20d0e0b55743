#include "pipeline/base/base64.h"

#include <string.h>

bool base64_decode(const char *text, Bytes *out)
{
    static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t size = strspn(text, DIGITS);
    uint32_t bits = 0, count = 0;
    for (size_t i = 0; i < size; i++) {
        bits = bits << 6 | (uint32_t)(strchr(DIGITS, text[i]) - DIGITS);
        count += 6;
        if (count >= 8) {
            count -= 8;
            bytes_append(out, &(unsigned char){(unsigned char)(bits >> count)}, 1);
        }
    }
    return size > 1 && !text[size + strspn(text + size, "=")];
}
