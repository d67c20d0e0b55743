/* Learns a WordPiece vocabulary from the counts of words. */
#include "readers/tokenizers/wordpiece.h"

#include "readers/tokenizers/characters.h"

#include <stdlib.h>

static void count(Vocabulary *counts, Slice text, uint32_t times)
{
    uint32_t *value = vocabulary_add(counts, text);
    *value = (*value == NO_TOKEN ? 0 : *value) + times;
}

static void count_pieces(Slice text, uint32_t times, Vocabulary *characters, Vocabulary *words)
{
    Bytes word = {0};
    for (size_t at = 0; at < text.size;) {
        int32_t codes[MOST_NORMALIZED + 1];
        size_t made = character_normalize(&WORDPIECE_UNCASED, unicode_take(text, &at), codes);
        if (at == text.size)
            codes[made++] = ' ';
        for (size_t i = 0; i < made; i++) {
            char piece[8] = "##";
            size_t size = (size_t)utf8proc_encode_char(codes[i], (uint8_t *)piece + 2);
            Class class = character_class(codes[i]);
            bool goes_on = class == CLASS_LETTER && word.size;
            if (class != CLASS_SPACE)
                count(characters, goes_on ? (Slice){piece, size + 2} : (Slice){piece + 2, size},
                      times);
            if (class == CLASS_LETTER)
                bytes_append(&word, piece + 2, size);
            else if (unicode_count(word.data, word.size) > 1)
                count(words, (Slice){word.data, word.size}, times);
            word.size *= class == CLASS_LETTER;
        }
    }
    bytes_free(&word);
}

void wordpiece_learn(const Vocabulary *counts, size_t size, Bytes *file)
{
    Vocabulary kinds[2] = {0};
    for (size_t i = 0; counts->count && i <= counts->mask; i++)
        if (counts->entries[i].head)
            count_pieces(vocabulary_text(counts, &counts->entries[i]), counts->entries[i].value,
                         kinds, kinds + 1);
    bytes_print(file, "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n");
    for (size_t kind = 0, written = 5; kind < 2; kind++) {
        Entry *ranked = vocabulary_rank(&kinds[kind]);
        for (size_t i = 0; i < kinds[kind].count && written < size; i++, written++) {
            Slice text = vocabulary_text(&kinds[kind], &ranked[i]);
            bytes_print(file, "%.*s\n", (int)text.size, text.text);
        }
        free(ranked);
        vocabulary_free(&kinds[kind]);
    }
}
