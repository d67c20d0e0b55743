#include "pipeline/base/bytes.h"

#include "pipeline/base/memory.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Returns false, with `bytes` unchanged, if there is no memory. */
static bool grow(Bytes *bytes, size_t more)
{
    if (more > PTRDIFF_MAX - BYTES_PADDING - bytes->size)
        return false;
    size_t capacity = MAXIMUM(bytes->size + more, bytes->capacity + bytes->capacity / 2);
    char *data = realloc(bytes->data, capacity + BYTES_PADDING);
    if (!data)
        return false;
    memset(data + capacity, 0, BYTES_PADDING);
    bytes->data = data;
    bytes->capacity = capacity;
    return true;
}

static bool has_room(const Bytes *bytes, size_t more)
{
    return bytes->data && bytes->size <= bytes->capacity && more <= bytes->capacity - bytes->size;
}

char *bytes_reserve(Bytes *bytes, size_t more)
{
    if (!has_room(bytes, more) && !grow(bytes, more))
        memory_exhausted(bytes->size + more);
    return bytes->data + bytes->size;
}

bool bytes_try_append(Bytes *bytes, const void *data, size_t size)
{
    if (!has_room(bytes, size) && !grow(bytes, size))
        return false;
    bytes_append(bytes, data, size);
    return true;
}

void bytes_append(Bytes *bytes, const void *data, size_t size)
{
    char *end = bytes_reserve(bytes, size);
    if (size)
        memcpy(end, data, size);
    end[size] = '\0';
    bytes->size += size;
}

static void print_arguments(Bytes *bytes, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    char *end = bytes_reserve(bytes, 32);
    size_t room = bytes->capacity - bytes->size;
    size_t size = (size_t)vsnprintf(end, room + 1, format, arguments);
    if (size > room)
        vsnprintf(bytes_reserve(bytes, size), size + 1, format, again);
    bytes->size += size;
    va_end(again);
}

void bytes_print(Bytes *bytes, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_arguments(bytes, format, arguments);
    va_end(arguments);
}

void bytes_free(Bytes *bytes)
{
    free(bytes->data);
    *bytes = (Bytes){0};
}

void strings_add(Strings *strings, const char *text)
{
    strings_add_slice(strings, text, strlen(text));
}

void strings_add_slice(Strings *strings, const char *text, size_t size)
{
    ARRAY_RESERVE(strings->items, strings->capacity, strings->count + 1);
    strings->items[strings->count++] = string_slice(text, size);
}

void strings_split(Strings *strings, const char *text, char separator)
{
    for (const char *next = text; *next; text = next + 1) {
        const char *end = next = strchrnul(text, separator);
        while (text < end && isspace((unsigned char)*text))
            text++;
        while (end > text && isspace((unsigned char)end[-1]))
            end--;
        strings_add_slice(strings, text, (size_t)(end - text));
    }
}

void strings_free(Strings *strings)
{
    for (size_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
    *strings = (Strings){0};
}

bool string_equals(const char *text, const char *other)
{
    return text && !strcmp(text, other);
}

char *string_copy(const char *text)
{
    return string_slice(text, strlen(text));
}

char *string_slice(const char *text, size_t size)
{
    char *copy = memory_resize(NULL, size + 1, 1);
    memcpy(copy, text, size);
    copy[size] = '\0';
    return copy;
}

char *string_lower(const char *text, size_t size)
{
    char *lower = string_slice(text, size);
    for (size_t i = 0; i < size; i++)
        lower[i] = (char)tolower((unsigned char)lower[i]);
    return lower;
}

char *string_format(const char *format, ...)
{
    Bytes bytes = {0};
    va_list arguments;
    va_start(arguments, format);
    print_arguments(&bytes, format, arguments);
    va_end(arguments);
    return bytes.data;
}

/* The character of the escape at `text`, and its length; or 0. */
static char read_escape(const char *text, size_t *size)
{
    if (text[0] != '\\' || !text[1])
        return 0;
    *size = 2;
    if (text[1] == 't')
        return '\t';
    bool is_octal = text[1] != 'x' && text[1] != 'u';
    const char *start = text + 2 - is_octal;
    size_t count = is_octal ? 3 : 2 + 2 * (text[1] == 'u');
    char digits[5] = {0};
    if (strspn(start, is_octal ? "01234567" : "0123456789abcdefABCDEF") < count)
        return 0;
    *size = (size_t)(start - text) + count;
    long code = strtol(memcpy(digits, start, count), NULL, is_octal ? 8 : 16);
    return (char)(code < 0x80 ? code : 0);
}

char *string_unescape(const char *text)
{
    char *result = string_copy(text), *to = result;
    for (size_t size; *text; text += size) {
        char meant = read_escape(text, &size);
        size = meant ? size : 1;
        *to++ = (char)(meant ? meant : *text);
    }
    *to = '\0';
    return result;
}
