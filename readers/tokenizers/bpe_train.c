/* Learns byte-pair codes (Sennrich et al., 2016) by repeatedly merging the most frequent pair of
 * adjacent symbols. After a merge, only the words that contained the pair are counted again. */
#include "readers/tokenizers/words.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/heap.h"
#include "readers/tokenizers/merges.h"
#include "readers/tokenizers/unicode.h"

#include <stdlib.h>

typedef struct Word {
    uint32_t *symbols;
    size_t size;
    int64_t times;
} Word;

typedef struct Pair {
    uint32_t symbols[2];
    int64_t count, queued; /* the count under which it is in the queue */
    uint32_t *words;       /* the words that contain the pair, or once did */
    size_t word_count, word_capacity;
} Pair;

typedef struct Learner {
    Word *words;
    Strings spellings;
    Vocabulary symbols, pair_numbers;
    Pair *pairs;
    size_t pair_capacity;
    Bytes queue, touched;
} Learner;

static uint32_t number_symbol(Learner *self, char *spelling)
{
    uint32_t *number = vocabulary_add(&self->symbols, (Slice){spelling, strlen(spelling)});
    if (*number == NO_TOKEN) {
        *number = (uint32_t)self->spellings.count;
        strings_add(&self->spellings, spelling);
    }
    free(spelling);
    return *number;
}

static void count_pairs(Learner *self, uint32_t place, int sign)
{
    const Word *word = &self->words[place];
    for (uint32_t *at = word->symbols; at + 1 < word->symbols + word->size; at++) {
        uint32_t *number = vocabulary_add(&self->pair_numbers, pair_key(at));
        if (*number == NO_TOKEN) {
            ARRAY_RESERVE(self->pairs, self->pair_capacity, self->pair_numbers.count);
            self->pairs[ *number = (uint32_t)self->pair_numbers.count - 1] =
                (Pair){.symbols = {at[0], at[1]}};
        }
        Pair *pair = &self->pairs[*number];
        pair->count += sign * word->times;
        bytes_append(&self->touched, number, sizeof *number);
        if (sign > 0 && (!pair->word_count || pair->words[pair->word_count - 1] != place)) {
            ARRAY_RESERVE(pair->words, pair->word_capacity, pair->word_count + 1);
            pair->words[pair->word_count++] = place;
        }
    }
}

static uint64_t queue_item(const Learner *self, uint32_t number)
{
    return (uint64_t)(UINT32_MAX - MINIMUM(self->pairs[number].count, UINT32_MAX)) << 32 | number;
}

/* The most frequent pair, or NULL once no pair occurs twice. Stale queue items are skipped. */
static Pair *take_best(Learner *self)
{
    for (const uint32_t *at = (uint32_t *)self->touched.data; self->touched.size;
         at++, self->touched.size -= sizeof *at)
        if (self->pairs[*at].queued != self->pairs[*at].count) {
            self->pairs[*at].queued = self->pairs[*at].count;
            heap_push(&self->queue, queue_item(self, *at));
        }
    while (self->queue.size) {
        uint64_t item = heap_pop(&self->queue);
        if (item == queue_item(self, (uint32_t)item))
            return self->pairs[(uint32_t)item].count > 1 ? &self->pairs[(uint32_t)item] : NULL;
    }
    return NULL;
}

static void merge_in_word(Learner *self, uint32_t place, const uint32_t pair[2], uint32_t merged)
{
    Word *word = &self->words[place];
    size_t size = 0;
    if (!memmem(word->symbols, word->size * sizeof *pair, pair, 2 * sizeof *pair))
        return;
    count_pairs(self, place, -1);
    for (size_t at = 0; at < word->size; at++) {
        bool matches =
            at + 1 < word->size && word->symbols[at] == pair[0] && word->symbols[at + 1] == pair[1];
        word->symbols[size++] = matches ? merged : word->symbols[at];
        at += matches;
    }
    word->size = size;
    count_pairs(self, place, 1);
}

static void add_word(Learner *self, uint32_t place, Slice text, int64_t times)
{
    Word *word = &self->words[place];
    *word = (Word){memory_resize(NULL, text.size, sizeof(uint32_t)), 0, times};
    for (size_t at = 0, start = 0; at < text.size; start = at) {
        unicode_take(text, &at);
        word->symbols[word->size++] =
            number_symbol(self, string_format("%.*s%s", (int)(at - start), text.text + start,
                                              at < text.size ? "" : "</w>"));
    }
    count_pairs(self, place, 1);
}

void words_learn_codes(const Vocabulary *counts, size_t merges, Bytes *codes)
{
    Learner self = {.words = memory_allocate(counts->count, sizeof(Word))};
    Entry *ranked = vocabulary_rank(counts);
    for (uint32_t i = 0; i < counts->count; i++)
        add_word(&self, i, vocabulary_text(counts, &ranked[i]), ranked[i].value);
    bytes_print(codes, "#version: 0.2\n");
    for (Pair *found; merges-- && (found = take_best(&self));) {
        Pair best = *found;
        found->words = NULL;
        found->word_count = found->word_capacity = 0;
        const char *left = self.spellings.items[best.symbols[0]],
                   *right = self.spellings.items[best.symbols[1]];
        bytes_print(codes, "%s %s\n", left, right);
        uint32_t merged = number_symbol(&self, string_format("%s%s", left, right));
        for (size_t i = 0; i < best.word_count; i++)
            merge_in_word(&self, best.words[i], best.symbols, merged);
        free(best.words);
    }
    for (size_t i = 0; i < counts->count; i++)
        free(self.words[i].symbols);
    for (size_t i = 0; i < self.pair_numbers.count; i++)
        free(self.pairs[i].words);
    free(ranked);
    free(self.words);
    free(self.pairs);
    strings_free(&self.spellings);
    vocabulary_free(&self.symbols);
    vocabulary_free(&self.pair_numbers);
    bytes_free(&self.queue);
    bytes_free(&self.touched);
}
