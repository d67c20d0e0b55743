#include "readers/formats/bulk.h"

#include "pipeline/base/memory.h"

#include <immintrin.h>

enum { LANES = 8 };

/* Each lane holds the first eight bytes of one cell. */
typedef uint64_t Words __attribute__((vector_size(64)));

static uint64_t first_bits(size_t count)
{
    return _bzhi_u64(UINT64_MAX, (unsigned)MINIMUM(count, 64));
}

static Words repeat(uint64_t word)
{
    return (Words)_mm512_set1_epi64((long long)word);
}

static __mmask8 where_equal(Words words, uint64_t word)
{
    return _mm512_cmpeq_epi64_mask((__m512i)words, (__m512i)repeat(word));
}

static __mmask8 where_above(Words words, uint64_t word)
{
    return _mm512_cmpgt_epu64_mask((__m512i)words, (__m512i)repeat(word));
}

/* GCC 12 may spill a comparison's one byte and read four back, unless it goes through a register.
 */
static size_t count_lanes(__mmask8 lanes)
{
    __asm__("" : "+r"(lanes));
    return (size_t)__builtin_popcount(lanes);
}

static Words choose(__mmask8 lanes, Words chosen, Words otherwise)
{
    return (Words)_mm512_mask_mov_epi64((__m512i)otherwise, lanes, (__m512i)chosen);
}

/* The lanes of `b` are numbered after those of `a`. */
static Words pick(Words a, Words b, Words lanes)
{
    return (Words)_mm512_permutex2var_epi64((__m512i)a, (__m512i)lanes, (__m512i)b);
}

/* Unlike C's shift, it gives 0 from 64 bits on. */
static Words shift_up(Words words, Words bits)
{
    return (Words)_mm512_sllv_epi64((__m512i)words, (__m512i)bits);
}

static uint32_t *list_separators(uint64_t found, size_t base, uint32_t *stops)
{
    __m512i places =
        _mm512_add_epi32(_mm512_set1_epi32((int)base),
                         _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
    for (int quarter = 0; quarter < 4; quarter++, found >>= 16) {
        _mm512_storeu_si512(stops, _mm512_maskz_compress_epi32((__mmask16)found, places));
        stops += __builtin_popcount((uint16_t)found);
        places = _mm512_add_epi32(places, _mm512_set1_epi32(16));
    }
    return stops;
}

static size_t split(Slice line, char separator, char refused, uint32_t *stops, Slice *cells)
{
    uint32_t *stop = stops;
    for (size_t at = 0; at < line.size; at += 64) {
        __m512i bytes = _mm512_loadu_si512(line.text + at);
        uint64_t within = first_bits(line.size - at);
        if (_mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8(refused)) & within)
            return 0;
        stop = list_separators(_mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8(separator)) & within,
                               at, stop);
    }
    *stop++ = (uint32_t)line.size;

    size_t count = (size_t)(stop - stops);
    Words before = repeat(UINT64_MAX);
    for (size_t at = 0; at < count; at += LANES) {
        Words ends = (Words)_mm512_cvtepu32_epi64(_mm256_loadu_si256((const void *)(stops + at)));
        Words starts = pick(before, ends, (Words){7, 8, 9, 10, 11, 12, 13, 14}) + 1;
        Words texts = starts + (uintptr_t)line.text, sizes = ends - starts;
        _mm512_storeu_si512(cells + at,
                            (__m512i)pick(texts, sizes, (Words){0, 8, 1, 9, 2, 10, 3, 11}));
        _mm512_storeu_si512(cells + at + LANES / 2,
                            (__m512i)pick(texts, sizes, (Words){4, 12, 5, 13, 6, 14, 7, 15}));
        before = ends;
    }
    return count;
}

/* Lanes beyond `count` are loaded as empty cells. */
static inline Words load_words(const Slice *cells, size_t count, Words *sizes)
{
    uint64_t halves = first_bits(2 * count);
    Words low = (Words)_mm512_maskz_loadu_epi64((__mmask8)halves, cells);
    Words high = (Words)_mm512_maskz_loadu_epi64((__mmask8)(halves >> LANES), cells + LANES / 2);
    Words texts = pick(low, high, (Words){0, 2, 4, 6, 8, 10, 12, 14});
    *sizes = pick(low, high, (Words){1, 3, 5, 7, 9, 11, 13, 15});
    return (Words)_mm512_mask_i64gather_epi64(_mm512_setzero_si512(), (__mmask8)first_bits(count),
                                              (__m512i)texts, NULL, 1);
}

/* As number_parse_short. */
static size_t numbers(const Slice *cells, size_t count, float *to)
{
    for (size_t at = 0; at < count; at += LANES) {
        Words sizes, words = load_words(cells + at, count - at, &sizes);
        __mmask8 negative = where_equal(words & 0xff, '-') & where_above(sizes, 1);
        Words digits = shift_up(choose(negative, words >> 8, words) ^ EACH_BYTE('0'),
                                64 - 8 * choose(negative, sizes - 1, sizes));
        if (where_above(sizes, 8) || _mm512_cmpgt_epu8_mask((__m512i)digits, _mm512_set1_epi8(9)))
            return at;
        __m512i pairs = _mm512_maddubs_epi16((__m512i)digits, _mm512_set1_epi16(1 << 8 | 10));
        Words fours = (Words)_mm512_madd_epi16(pairs, _mm512_set1_epi32(1 << 16 | 100));
        __m256 found = _mm512_cvtepi64_ps((__m512i)((fours & UINT32_MAX) * 10000 + (fours >> 32)));
        found = _mm256_mask_mov_ps(found, negative, -found);
        found = _mm256_mask_mov_ps(found, where_equal(sizes, 0), _mm256_set1_ps(NAN));
        _mm256_mask_storeu_ps(to + at, (__mmask8)first_bits(count - at), found);
    }
    return count;
}

/* As row_write_id, for cells that key_is_plain. */
static size_t ids(const Slice *cells, size_t count, const uint64_t *seeds, uint16_t first_field,
                  Row *row)
{
    IdWriter to = row_id_writer(row);
    size_t at = 0;
    for (; at < count; at += LANES) {
        Words sizes, words = load_words(cells + at, count - at, &sizes);
        Words within = ~shift_up(repeat(UINT64_MAX), 8 * sizes);
        words &= within;
        if (where_above(sizes, 8) | where_above(KEY_ODD_BYTES(words, within), 0) |
            where_above((Words)KEY_MAY_BE_A_WORD(words), 0))
            break;
        Words keys = (Words)_mm512_maskz_loadu_epi64((__mmask8)first_bits(count - at), seeds + at);
        keys = KEY_UNMIXED(keys, words, sizes);
        keys = RANDOM_MIX(keys);
        __mmask8 present = where_above(sizes, 0);
        __m256i fields = _mm256_add_epi32(_mm256_set1_epi32((int)(first_field + at)),
                                          _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        _mm512_storeu_si512(to.keys + to.at, _mm512_maskz_compress_epi64(present, (__m512i)keys));
        _mm_storeu_si128((void *)(to.fields + to.at),
                         _mm256_cvtepi32_epi16(_mm256_maskz_compress_epi32(present, fields)));
        _mm256_storeu_ps(to.values + to.at, _mm256_set1_ps(1));
        to.at += count_lanes(present);
    }
    row->ids = to.at;
    return MINIMUM(at, count);
}

const Bulk bulk_avx512 = {split, numbers, ids};
