/* The parsers of bulk.h, on four cells at a time. */
#include "readers/formats/bulk.h"

#include "pipeline/base/memory.h"

#include <immintrin.h>

enum { LANES = 4 };

/* Each lane holds the first eight bytes of one cell, or its size. */
typedef uint64_t Words __attribute__((vector_size(32)));

/* SET_BITS[mask] lists the positions of the mask's set bits, one to a byte, lowest first. */
#define POSITION(mask, bit) \
    ((uint64_t)((mask) >> (bit)&1) * (bit) << 8 * __builtin_popcount((mask) & ((1 << (bit)) - 1)))
#define LIST_1(m)                                                                         \
    (POSITION(m, 1) | POSITION(m, 2) | POSITION(m, 3) | POSITION(m, 4) | POSITION(m, 5) | \
     POSITION(m, 6) | POSITION(m, 7))
#define LIST_4(m) LIST_1(m), LIST_1((m) + 1), LIST_1((m) + 2), LIST_1((m) + 3)
#define LIST_16(m) LIST_4(m), LIST_4((m) + 4), LIST_4((m) + 8), LIST_4((m) + 12)
#define LIST_64(m) LIST_16(m), LIST_16((m) + 16), LIST_16((m) + 32), LIST_16((m) + 48)
static const uint64_t SET_BITS[256] = {LIST_64(0), LIST_64(64), LIST_64(128), LIST_64(192)};

static __m128i list_set_bits(size_t mask)
{
    return _mm_loadl_epi64((const void *)&SET_BITS[mask]);
}

/* Bit i is set if text[i] is the byte that `wanted` repeats. */
static uint32_t find_byte(const char *text, __m256i wanted)
{
    __m256i bytes = _mm256_loadu_si256((const void *)text);
    return (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, wanted));
}

static bool any_bit(Words words)
{
    return !_mm256_testz_si256((__m256i)words, (__m256i)words);
}

/* All ones in the lanes that are above `bound`. The lanes must be below 2^63. */
static Words where_above(Words words, long long bound)
{
    return (Words)_mm256_cmpgt_epi64((__m256i)words, _mm256_set1_epi64x(bound));
}

/* Unlike C's shift, it gives 0 from 64 bits on. */
static Words shift_up(Words words, Words bits)
{
    return (Words)_mm256_sllv_epi64((__m256i)words, (__m256i)bits);
}

/* The low 32 bits of each lane. */
static __m128i narrow(Words words)
{
    __m256i evens = _mm256_setr_epi32(0, 2, 4, 6, 0, 0, 0, 0);
    return _mm256_castsi256_si128(_mm256_permutevar8x32_epi32((__m256i)words, evens));
}

/* Writes `base` plus the position of each set bit, and up to eight arbitrary words after them. */
static uint32_t *list_separators(uint32_t found, __m256i base, uint32_t *stops)
{
    for (int quarter = 0; quarter < 4; quarter++) {
        uint8_t mask = (uint8_t)(found >> 8 * quarter);
        __m256i positions = _mm256_add_epi32(base, _mm256_cvtepu8_epi32(list_set_bits(mask)));
        _mm256_storeu_si256((void *)stops, positions);
        stops += __builtin_popcountll(mask);
        base = _mm256_add_epi32(base, _mm256_set1_epi32(8));
    }
    return stops;
}

static size_t split(Slice line, char separator, char refused, uint32_t *stops, Slice *cells)
{
    /* A cell starts one byte after the stop before it, so the first stop is at -1. */
    uint32_t *stop = stops, refusals = 0;
    *stop++ = UINT32_MAX;
    __m256i separators = _mm256_set1_epi8(separator), refuseds = _mm256_set1_epi8(refused);
    __m256i base = _mm256_setzero_si256();
    const char *at = line.text;
    for (size_t windows = line.size / 32; windows--; at += 32) {
        refusals |= find_byte(at, refuseds);
        stop = list_separators(find_byte(at, separators), base, stop);
        base = _mm256_add_epi32(base, _mm256_set1_epi32(32));
    }
    refusals |= _bzhi_u32(find_byte(at, refuseds), line.size % 32);
    stop = list_separators(_bzhi_u32(find_byte(at, separators), line.size % 32), base, stop);
    *stop = (uint32_t)line.size;
    if (refusals)
        return 0;

    size_t count = (size_t)(stop - stops);
    Words text = {(uintptr_t)line.text, 0, (uintptr_t)line.text, 0};
    for (size_t i = 0; i < count; i += LANES) {
        __m128i starts =
            _mm_add_epi32(_mm_loadu_si128((const void *)(stops + i)), _mm_set1_epi32(1));
        __m128i sizes = _mm_sub_epi32(_mm_loadu_si128((const void *)(stops + i + 1)), starts);
        Words low = (Words)_mm256_cvtepu32_epi64(_mm_unpacklo_epi32(starts, sizes)) + text;
        Words high = (Words)_mm256_cvtepu32_epi64(_mm_unpackhi_epi32(starts, sizes)) + text;
        _mm256_storeu_si256((void *)(cells + i), (__m256i)low);
        _mm256_storeu_si256((void *)(cells + i + LANES / 2), (__m256i)high);
    }
    return count;
}

static inline Words load_words(const Slice *cells, Words *sizes)
{
    __m256i low = _mm256_loadu_si256((const void *)cells);
    __m256i high = _mm256_loadu_si256((const void *)(cells + LANES / 2));
    *sizes = (Words)_mm256_permute4x64_epi64(_mm256_unpackhi_epi64(low, high), 0xd8);
    return (Words){scan_word(cells[0].text, 8), scan_word(cells[1].text, 8),
                   scan_word(cells[2].text, 8), scan_word(cells[3].text, 8)};
}

