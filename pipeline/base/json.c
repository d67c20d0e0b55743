#include "pipeline/base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

json_t *json_bits(uint64_t bits)
{
    return json_sprintf("%016" PRIx64, bits);
}

uint64_t json_get_bits(const json_t *object, const char *key)
{
    return strtoull(json_get_string(object, key), NULL, 16);
}

json_t *json_count(uint64_t count)
{
    return json_integer((json_int_t)count);
}

uint64_t json_get_count(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

json_t *json_time(int64_t time)
{
    return json_integer(time);
}

int64_t json_get_time(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

json_t *json_measure(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_text(const char *text)
{
    json_t *plain = json_string(text);
    if (plain)
        return plain;
    Bytes latin = {0};
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        bytes_append_code_point(&latin, *at);
    json_t *wrapped = json_pack("{s:s}", "bytes", latin.data);
    bytes_free(&latin);
    return wrapped;
}

char *json_copy_text(const json_t *value)
{
    if (json_is_string(value))
        return string_copy(json_string_value(value));
    char *text = string_copy(json_get_string(value, "bytes")), *to = text;
    for (const uint8_t *at = (const uint8_t *)text; *at;) {
        int32_t code;
        utf8proc_ssize_t length = utf8proc_iterate(at, -1, &code);
        if (length < 0)
            break;
        at += length;
        *to++ = (char)code;
    }
    *to = '\0';
    return text;
}

const char *json_get_string(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static int append_piece(const char *piece, size_t size, void *out)
{
    bytes_append(out, piece, size);
    return 0;
}

bool json_get_flag(const json_t *object, const char *key, bool usual)
{
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : usual;
}

void json_append(Bytes *out, const json_t *value, bool indented)
{
    json_dump_callback(value, append_piece, out,
                       JSON_ENCODE_ANY | JSON_REAL_PRECISION(9) | (indented ? JSON_INDENT(2) : 0U));
    bytes_append(out, "\n", 1);
}

json_t *json_parse_object(const char *name, const char *text, size_t size, Error *error)
{
    json_error_t problem;
    size_t mark = size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
    json_t *value = json_loadb(text + mark, size - mark, 0, &problem);
    if (json_is_object(value))
        return value;
    error_set(error, "%s:%d: %s", name, value ? 1 : problem.line,
              value ? "expected a JSON object" : problem.text);
    json_decref(value);
    return NULL;
}
