#include "pipeline/base/encoding.h"

#include "pipeline/base/memory.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* More output than any one character or flush needs. */
enum { SPARE_ROOM = 64 };

/* Converts a few bytes from the initial state. Returns the size of the output, or -1 with errno. */
static ptrdiff_t probe(iconv_t converter, const char *text, size_t size, char out[SPARE_ROOM])
{
    char *from = (char *)text, *to = out;
    size_t room = SPARE_ROOM;
    if (iconv(converter, &from, &size, &to, &room) == (size_t)-1) {
        int cause = errno;
        iconv(converter, NULL, NULL, NULL, NULL);
        errno = cause;
        return -1;
    }
    iconv(converter, NULL, NULL, &to, &room);
    return to - out;
}

bool transcoder_open(Transcoder *transcoder, const char *encoding, Error *error)
{
    *transcoder = (Transcoder){.unit = 1};

    /* iconv would accept and ignore a suffix such as //IGNORE. */
    const char *suffix = strstr(encoding, "//");
    if (suffix && suffix[2])
        return error_usage(error, "\"%s\" has a suffix, which is not part of an encoding's name",
                           encoding);
    transcoder->iconv = iconv_open("UTF-8", encoding);
    if ((intptr_t)transcoder->iconv == -1) {
        if (errno != EINVAL)
            return error_system(error, "iconv cannot convert from %s", encoding);
        error_usage(error, "\"%s\" is not an encoding that iconv can load", encoding);
        return error_hint(error, "`iconv -l` lists the encodings.");
    }

    /* A code unit is the shortest run of zero bytes that is not an incomplete character. */
    char out[SPARE_ROOM];
    while (transcoder->unit < 4 && probe(transcoder->iconv, "\0\0", transcoder->unit, out) < 0 &&
           errno == EINVAL)
        transcoder->unit *= 2;
    return true;
}

void transcoder_close(Transcoder *transcoder)
{
    iconv_close(transcoder->iconv);
}

/* One call of iconv, which appends to `out`. Returns 0 or an errno. With no text, it flushes a
 * character that iconv has held back in case a combining accent follows. */
static int convert_some(Transcoder *transcoder, char **text, size_t *left, Bytes *out)
{
    size_t room = (text ? 2 * *left : 0) + SPARE_ROOM;
    char *start = bytes_reserve(out, room), *to = start;
    int cause = iconv(transcoder->iconv, text, left, &to, &room) == (size_t)-1 ? errno : 0;
    out->size += (size_t)(to - start);
    if (to > start)
        transcoder->ends_with_mark = false;
    return cause;
}

static void append_invalid(Transcoder *transcoder, const unsigned char *unit, Bytes *out)
{
    if (transcoder->surrogates == SURROGATES_KEPT_LE) {
        bytes_append_code_point(out, (uint32_t)(unit[1] << 8 | unit[0]));
    } else if (transcoder->surrogates == SURROGATES_KEPT_BE) {
        bytes_append_code_point(out, (uint32_t)(unit[0] << 8 | unit[1]));
    } else if (!transcoder->ends_with_mark) {
        bytes_append(out, &(unsigned char){INVALID_MARK}, 1);
        transcoder->ends_with_mark = true;
    }
}

size_t transcoder_feed(Transcoder *transcoder, const char *text, size_t size, bool is_last,
                       Bytes *out)
{
    char *at = (char *)text;
    size_t left = size;
    while (left) {
        size_t before = left;
        int cause = convert_some(transcoder, &at, &left, out);
        if (cause == EINVAL && !is_last)
            break;
        if (!cause || cause == E2BIG)
            continue;
        append_invalid(transcoder, (const unsigned char *)at, out);

        /* glibc's CP949 reports some invalid sequences after it has consumed them, so a unit is
         * skipped only when iconv is stuck on it. Skipping more could remove a newline. */
        if (left == before || transcoder->surrogates != SURROGATES_INVALID) {
            size_t skipped = MINIMUM(transcoder->unit, left);
            at += skipped;
            left -= skipped;
        }
    }
    if (is_last)
        convert_some(transcoder, NULL, NULL, out);
    return size - left;
}

/* Each text gets a new converter, since glibc's remembers the last UTF-16 byte order mark even
 * after a reset. */
bool encoding_convert(const char *encoding, const char *text, size_t size, Bytes *out, Error *error)
{
    Transcoder transcoder;
    if (!transcoder_open(&transcoder, encoding, error))
        return false;
    transcoder_feed(&transcoder, text, size, true, out);
    transcoder_close(&transcoder);
    bytes_append(out, "", 0);
    return true;
}

bool encoding_convert_strictly(const char *encoding, const char *text, size_t size, Bytes *out,
                               Error *error)
{
    size_t start = out->size;
    if (!encoding_convert(encoding, text, size, out, error))
        return false;
    size_t line = encoding_invalid_line(out->data + start, out->size - start);
    if (!line)
        return true;
    char *reason = encoding_describe_invalid(encoding);
    error_usage(error, "line %zu: %s", line, reason);
    free(reason);
    return false;
}

size_t encoding_invalid_line(const char *text, size_t size)
{
    const char *mark = memchr(text, INVALID_MARK, size);
    if (!mark)
        return 0;
    size_t line = 1;
    for (const char *at = text; at < mark; at++)
        line += *at == '\n';
    return line;
}

char *encoding_describe_invalid(const char *encoding)
{
    return string_format("it has bytes that are not valid in %s (data.encoding)", encoding);
}

/* Shift sequences start with a byte below 0x80, such as ESC, which is then no character by
 * itself. Neither is a single byte of UTF-16. */
bool encoding_is_splittable(const char *encoding)
{
    Transcoder transcoder;
    if (!transcoder_open(&transcoder, encoding, &(Error){0}))
        return false;
    char out[SPARE_ROOM];
    bool splittable = probe(transcoder.iconv, "\n", 1, out) == 1 && *out == '\n';
    for (int byte = 0; splittable && byte < 0x80; byte++)
        splittable = probe(transcoder.iconv, &(char){(char)byte}, 1, out) > 0;
    transcoder_close(&transcoder);
    return splittable;
}
