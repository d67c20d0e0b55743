/* Text slices, and searches that test sixteen bytes at a time. The functions may read up to
 * BYTES_PADDING past the text. They use SSE2, which every x86-64 has; wider vectors would gain
 * little. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Borrowed text, with no NUL after it. */
typedef struct Slice {
    const char *text;
    size_t size;
} Slice;

#define LIKELY(condition) __builtin_expect(condition, true)
#define EACH_BYTE(byte) (0x0101010101010101U * (byte))

/* Bit i is set if text[i] is `byte`. */
static inline uint32_t scan_equal(const char *text, char byte)
{
#ifdef __SSE2__
    __m128i bytes = _mm_loadu_si128((const __m128i *)text);
    return (uint32_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte)));
#else
    uint32_t found = 0;
    for (int i = 0; i < 16; i++)
        found |= (uint32_t)(text[i] == byte) << i;
    return found;
#endif
}

static inline uint64_t scan_equal_64(const char *text, char byte)
{
    return scan_equal(text, byte) | scan_equal(text + 16, byte) << 16 |
           (uint64_t)(scan_equal(text + 32, byte) | scan_equal(text + 48, byte) << 16) << 32;
}

/* How many bits are set. The instruction for it is not part of every x86-64. */
static inline uint32_t scan_count(uint64_t bits)
{
    bits -= bits >> 1 & EACH_BYTE(0x55);
    bits = (bits & EACH_BYTE(0x33)) + (bits >> 2 & EACH_BYTE(0x33));
    return (uint32_t)(((bits + (bits >> 4)) & EACH_BYTE(0x0f)) * EACH_BYTE(1) >> 56);
}

/* The first of either byte, or `end`. */
static inline const char *scan_for(const char *text, const char *end, char one, char other)
{
    for (; text < end; text += 16) {
        uint32_t found = scan_equal(text, one) | scan_equal(text, other);
        if (found)
            return text + __builtin_ctz(found) < end ? text + __builtin_ctz(found) : end;
    }
    return end;
}

/* Ones over the first `size` bytes of a word, for a size up to 8. */
static inline uint64_t scan_mask(size_t size)
{
    static const uint64_t MASKS[] = {0,          0xff,         0xffff,         0xffffff,
                                     0xffffffff, 0xffffffffff, 0xffffffffffff, 0xffffffffffffff,
                                     UINT64_MAX};
    return MASKS[size];
}

/* Up to 8 bytes, the first one lowest, with zeros after them. */
static inline uint64_t scan_word(const char *text, size_t size)
{
    uint64_t word;
    memcpy(&word, text, sizeof word);
    return word & scan_mask(size);
}

static inline bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r';
}

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline Slice slice_between(const char *start, const char *end)
{
    return (Slice){start, (size_t)(end - start)};
}

static inline const char *slice_end(Slice slice)
{
    return slice.text + slice.size;
}

static inline Slice slice_trim(Slice slice)
{
    while (slice.size && is_blank(slice.text[slice.size - 1]))
        slice.size--;
    while (slice.size && is_blank(*slice.text))
        slice.text++, slice.size--;
    return slice;
}

/* Compares without regard to letter case. */
static inline bool slice_is(Slice slice, const char *word)
{
    return slice.size == strlen(word) && !strncasecmp(slice.text, word, slice.size);
}

/* Takes the next run of bytes between spaces or tabs. It is empty at the end. */
static inline Slice slice_next_token(Slice *rest)
{
    const char *start = rest->text, *end = slice_end(*rest);
    while (start < end && (*start == ' ' || *start == '\t'))
        start++;
    const char *stop = scan_for(start, end, ' ', '\t');
    *rest = slice_between(stop + (stop < end), end);
    return slice_between(start, stop);
}

/* Cuts at the first `byte`, leaving what precedes it. Without one, `after` has no text. */
static inline bool slice_cut(Slice *slice, char byte, Slice *after)
{
    const char *end = slice_end(*slice), *at = scan_for(slice->text, end, byte, byte);
    *after = at < end ? slice_between(at + 1, end) : (Slice){0};
    *slice = slice_between(slice->text, at);
    return at < end;
}

static inline size_t bom_size(const char *text, size_t size)
{
    return size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
}

/* Takes what comes before the next such byte, and drops the byte. The text need not be padded. */
static inline Slice slice_take(Slice *rest, char byte)
{
    const char *start = rest->text, *end = slice_end(*rest),
               *found = memchr(start, byte, rest->size);
    *rest = slice_between(found ? found + 1 : end, end);
    return slice_between(start, found ? found : end);
}
