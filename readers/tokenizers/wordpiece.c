#include "readers/tokenizers/wordpiece.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/characters.h"

/* A word that has more bytes than this is unknown, whatever the rules say. */
enum { LONGEST_WORD = 1024, PLANE = 1 << 16 };

const WordpieceRules WORDPIECE_UNCASED = {true, true, true, true, 100, "[UNK]", "##"};

typedef struct Wordpiece {
    Tokenizer tokenizer;
    WordpieceRules rules;
    Vocabulary continuations; /* without their prefix */
    uint32_t unknown;
    uint8_t classes[PLANE];
    char folded[128];
    uint32_t singles[PLANE]; /* the id of each character that is CLASS_ALONE */
} Wordpiece;

/* A normalised word, with the offset in the text of each of its bytes. */
typedef struct Word {
    char bytes[LONGEST_WORD + BYTES_PADDING];
    uint32_t starts[LONGEST_WORD], ends[LONGEST_WORD];
    size_t size, characters, first, end;
} Word;

/* Splits a word into pieces. Without `has_places` the word is ASCII, and lies in the text from
 * `first` on. A piece is always whole characters, whatever the vocabulary has, which bounds the
 * number of tokens. */
static inline void split_word(const Wordpiece *self, const Word *word, bool has_places,
                              Tokens *tokens)
{
    size_t count = tokens->count, at = 0;
    bool is_known = word->characters <= self->rules.longest_word && word->size <= LONGEST_WORD;
    for (size_t size; is_known && at < word->size; at += size) {
        const Vocabulary *pieces = at ? &self->continuations : &self->tokenizer.ids;
        uint32_t id = NO_TOKEN;
        for (size = MINIMUM(word->size - at, pieces->longest); size; size--)
            if ((!has_places || at + size == word->size ||
                 unicode_starts_character(word->bytes[at + size])) &&
                (id = vocabulary_find(pieces, (Slice){word->bytes + at, size})) != NO_TOKEN)
                break;
        if ((is_known = size))
            tokens->items[count++] =
                has_places ? token_make(id, word->starts[at], word->ends[at + size - 1])
                           : token_make(id, word->first + at, word->first + at + size);
    }
    if (is_known)
        tokens->count = count;
    else
        tokens->items[tokens->count++] = token_make(self->unknown, word->first, word->end);
}

static void end_word(const Wordpiece *self, Word *word, Tokens *tokens)
{
    if (word->size)
        split_word(self, word, true, tokens);
    word->size = word->characters = 0;
}

static void add_character(Word *word, int32_t code, size_t start, size_t end)
{
    word->first = word->size ? word->first : start;
    word->end = end;
    word->characters++;
    if (word->size + 4 > LONGEST_WORD) {
        word->size = LONGEST_WORD + 1;
        return;
    }
    for (size_t left = (size_t)utf8proc_encode_char(code, (uint8_t *)word->bytes + word->size);
         left; left--) {
        word->starts[word->size] = (uint32_t)start;
        word->ends[word->size++] = (uint32_t)end;
    }
}

/* A combining mark that stripping accents keeps. NFD may have to move it past other marks. */
static bool is_kept_mark(const Wordpiece *self, int32_t code)
{
    return self->rules.strips_accents && utf8proc_get_property(code)->combining_class;
}

static void add_changed(const Wordpiece *self, Word *word, int32_t code, size_t start, size_t end,
                        Tokens *tokens)
{
    int32_t codes[MOST_NORMALIZED];
    for (size_t i = 0, count = character_normalize(&self->rules, code, codes); i < count; i++) {
        Class class = character_class(codes[i]);
        tokens->needs_normalizer |= is_kept_mark(self, codes[i]);
        if (class != CLASS_LETTER)
            end_word(self, word, tokens);
        if (class != CLASS_SPACE)
            add_character(word, codes[i], start, end);
        if (class == CLASS_ALONE)
            end_word(self, word, tokens);
    }
}

