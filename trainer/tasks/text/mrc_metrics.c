#include "trainer/tasks/text/scores.h"

#include "pipeline/base/memory.h"
#include "readers/text/codec.h"
#include "readers/tokenizers/unicode.h"

#include <stdlib.h>

static const char CHINESE_PUNCTUATION[] = "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』";

void words_hash(Slice text, Words *words)
{
    for (Slice word; (word = unicode_next_word(&text)).size;) {
        ARRAY_RESERVE(words->items, words->capacity, words->count + 1);
        words->items[words->count++] = XXH3_64bits(word.text, word.size);
    }
}

static int compare_hashes(const void *one, const void *other)
{
    uint64_t a = *(const uint64_t *)one, b = *(const uint64_t *)other;
    return (a > b) - (a < b);
}

size_t words_in_common(Words *one, Words *other)
{
    size_t common = 0;
    if (!one->count || !other->count)
        return 0;
    qsort(one->items, one->count, sizeof(uint64_t), compare_hashes);
    qsort(other->items, other->count, sizeof(uint64_t), compare_hashes);
    for (size_t i = 0, j = 0; i < one->count && j < other->count;) {
        uint64_t a = one->items[i], b = other->items[j];
        common += a == b;
        i += a <= b;
        j += b <= a;
    }
    return common;
}

static bool is_ideograph(int32_t code)
{
    return code >= 0x4e00 && code <= 0x9fa5;
}

bool text_is_chinese(Slice text)
{
    size_t ideographs = 0, all = 0;
    for (size_t at = 0; at < text.size; all++)
        ideographs += is_ideograph(unicode_take(text, &at));
    return 8 * ideographs > all;
}

/* Appends the text to `out` in lower case, without punctuation. */
static Slice simplify(Slice text, bool is_chinese, Bytes *out)
{
    bytes_append(out, "", 0);
    for (size_t at = 0; at < text.size;) {
        int32_t code = utf8proc_tolower(unicode_take(text, &at));
        char letter[5] = "";
        size_t size = (size_t)utf8proc_encode_char(code, (uint8_t *)letter);
        if (is_chinese ? !strstr(CHINESE_PUNCTUATION, letter) : !unicode_is_ascii_punctuation(code))
            bytes_append(out, letter, size);
    }
    return (Slice){out->data, out->size};
}

static void blank_articles(Bytes *text)
{
    Slice all = {text->data, text->size};
    for (size_t start = 0, end = 0, at = 0; end <= all.size; end = at) {
        int32_t code = at < all.size ? unicode_take(all, &at) : (at++, ' ');
        if (unicode_is_letter(code) || unicode_is_number(code))
            continue;
        Slice word = {text->data + start, end - start};
        if (slice_is(word, "a") || slice_is(word, "an") || slice_is(word, "the"))
            memset(text->data + start, ' ', word.size);
        start = at;
    }
}

/* Each ideograph is a word. What lies between them is cut much as NLTK's word_tokenize does it. */
static void space_out(Slice text, Bytes *out)
{
    for (size_t start = 0, at = 0; start < text.size; start = at) {
        int32_t code = unicode_take(text, &at),
                next = at < text.size ? unicode_take(text, &(size_t){at}) : 0;
        bool is_alone = is_ideograph(code) || code == 0x2018 ||
                        (code < 0x80 && strchr("?!;@#$%&()[]{}<>\"", code)) ||
                        (code == ',' && (next < '0' || next > '9')) ||
                        (code == '.' && (!next || next == ' ' || is_ideograph(next)));
        bytes_print(out, is_alone ? " %.*s " : "%.*s", (int)(at - start), text.text + start);
    }
}

/* Normalises the text, splits it into words, and returns the hash that exact match compares. */
static uint64_t analyse(Slice text, bool is_chinese, Words *words)
{
    Bytes simple = {0}, spaced = {0};
    text = simplify(is_chinese ? slice_trim(text) : text, is_chinese, &simple);
    if (is_chinese)
        space_out(text, &spaced);
    else
        blank_articles(&simple);
    words->count = 0;
    words_hash(spaced.size ? (Slice){spaced.data, spaced.size} : text, words);
    uint64_t hash = is_chinese ? XXH3_64bits(text.text, text.size)
                               : XXH3_64bits(words->items, words->count * sizeof(uint64_t));
    bytes_free(&simple);
    bytes_free(&spaced);
    return hash;
}

static size_t longest_shared_run(const Words *one, const Words *other)
{
    size_t longest = 0;
    for (size_t i = 0; i < one->count; i++)
        for (size_t j = 0; j < other->count; j++)
            for (size_t size = 0; i + size < one->count && j + size < other->count &&
                                  one->items[i + size] == other->items[j + size];
                 size++)
                longest = MAXIMUM(longest, size + 1);
    return longest;
}

Overlap overlap_measure(Slice given, Slice answers, bool is_chinese)
{
    Words own = {0}, other = {0};
    uint64_t hash = analyse(given, is_chinese, &own);
    Overlap best = {0};
    bool has_answer = false;
    for (Slice answer; note_take(&answers, &answer);) {
        bool is_same = analyse(answer, is_chinese, &other) == hash;
        if (!other.count)
            continue;
        size_t shared =
            is_chinese ? longest_shared_run(&own, &other) : words_in_common(&own, &other);
        best =
            (Overlap){MAXIMUM(best.exact, is_same),
                      MAXIMUM(best.f1, 2.0 * (double)shared / (double)(own.count + other.count))};
        has_answer = true;
    }
    free(own.items);
    free(other.items);
    return has_answer ? best : (Overlap){!own.count, !own.count};
}
