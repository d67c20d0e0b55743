/* Converts text to UTF-8 from any encoding that iconv knows.
 *
 * Invalid input does not stop a conversion. Each run of invalid bytes becomes one INVALID_MARK in
 * the output, and the caller, who knows where records end, rejects the record that contains it. */
#pragma once

#include "pipeline/base/bytes.h"

#include <iconv.h>

/* This byte never occurs in UTF-8. */
enum { INVALID_MARK = 0xff };

/* The state of one conversion. Only one thread may use it at a time. */
typedef struct Transcoder {
    iconv_t iconv;
    size_t unit; /* the bytes in a code unit: 2 for UTF-16, 4 for UTF-32, otherwise 1 */
    bool ends_with_mark;
    /* For UTF-16: encode an unpaired surrogate like any other code point, and write no mark. */
    enum { SURROGATES_INVALID, SURROGATES_KEPT_LE, SURROGATES_KEPT_BE } surrogates;
} Transcoder;

/* An encoding that iconv does not know is a usage error. */
bool transcoder_open(Transcoder *transcoder, const char *encoding, Error *error);
void transcoder_close(Transcoder *transcoder);

/* Appends the UTF-8 form of `text` to `out`, and returns how many bytes it consumed. It leaves an
 * incomplete last character for the next call, unless `is_last` says that no more text follows.
 * The output does not depend on how the text is divided among calls. */
size_t transcoder_feed(Transcoder *transcoder, const char *text, size_t size, bool is_last,
                       Bytes *out);

/* Appends the UTF-8 form of a complete text, such as one message. It fails only if iconv cannot
 * start. `out` ends with a NUL. */
bool encoding_convert(const char *encoding, const char *text, size_t size, Bytes *out,
                      Error *error);

/* As encoding_convert, but invalid bytes are a usage error that names their line. */
bool encoding_convert_strictly(const char *encoding, const char *text, size_t size, Bytes *out,
                               Error *error);

/* The number of the first line that contains INVALID_MARK, from 1, or 0 if none does. */
size_t encoding_invalid_line(const char *text, size_t size);

/* The reason to give for a record that contains INVALID_MARK. The caller frees it. */
char *encoding_describe_invalid(const char *encoding);

/* Whether conversion can start after any newline byte of a file. That holds for GBK, Shift_JIS and
 * ISO 8859, and not for UTF-16, EBCDIC or encodings with shift states, such as ISO-2022-JP. */
bool encoding_is_splittable(const char *encoding);