/* Takes a whole word of ASCII letters, if that is what starts here. */
static inline size_t take_plain_word(const Wordpiece *self, Slice text, size_t start, Word *word,
                                     Tokens *tokens)
{
    const uint8_t *bytes = (const uint8_t *)text.text;
    size_t at = start, limit = MINIMUM(text.size, start + LONGEST_WORD);
    for (; at < limit && bytes[at] < 0x80 && self->folded[bytes[at]]; at++)
        word->bytes[at - start] = self->folded[bytes[at]];
    if (at < text.size && (bytes[at] >= 0x80 || (self->classes[bytes[at]] != CLASS_SPACE &&
                                                 self->classes[bytes[at]] != CLASS_ALONE)))
        return start;
    word->first = start;
    word->end = at;
    word->size = word->characters = at - start;
    split_word(self, word, false, tokens);
    word->size = word->characters = 0;
    return at + (at < text.size && bytes[at] == ' ');
}

static void encode(const Tokenizer *tokenizer, Slice text, size_t start, Tokens *tokens)
{
    const Wordpiece *self = (const Wordpiece *)tokenizer;
    Word word;
    word.size = word.characters = 0;
    memset(word.bytes, 0, sizeof word.bytes);
    tokens_reserve(tokens, 2 * (text.size - start)); /* a character may decompose */
    for (size_t at = start; at < text.size; start = at) {
        uint8_t first = (uint8_t)text.text[at];
        if (!word.size && first < 0x80 && self->folded[first] &&
            (at = take_plain_word(self, text, start, &word, tokens)) > start)
            continue;
        int32_t code = unicode_take(text, &at);
        Class class = code < PLANE ? self->classes[code] : CLASS_CHANGED;
        if (class == CLASS_CHANGED)
            add_changed(self, &word, code, start, at, tokens);
        else if (class == CLASS_LETTER)
            add_character(&word, code, start, at);
        else
            end_word(self, &word, tokens);
        if (class == CLASS_ALONE)
            tokens->items[tokens->count++] = token_make(self->singles[code], start, at);
    }
    end_word(self, &word, tokens);
}

static void close_wordpiece(Tokenizer *tokenizer)
{
    vocabulary_free(&((Wordpiece *)tokenizer)->continuations);
}

Tokenizer *wordpiece_create(void)
{
    return tokenizer_create(sizeof(Wordpiece), encode, close_wordpiece);
}

/* Precomputes a character's class. Normalisation leaves most characters unchanged, and for those
 * the class is all that `encode` needs. */
static void classify(Wordpiece *self, int32_t code)
{
    int32_t codes[MOST_NORMALIZED];
    size_t count = character_normalize(&self->rules, code, codes);
    Class class = count == 1 && character_class(codes[0]) == CLASS_SPACE ? CLASS_SPACE
                  : count == 1 && codes[0] == code                       ? character_class(code)
                  : count == 3 && codes[0] == ' ' && codes[1] == code    ? CLASS_ALONE
                                                                         : CLASS_CHANGED;
    if (is_kept_mark(self, code))
        class = CLASS_CHANGED;
    self->classes[code] = (uint8_t) class;
    if (code < 0x80 && count == 1 && character_class(codes[0]) == CLASS_LETTER)
        self->folded[code] = (char)codes[0];
    char bytes[4 + BYTES_PADDING] = "";
    Slice text = {bytes, (size_t)utf8proc_encode_char(code, (uint8_t *)bytes)};
    uint32_t id = class == CLASS_ALONE ? vocabulary_find(&self->tokenizer.ids, text) : NO_TOKEN;
    self->singles[code] = id == NO_TOKEN ? self->unknown : id;
}

bool wordpiece_finish(Tokenizer *tokenizer, WordpieceRules rules, Error *error)
{
    Wordpiece *self = (Wordpiece *)tokenizer;
    size_t prefix = strlen(rules.continuation);
    self->rules = rules;
    if ((self->unknown = vocabulary_find_string(&tokenizer->ids, rules.unknown)) == NO_TOKEN)
        return error_set(error, "the vocabulary has no %s", rules.unknown);
    for (const Entry *at = tokenizer->ids.entries;
         at <= tokenizer->ids.entries + tokenizer->ids.mask; at++) {
        Slice text = at->head ? vocabulary_text(&tokenizer->ids, at) : (Slice){0};
        if (text.size > prefix && !memcmp(text.text, rules.continuation, prefix))
            *vocabulary_add(&self->continuations, (Slice){text.text + prefix, text.size - prefix}) =
                at->value;
    }
    for (int32_t code = 0; code < PLANE; code++)
        classify(self, code);
    self->rules.unknown = self->rules.continuation = NULL; /* the caller owns these strings */
    return true;
}
