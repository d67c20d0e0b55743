/* How text is read when data.encoding is not set. The ids in released models depend on these
 * rules, so they cannot change. Add no rules here: data.encoding names every other encoding. */
#pragma once

#include "pipeline/base/bytes.h"

typedef enum TextUnit {
    TEXT_UNIT_STREAM, /* the first bytes of an input */
    TEXT_UNIT_CELL,   /* one value or column name */
    TEXT_UNIT_CONFIG, /* a whole config file */
} TextUnit;

/* The iconv name of the encoding to assume for this text, or NULL to take its bytes as they are.
 * A stream may be UTF-16LE or UTF-16BE, a cell Windows-1252, and a config file any of the three. */
const char *encoding_assumed(TextUnit unit, const char *text, size_t size);

/* Replaces the contents of `out` with the UTF-8 form of a Windows-1252 cell. The five bytes that
 * Windows-1252 leaves undefined, such as 0x81, become the code points of their values. Returns
 * false if iconv cannot load the encoding, as when memory has run out. Any thread may call. */
bool windows_1252_to_utf8(const char *text, size_t size, Bytes *out);
