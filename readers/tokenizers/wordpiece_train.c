/* Learns a WordPiece vocabulary from the counts of words. */
#include "readers/tokenizers/wordpiece.h"

#include "readers/tokenizers/characters.h"

#include <stdlib.h>

enum { SPECIAL_TOKENS = 5 };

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
    for (size_t kind = 0, written = SPECIAL_TOKENS; kind < 2; kind++) {
        Entry *ranked = vocabulary_rank(&kinds[kind]);
        for (size_t i = 0; i < kinds[kind].count && written < size; i++, written++) {
            Slice text = vocabulary_text(&kinds[kind], &ranked[i]);
            bytes_print(file, "%.*s\n", (int)text.size, text.text);
        }
        free(ranked);
        vocabulary_free(&kinds[kind]);
    }
}

json_t *wordpiece_describe_learned(Slice file)
{
    json_t *ids = json_object(), *added = json_array();
    for (size_t id = 0; file.size; id++) {
        Slice token = slice_take(&file, '\n');
        json_object_setn_new(ids, token.text, token.size, json_count(id));
        if (id < SPECIAL_TOKENS)
            json_array_append_new(added, json_pack("{so ss% sb sb sb sb sb}", "id", json_count(id),
                                                   "content", token.text, token.size, "single_word",
                                                   false, "lstrip", false, "rstrip", false,
                                                   "normalized", false, "special", true));
    }
    json_t *normalizer =
        json_pack("{ss sb sb sn sb}", "type", "BertNormalizer", "clean_text", true,
                  "handle_chinese_chars", true, "strip_accents", "lowercase", true);
    json_t *processor =
        json_pack("{ss s[sO] s[sO]}", "type", "BertProcessing", "cls", "[CLS]",
                  json_object_get(ids, "[CLS]"), "sep", "[SEP]", json_object_get(ids, "[SEP]"));
    json_t *model = json_pack("{ss ss ss so so}", "type", "WordPiece", "unk_token", "[UNK]",
                              "continuing_subword_prefix", WORDPIECE_UNCASED.continuation,
                              "max_input_chars_per_word",
                              json_count(WORDPIECE_UNCASED.longest_word), "vocab", ids);
    return json_pack("{ss so so s{ss} so s{ss ss sb} so}", "version", "1.0", "added_tokens", added,
                     "normalizer", normalizer, "pre_tokenizer", "type", "BertPreTokenizer",
                     "post_processor", processor, "decoder", "type", "WordPiece", "prefix",
                     WORDPIECE_UNCASED.continuation, "cleanup", true, "model", model);
}
