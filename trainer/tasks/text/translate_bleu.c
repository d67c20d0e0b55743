#include "trainer/tasks/text/scores.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <math.h>
#include <stdlib.h>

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

static void split(Slice text, bool tokenizes, Words *words)
{
    static const char *const ESCAPES[][2] = {{"<skipped>", ""}, {"-\n", ""},   {"&quot;", "\""},
                                             {"&amp;", "&"},    {"&lt;", "<"}, {"&gt;", ">"}};
    Bytes copy = {0};
    bytes_print(&copy, " %.*s ", (int)text.size, text.text);
    for (size_t i = 0; tokenizes && i < COUNT_OF(ESCAPES); i++)
        replace(&copy, ESCAPES[i][0], ESCAPES[i][1]);
    for (Cut cut = 0; tokenizes && cut < CUTS; cut++)
        add_spaces(&copy, cut);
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

void bleu_add(Bleu *bleu, Slice given, Slice reference, bool tokenizes)
{
    Words own = {0}, other = {0};
    split(given, tokenizes, &own);
    split(reference, tokenizes, &other);
    bleu->reference_size += other.count;
    for (size_t order = 0; order < BLEU_ORDERS; order++) {
        Words ngrams[] = {ngrams_of(&own, order + 1), ngrams_of(&other, order + 1)};
        bleu->total[order] += ngrams[0].count;
        bleu->matched[order] += words_in_common(&ngrams[0], &ngrams[1]);
        free(ngrams[0].items);
        free(ngrams[1].items);
    }
    free(own.items);
    free(other.items);
}

/* Exponential smoothing: the first n-gram order with no match counts as half a match, the next as
 * a quarter, and so on. */
double bleu_score(const Bleu *bleu)
{
    double sum = 0, least = 1, size = (double)bleu->total[0];
    if (!bleu->matched[0] || !bleu->total[BLEU_ORDERS - 1])
        return 0;
    for (size_t order = 0; order < BLEU_ORDERS; order++)
        sum += log((bleu->matched[order] ? (double)bleu->matched[order] : (least /= 2)) /
                   (double)bleu->total[order]);
    return 100 * exp(sum / BLEU_ORDERS + fmin(1 - (double)bleu->reference_size / size, 0));
}
