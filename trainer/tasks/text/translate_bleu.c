#include "trainer/tasks/text/scores.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "readers/tokenizers/unicode.h"

#include <math.h>
#include <stdlib.h>

typedef struct CodeRange {
    int32_t first, last;
} CodeRange;

/* What sacreBLEU's zh makes a word of its own. Its ranges for the ideographs past U+FFFF are
 * misspelt, so that they take in the symbols from U+2001 on, and not those ideographs. */
static const CodeRange SPLIT_BY_ZH[] = {{0x2001, 0x2a6d}, {0x2e80, 0x2fdf},
                                        {0x2ff0, 0x303f}, {0x3100, 0x312f},
                                        {0x31a0, 0x31ef}, {0x3200, 0x4db5},
                                        {0x4e00, 0x9fbb}, {0xf900, 0xfa2d},
                                        {0xfa30, 0xfa6a}, {0xfa70, 0xfad9},
                                        {0xfe10, 0xfe1f}, {0xfe30, 0xfe4f},
                                        {0xff00, 0xffef}, {0}};

static const CodeRange IDEOGRAPHS[] = {
    {0x3400, 0x4dbf}, {0x4e00, 0x9fff}, {0xf900, 0xfaff}, {0x20000, 0x323af}, {0}};

/* Thai, Lao and Tibetan; Burmese; Khmer; kana; and half-width kana. */
static const CodeRange OTHER_UNSPACED[] = {{0xe00, 0xfff},   {0x1000, 0x109f}, {0x1780, 0x17ff},
                                           {0x3040, 0x30ff}, {0xff66, 0xff9f}, {0}};

static bool is_within(const CodeRange *ranges, int32_t code)
{
    for (; ranges->last && code >= ranges->first; ranges++)
        if (code <= ranges->last)
            return true;
    return false;
}

/* The substitutions of mteval-v13a. Each is one pass from the left, over matches that do not
 * overlap. */
typedef enum Cut { CUT_SYMBOLS, CUT_BEFORE_STOPS, CUT_AFTER_STOPS, CUT_DASHES, CUTS } Cut;

static void replace(Bytes *text, const char *old, const char *new)
{
    Bytes out = {0};
    for (size_t at = 0, size = strlen(old); at < text->size;)
        if (text->size - at >= size && !memcmp(text->data + at, old, size)) {
            bytes_append(&out, new, strlen(new));
            at += size;
        } else {
            bytes_append(&out, text->data + at++, 1);
        }
    bytes_free(text);
    *text = out;
}

static bool is_stop(char c)
{
    return c == '.' || c == ',';
}

static void add_spaces(Bytes *text, Cut cut)
{
    Bytes out = {0};
    for (size_t at = 0; at < text->size; at++) {
        char one = text->data[at], next = text->data[at + 1];
        if (cut == CUT_SYMBOLS && one && strchr("{|}~[\\]^_`!\"#$%&()*+:;<=>?@/", one)) {
            bytes_print(&out, " %c ", one);
        } else if ((cut == CUT_BEFORE_STOPS && !is_digit(one) && is_stop(next)) ||
                   (cut == CUT_DASHES && is_digit(one) && next == '-')) {
            bytes_print(&out, "%c %c ", one, next);
            at++;
        } else if (cut == CUT_AFTER_STOPS && is_stop(one) && next && !is_digit(next)) {
            bytes_print(&out, " %c %c", one, next);
            at++;
        } else {
            bytes_append(&out, &one, 1);
        }
    }
    bytes_free(text);
    *text = out;
}

/* Copies the text without the spaces at its ends, and with spaces around each character that the
 * tokenizer makes a word. */
static void split_characters(Slice text, BleuTokenizer tokenizer, Bytes *out)
{
    for (Slice word; (word = unicode_next_word(&text)).size;) {
        if (out->size)
            bytes_append(out, " ", 1);
        for (size_t start = 0, end = 0; start < word.size; start = end) {
            int32_t code = unicode_take(word, &end);
            bool is_word = tokenizer == BLEU_TOKENIZER_CHAR || is_within(SPLIT_BY_ZH, code);
            bytes_print(out, is_word ? " %.*s " : "%.*s", (int)(end - start), word.text + start);
        }
    }
}

static void split(Slice text, BleuTokenizer tokenizer, Words *words)
{
    static const char *const ESCAPES[][2] = {{"<skipped>", ""}, {"-\n", ""},   {"&quot;", "\""},
                                             {"&amp;", "&"},    {"&lt;", "<"}, {"&gt;", ">"}};
    Bytes copy = {0};
    if (tokenizer == BLEU_TOKENIZER_ZH || tokenizer == BLEU_TOKENIZER_CHAR)
        split_characters(text, tokenizer, &copy);
    else
        bytes_print(&copy, " %.*s ", (int)text.size, text.text);
    if (tokenizer == BLEU_TOKENIZER_13A)
        for (size_t i = 0; i < COUNT_OF(ESCAPES); i++)
            replace(&copy, ESCAPES[i][0], ESCAPES[i][1]);
    if (tokenizer == BLEU_TOKENIZER_13A || tokenizer == BLEU_TOKENIZER_ZH)
        for (Cut cut = 0; cut < CUTS; cut++)
            add_spaces(&copy, cut);
    if (copy.size)
        words_hash((Slice){copy.data, copy.size}, words);
    bytes_free(&copy);
}