/* As number_parse_short. The last four cells may overlap the four before them. */
static size_t numbers(const Slice *cells, size_t count, float *to)
{
    if (count < LANES)
        return 0;
    for (size_t done = 0; done < count; done += LANES) {
        size_t at = MINIMUM(done, count - LANES);
        Words sizes, words = load_words(cells + at, &sizes);
        Words negative = (Words)((words & 0xff) == '-') & where_above(sizes, 1);
        Words digits = shift_up((words ^ EACH_BYTE('0')) & ~(negative & 0xff), 64 - 8 * sizes);
        Words above_nine = (Words)_mm256_subs_epu8((__m256i)digits, _mm256_set1_epi8(9));
        if (any_bit(where_above(sizes, 8) | above_nine))
            return done;
        __m256i pairs = _mm256_maddubs_epi16((__m256i)digits, _mm256_set1_epi16(1 << 8 | 10));
        Words fours = (Words)_mm256_madd_epi16(pairs, _mm256_set1_epi32(1 << 16 | 100));
        Words whole = (Words)_mm256_mul_epu32((__m256i)fours, _mm256_set1_epi64x(10000));
        __m128 found = _mm_cvtepi32_ps(narrow(whole + (fours >> 32)));
        found = _mm_blendv_ps(found, -found, (__m128)narrow(negative));
        found = _mm_blendv_ps(found, _mm_set1_ps(NAN), (__m128)narrow((Words)(sizes == 0)));
        _mm_storeu_ps(to + at, found);
    }
    return count;
}

/* All ones in each byte that is below `bound`, or beyond ASCII. */
static Words where_bytes_below(Words words, char bound)
{
    return (Words)_mm256_cmpgt_epi8(_mm256_set1_epi8(bound), (__m256i)words);
}

/* Marks the lanes whose first byte is `byte`. No byte of the words may be 0. */
static Words where_first_byte(Words words, char byte)
{
    return (Words)_mm256_cmpeq_epi8((__m256i)words, _mm256_set1_epi64x(byte));
}

/* True only if all four cells are key_is_plain. `words` is zero in the bytes of `outside`. */
static bool are_plain(Words words, Words outside, Words sizes)
{
    Words lower = words | EACH_BYTE(0x20);
    Words unusual = where_above(sizes, 8) | (where_bytes_below(words, '0') & ~outside);
    unusual |= where_first_byte(lower, 'n') | where_first_byte(lower, '\\' | 0x20);
    unusual |= (Words)(lower == KEY_WORD_TRUE) | (Words)(lower == KEY_WORD_FALSE);
    return !any_bit(unusual);
}

/* A product in two multiplications instead of three, for lanes below 2^32. */
static Words multiply_small(Words small, uint64_t factor)
{
    Words low = (Words)_mm256_mul_epu32((__m256i)small, _mm256_set1_epi32((int)(uint32_t)factor));
    Words high = (Words)_mm256_mul_epu32((__m256i)small, _mm256_set1_epi32((int)(factor >> 32)));
    return low + (high << 32);
}

/* Writes the fields and the KEY_UNMIXED keys of four cells, leaving out the empty ones and the
 * first `skipped`. Returns false, and writes nothing, if a cell is not plain. */
static inline bool write_unmixed(const Slice *cells, const uint64_t *seeds, size_t first_field,
                                 size_t skipped, IdWriter *to)
{
    Words sizes, words = load_words(cells, &sizes);
    Words outside = shift_up(~(Words){0}, 8 * sizes);
    words &= ~outside;
    if (!are_plain(words, outside, sizes))
        return false;
    Words keys = words ^ (Words)_mm256_loadu_si256((const void *)seeds);
    keys += multiply_small(sizes, KEY_SIZE_FACTOR);

    /* The mask has two bits for each cell that is kept, one for each half of its key. */
    size_t kept = (size_t)_mm256_movemask_ps((__m256)where_above(sizes, 0)) & 0xffU << 2 * skipped;
    __m128i halves = list_set_bits(kept), lanes = _mm_srli_epi16(halves, 9);
    _mm256_storeu_si256((void *)(to->keys + to->at),
                        _mm256_permutevar8x32_epi32((__m256i)keys, _mm256_cvtepu8_epi32(halves)));
    _mm_storel_epi64((void *)(to->fields + to->at),
                     _mm_add_epi16(lanes, _mm_set1_epi16((short)first_field)));
    to->at += (size_t)__builtin_popcountll(kept) / 2;
    return true;
}

/* As row_write_id. The keys are mixed in a loop of their own, because one loop would need more
 * constants than there are registers. The last four cells may overlap the four before them. */
static size_t ids(const Slice *cells, size_t count, const uint64_t *seeds, uint16_t first_field,
                  Row *row)
{
    IdWriter to = row_id_writer(row);
    size_t done = 0, last = count - LANES;
    while (done + LANES <= count &&
           write_unmixed(cells + done, seeds + done, first_field + done, 0, &to))
        done += LANES;
    bool is_at_last = done && done < count && done > last;
    if (is_at_last &&
        write_unmixed(cells + last, seeds + last, first_field + last, done - last, &to))
        done = count;

    for (size_t at = row->ids; at < to.at; at += LANES) {
        Words keys = (Words)_mm256_loadu_si256((const void *)(to.keys + at));
        keys = RANDOM_MIX(keys);
        _mm256_storeu_si256((void *)(to.keys + at), (__m256i)keys);
        _mm_storeu_ps(to.values + at, _mm_set1_ps(1));
    }
    row->ids = to.at;
    return done;
}

const Bulk bulk_avx2 = {split, numbers, ids};
