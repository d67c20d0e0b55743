#include "bindings/python/native/strings.h"

#include <math.h>
#include <string.h>

/* The objects are scattered in memory, and a short one may lie across two cache lines. */
enum { PREFETCH_DISTANCE = 16, SHORT_STRING_END = 56 };

static const void *type_of(const PythonApi *api, const void *object)
{
    return *(const void *const *)((const char *)object + api->type_offset);
}

static bool is_missing(const PythonApi *api, void *object)
{
    for (size_t i = 0; i < MISSING_OBJECTS; i++)
        if (object == api->missing[i])
            return true;
    return type_of(api, object) == api->float_type && isnan(api->as_double(object));
}

int64_t strings_copy(const PythonApi *api, void *const *objects, size_t count, uint8_t *validity,
                     int64_t *offsets, char *texts, int64_t capacity)
{
    int64_t end = offsets[0] = 0;
    for (size_t i = 0; i < count; offsets[++i] = end) {
        if (i + PREFETCH_DISTANCE < count) {
            __builtin_prefetch(objects[i + PREFETCH_DISTANCE]);
            __builtin_prefetch((char *)objects[i + PREFETCH_DISTANCE] + SHORT_STRING_END);
        }
        if (!objects[i])
            continue;
        if (type_of(api, objects[i]) != api->string_type) {
            if (is_missing(api, objects[i]))
                continue;
            return -1;
        }
        ssize_t size;
        const char *text = api->as_utf8(objects[i], &size);
        if (!text)
            return -1;
        if (size <= capacity - end)
            memcpy(texts + end, text, (size_t)size);
        end += size;
        validity[i / 8] |= (uint8_t)(1 << i % 8);
    }
    return end;
}
