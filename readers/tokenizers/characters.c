#include "readers/tokenizers/characters.h"

#include "pipeline/base/memory.h"

typedef struct Range {
    int32_t first, last;
} Range;

static const Range IDEOGRAPHS[] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                   {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                   {0x2f800, 0x2fa1f}};

/* Hugging Face's tokenizers use the categories of an older Unicode, and models were trained on
 * their output. NEWER lists the marks, punctuation and format characters added since, which they
 * treat as letters. The other tables list characters whose category has changed. */
static const Range NEWER[] = {
    {0x61d, 0x61d},     {0x7fd, 0x7fd},     {0x890, 0x891},     {0x898, 0x89f},
    {0x8ca, 0x8e2},     {0x9fd, 0x9fe},     {0xa76, 0xa76},     {0xafa, 0xaff},
    {0xb55, 0xb55},     {0xc04, 0xc04},     {0xc3c, 0xc3c},     {0xc77, 0xc77},
    {0xc84, 0xc84},     {0xd00, 0xd00},     {0xd3b, 0xd3c},     {0xd81, 0xd81},
    {0xeba, 0xeba},     {0xece, 0xece},     {0x180f, 0x180f},   {0x1885, 0x1886},
    {0x1abf, 0x1ace},   {0x1b7d, 0x1b7e},   {0x1df6, 0x1dfb},   {0x2e43, 0x2e4f},
    {0x2e52, 0x2e5d},   {0xa82c, 0xa82c},   {0xa8c5, 0xa8c5},   {0xa8ff, 0xa8ff},
    {0xa9bd, 0xa9bd},   {0x10d24, 0x10d27}, {0x10eab, 0x10ead}, {0x10efd, 0x10eff},
    {0x10f46, 0x10f50}, {0x10f55, 0x10f59}, {0x10f82, 0x10f89}, {0x11070, 0x11070},
    {0x11073, 0x11074}, {0x110c2, 0x110c2}, {0x110cd, 0x110cd}, {0x111c9, 0x111c9},
    {0x111cf, 0x111cf}, {0x1123e, 0x1123e}, {0x11241, 0x11241}, {0x1133b, 0x1133b},
    {0x11438, 0x1143f}, {0x11442, 0x11444}, {0x11446, 0x11446}, {0x1144b, 0x1144f},
    {0x1145a, 0x1145b}, {0x1145d, 0x1145e}, {0x11660, 0x1166c}, {0x116b9, 0x116b9},
    {0x1182f, 0x11837}, {0x11839, 0x1183b}, {0x11938, 0x11938}, {0x1193b, 0x1193c},
    {0x1193e, 0x1193e}, {0x11943, 0x11946}, {0x119d4, 0x119d7}, {0x119da, 0x119db},
    {0x119e0, 0x119e0}, {0x119e2, 0x119e2}, {0x11a01, 0x11a0a}, {0x11a33, 0x11a38},
    {0x11a3b, 0x11a47}, {0x11a51, 0x11a56}, {0x11a59, 0x11a5b}, {0x11a8a, 0x11a96},
    {0x11a98, 0x11a9c}, {0x11a9e, 0x11aa2}, {0x11b00, 0x11b09}, {0x11c30, 0x11c36},
    {0x11c38, 0x11c3d}, {0x11c3f, 0x11c3f}, {0x11c41, 0x11c45}, {0x11c70, 0x11c71},
    {0x11c92, 0x11ca7}, {0x11caa, 0x11cb0}, {0x11cb2, 0x11cb3}, {0x11cb5, 0x11cb6},
    {0x11d31, 0x11d36}, {0x11d3a, 0x11d3a}, {0x11d3c, 0x11d3d}, {0x11d3f, 0x11d45},
    {0x11d47, 0x11d47}, {0x11d90, 0x11d91}, {0x11d95, 0x11d95}, {0x11d97, 0x11d97},
    {0x11ef3, 0x11ef4}, {0x11ef7, 0x11ef8}, {0x11f00, 0x11f01}, {0x11f36, 0x11f3a},
    {0x11f40, 0x11f40}, {0x11f42, 0x11f4f}, {0x11fff, 0x11fff}, {0x12ff1, 0x12ff2},
    {0x13430, 0x13440}, {0x13447, 0x13455}, {0x16e97, 0x16e9a}, {0x16f4f, 0x16f4f},
    {0x16fe2, 0x16fe2}, {0x16fe4, 0x16fe4}, {0x1cf00, 0x1cf2d}, {0x1cf30, 0x1cf46},
    {0x1e000, 0x1e006}, {0x1e008, 0x1e018}, {0x1e01b, 0x1e021}, {0x1e023, 0x1e024},
    {0x1e026, 0x1e02a}, {0x1e08f, 0x1e08f}, {0x1e130, 0x1e136}, {0x1e2ae, 0x1e2ae},
    {0x1e2ec, 0x1e2ef}, {0x1e4ec, 0x1e4ef}, {0x1e944, 0x1e94a}, {0x1e95e, 0x1e95f}};