static Words ngrams_of(const Words *words, size_t size)
{
    Words ngrams = {.items = memory_allocate(words->count, sizeof(uint64_t))};
    for (; ngrams.count + size <= words->count; ngrams.count++)
        for (size_t i = 0; i < size; i++)
            ngrams.items[ngrams.count] =
                random_at(ngrams.items[ngrams.count], words->items[ngrams.count + i]);
    return ngrams;
}

static void count_ngrams(BleuCounts *counts, Slice given, Slice reference, BleuTokenizer tokenizer)
{
    Words own = {0}, other = {0};
    split(given, tokenizer, &own);
    split(reference, tokenizer, &other);
    counts->reference_size += other.count;
    for (size_t order = 0; order < BLEU_ORDERS; order++) {
        Words ngrams[] = {ngrams_of(&own, order + 1), ngrams_of(&other, order + 1)};
        counts->total[order] += ngrams[0].count;
        counts->matched[order] += words_in_common(&ngrams[0], &ngrams[1]);
        free(ngrams[0].items);
        free(ngrams[1].items);
    }
    free(own.items);
    free(other.items);
}

static void count_scripts(ScriptCounts *scripts, Slice text)
{
    bool follows_unspaced = false;
    for (Slice word; (word = unicode_next_word(&text)).size;) {
        bool has_other_letters = false;
        for (size_t start = 0, end = 0; start < word.size; start = end) {
            int32_t code = unicode_take(word, &end);
            bool is_ideograph = is_within(IDEOGRAPHS, code);
            bool is_unspaced = is_ideograph || is_within(OTHER_UNSPACED, code);
            scripts->ideographs += is_ideograph;
            scripts->other_unspaced += is_unspaced && !is_ideograph;
            scripts->joined += is_unspaced && follows_unspaced && start > 0;
            scripts->separated += is_unspaced && follows_unspaced && start == 0;
            has_other_letters |= !is_unspaced && unicode_is_letter(code);
            follows_unspaced = is_unspaced;
        }
        scripts->other_words += has_other_letters;
    }
}

void bleu_add(Bleu *bleu, Slice given, Slice reference)
{
    static const BleuTokenizer CANDIDATES[] = {BLEU_TOKENIZER_13A, BLEU_TOKENIZER_ZH,
                                               BLEU_TOKENIZER_CHAR};
    if (bleu->stated != BLEU_TOKENIZER_AUTO) {
        count_ngrams(&bleu->counts[bleu->stated], given, reference, bleu->stated);
        return;
    }
    count_scripts(&bleu->scripts, reference);
    for (size_t i = 0; i < COUNT_OF(CANDIDATES); i++)
        count_ngrams(&bleu->counts[CANDIDATES[i]], given, reference, CANDIDATES[i]);
}

/* Text that a segmenter has already split into words is scored by those words. It has a space after
 * every few letters, and natural text has one at most after each phrase. */
BleuTokenizer bleu_tokenizer(const Bleu *bleu)
{
    enum { LONGEST_MEAN_WORD = 6, IDEOGRAPHS_PER_OTHER_IN_CHINESE = 10 };
    const ScriptCounts *scripts = &bleu->scripts;
    if (bleu->stated != BLEU_TOKENIZER_AUTO)
        return bleu->stated;
    bool is_segmented =
        LONGEST_MEAN_WORD * scripts->separated > scripts->joined + scripts->separated;
    if (is_segmented || scripts->ideographs + scripts->other_unspaced <= scripts->other_words)
        return BLEU_TOKENIZER_13A;
    bool is_chinese =
        scripts->ideographs > IDEOGRAPHS_PER_OTHER_IN_CHINESE * scripts->other_unspaced;
    return is_chinese ? BLEU_TOKENIZER_ZH : BLEU_TOKENIZER_CHAR;
}

/* Exponential smoothing: the first n-gram order with no match counts as half a match, the next as
 * a quarter, and so on. */
double bleu_score(const Bleu *bleu)
{
    const BleuCounts *counts = &bleu->counts[bleu_tokenizer(bleu)];
    double sum = 0, least = 1, size = (double)counts->total[0];
    if (!counts->matched[0] || !counts->total[BLEU_ORDERS - 1])
        return 0;
    for (size_t order = 0; order < BLEU_ORDERS; order++)
        sum += log((counts->matched[order] ? (double)counts->matched[order] : (least /= 2)) /
                   (double)counts->total[order]);
    return 100 * exp(sum / BLEU_ORDERS + fmin(1 - (double)counts->reference_size / size, 0));
}
