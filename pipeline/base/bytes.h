/* A growing buffer, and a growing list of strings. Both start zeroed. */
#pragma once

#include "pipeline/base/error.h"

#include <stddef.h>
#include <stdint.h>

/* This many bytes past a buffer's capacity are readable, so a parser may load a whole vector from
 * any position in the buffer. The bytes past `size` have arbitrary values. */
enum { BYTES_PADDING = 64 };

typedef struct Bytes {
    char *data;
    size_t size, capacity;
} Bytes;

/* Makes room for `more` bytes after `size`, and returns where they go. */
char *bytes_reserve(Bytes *bytes, size_t more);

/* These leave a NUL after the last byte, so `data` is then also a C string. */
void bytes_append(Bytes *bytes, const void *data, size_t size);
void bytes_print(Bytes *bytes, const char *format, ...) PRINTF_LIKE(2, 3);

/* Appends the UTF-8 form of a code point. A surrogate is encoded like any other, in three bytes. */
void bytes_append_code_point(Bytes *bytes, uint32_t code);

/* Appends a quoted JSON string. A byte that is not UTF-8 is written as the code point of its
 * value. */
void bytes_append_json(Bytes *bytes, const char *text, size_t size);

void bytes_free(Bytes *bytes);

/* As bytes_append, for use outside a recovery point. Returns false if there is no memory. */
bool bytes_try_append(Bytes *bytes, const void *data, size_t size);

typedef struct Strings {
    char **items;
    size_t count, capacity;
} Strings;

/* These add a copy of the text. */
void strings_add(Strings *strings, const char *text);
void strings_add_slice(Strings *strings, const char *text, size_t size);

/* Adds the pieces of `text` between separators, with spaces trimmed. */
void strings_split(Strings *strings, const char *text, char separator);
void strings_free(Strings *strings);

/* False if `text` is NULL. */
bool string_equals(const char *text, const char *other);

/* New strings, for the caller to free. */
char *string_copy(const char *text);
char *string_slice(const char *text, size_t size);
char *string_lower(const char *text, size_t size); /* ASCII letters in lower case */
char *string_format(const char *format, ...) PRINTF_LIKE(1, 2);

/* The text with \t, \x01, \001 and \u0001 replaced by the ASCII characters that they stand for. */
char *string_unescape(const char *text);