static const Range ONCE_PUNCTUATION[] = {{0x166d, 0x166d}, {0x111c9, 0x111c9}};
static const Range ONCE_MARKS[] = {{0x1734, 0x1734}};

static bool is_among(const Range *ranges, size_t count, int32_t code)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ranges[middle].last < code)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && ranges[low].first <= code;
}

#define IS_AMONG(ranges, code) is_among(ranges, COUNT_OF(ranges), code)

static utf8proc_category_t category_of(int32_t code)
{
    return IS_AMONG(NEWER, code)              ? UTF8PROC_CATEGORY_CN
           : IS_AMONG(ONCE_PUNCTUATION, code) ? UTF8PROC_CATEGORY_PO
           : IS_AMONG(ONCE_MARKS, code)       ? UTF8PROC_CATEGORY_MN
                                              : utf8proc_category(code);
}

Class character_class(int32_t code)
{
    utf8proc_category_t category = category_of(code);
    bool is_punctuation = unicode_is_ascii_punctuation(code) ||
                          (category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO);
    return unicode_is_space(code) ? CLASS_SPACE : is_punctuation ? CLASS_ALONE : CLASS_LETTER;
}

bool character_is_ideograph(int32_t code)
{
    return IS_AMONG(IDEOGRAPHS, code);
}

static bool is_dropped(int32_t code)
{
    utf8proc_category_t category = category_of(code);
    return code == REPLACEMENT_CHARACTER || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_CO ||
           (category == UTF8PROC_CATEGORY_CC && code != '\t' && code != '\n' && code != '\r');
}

size_t character_normalize(const WordpieceRules *rules, int32_t code,
                           int32_t codes[MOST_NORMALIZED])
{
    enum { DOTTED_CAPITAL_I = 0x130, COMBINING_DOT = 0x307, MOST_PARTS = 4 };
    if (rules->cleans && is_dropped(code))
        return 0;
    int32_t parts[MOST_PARTS] = {code};
    size_t count = 0;
    utf8proc_ssize_t part_count =
        rules->strips_accents && category_of(code) != UTF8PROC_CATEGORY_CN
            ? utf8proc_decompose_char(code, parts, MOST_PARTS, UTF8PROC_DECOMPOSE, &(int){0})
            : 1;
    bool is_spaced = rules->splits_ideographs && IS_AMONG(IDEOGRAPHS, code);
    if (is_spaced)
        codes[count++] = ' ';
    for (const int32_t *part = parts; part < parts + MINIMUM(part_count, MOST_PARTS); part++) {
        if (rules->strips_accents && category_of(*part) == UTF8PROC_CATEGORY_MN)
            continue;
        codes[count++] = rules->lowers ? utf8proc_tolower(*part) : *part;
        if (rules->lowers && *part == DOTTED_CAPITAL_I)
            codes[count++] = COMBINING_DOT;
    }
    if (is_spaced)
        codes[count++] = ' ';
    return count;
}
