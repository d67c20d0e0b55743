#include "readers/tokenizers/unigram.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/unicode.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* An unknown character scores this much less than the rarest piece. */
enum { UNKNOWN_PENALTY = 10, LONGEST_PIECE = 1024, WARMED = 32 };

typedef struct Unigram {
    Tokenizer tokenizer;
    UnigramRules rules;
    Trie pieces;
    double *scores, unknown_score;
    size_t count, capacity;
    uint32_t bytes[256]; /* their ids, or NO_TOKEN */

    /* By id: a word that is this piece has been found to be best left whole. Most words are, and
     * then need no search. Any thread may set a flag, and no result depends on when it does. */
    _Atomic bool *stays_whole;
} Unigram;

/* A character of a word, and the best path of pieces that ends with it. */
typedef struct Node {
    int32_t code;
    uint32_t start, end; /* in the text */
    uint32_t id, length; /* of the path's last piece. The length is 0 until a path is found */
    double score;
} Node;

static inline void offer(Node *last, uint32_t id, size_t length, double score)
{
    if (last->length && score <= last->score)
        return;
    last->id = id;
    last->length = (uint32_t)length;
    last->score = score;
}

/* A large trie misses the cache at most steps. This walks from up to WARMED starts in turn, so that
 * their misses overlap, and leaves what find_paths will read in the cache. */
static void warm_cache(const Unigram *self, const Node *nodes, size_t count)
{
    struct Walk {
        uint32_t parent, at;
    } walks[WARMED];
    const Trie *trie = &self->pieces;
    size_t live = MINIMUM(count, WARMED);
    for (uint32_t i = 0; i < live; i++) {
        walks[i] = (struct Walk){TRIE_ROOT, i};
        trie_prefetch(trie, TRIE_ROOT, nodes[i].code);
    }
    for (size_t kept = 0; live; live = kept, kept = 0) {
        for (size_t i = 0; i < live; i++) {
            const TrieEdge *edge = trie_step(trie, walks[i].parent, nodes[walks[i].at].code);
            if (edge->child && edge->value != NO_TOKEN)
                __builtin_prefetch(&self->scores[edge->value]);
            if (!edge->child || walks[i].at + 1 == count)
                continue;
            walks[kept] = (struct Walk){edge->child, walks[i].at + 1};
            trie_prefetch(trie, edge->child, nodes[walks[kept++].at].code);
        }
    }
}

/* Viterbi's algorithm. Of paths with equal scores, the one with the longest last piece wins. */
static void find_paths(const Unigram *self, Node *nodes, size_t count)
{
    for (size_t first = 0; first < count; first++) {
        if (first % WARMED == 0)
            warm_cache(self, nodes + first, count - first);
        double before = first ? nodes[first - 1].score : 0;
        bool is_known = false;
        uint32_t parent = TRIE_ROOT;
        for (size_t last = first; last < count; last++) {
            const TrieEdge *edge = trie_step(&self->pieces, parent, nodes[last].code);
            if (!(parent = edge->child))
                break;
            if (edge->value == NO_TOKEN)
                continue;
            offer(&nodes[last], edge->value, last + 1 - first, self->scores[edge->value] + before);
            is_known |= last == first;
        }
        if (!is_known)
            offer(&nodes[first], (uint32_t)self->rules.unknown, 1, self->unknown_score + before);
    }
}

/* A run of unknown characters is one token, or one for each byte. Appends them last first. */
static void add_unknown(const Unigram *self, const Node *nodes, size_t count, Tokens *tokens)
{
    Bytes *text = &tokens->scratch[1];
    text->size = 0;
    for (size_t i = 0; i < count; i++)
        bytes_append_code_point(text, (uint32_t)nodes[i].code);
    size_t start = nodes[0].start, end = nodes[count - 1].end;
    uint32_t id = vocabulary_find(&self->tokenizer.ids, (Slice){text->data, text->size});
    bool is_piece = id < self->count, as_bytes = self->rules.falls_to_bytes && !is_piece;
    for (size_t i = 0; as_bytes && i < text->size; i++)
        as_bytes = self->bytes[(uint8_t)text->data[i]] != NO_TOKEN;
    if (!as_bytes)
        tokens_add(tokens, token_make(is_piece ? id : (uint32_t)self->rules.unknown, start, end));
    for (size_t i = text->size; as_bytes && i-- > 0;)
        tokens_add(tokens, token_make(self->bytes[(uint8_t)text->data[i]], start, end));
}

/* The id of the piece that the whole word is, or NO_TOKEN. Long words are not looked up. */
static uint32_t find_whole(const Unigram *self, const Node *nodes, size_t count)
{
    enum { MOST_CHARACTERS = 16 };
    uint8_t bytes[4 * MOST_CHARACTERS + BYTES_PADDING] = {0};
    size_t size = 0;
    if (count > MOST_CHARACTERS)
        return NO_TOKEN;
    for (size_t i = 0; i < count; i++) {
        bytes[size] = (uint8_t)nodes[i].code;
        size +=
            nodes[i].code < 0x80 ? 1 : (size_t)utf8proc_encode_char(nodes[i].code, bytes + size);
    }
    return vocabulary_find(&self->tokenizer.ids, (Slice){(const char *)bytes, size});
}

/* Appends the tokens of the word in scratch[0], and empties it. */
static void end_word(const Unigram *self, Tokens *tokens)
{
    Node *nodes = (Node *)tokens->scratch[0].data;
    size_t count = tokens->scratch[0].size / sizeof *nodes, first_token = tokens->count;
    tokens->scratch[0].size = 0;
    if (!count)
        return;
    uint32_t whole = find_whole(self, nodes, count);
    if (whole < self->count &&
        atomic_load_explicit(&self->stays_whole[whole], memory_order_relaxed)) {
        tokens_add(tokens, token_make(whole, nodes[0].start, nodes[count - 1].end));
        return;
    }
    find_paths(self, nodes, count);
    if (nodes[count - 1].id == whole && nodes[count - 1].length == count)
        atomic_store_explicit(&self->stays_whole[whole], true, memory_order_relaxed);
    for (size_t end = count, start; end; end = start) {
        const Node *last = &nodes[end - 1];
        start = end - last->length;
        if (last->id != self->rules.unknown) {
            tokens_add(tokens, token_make(last->id, nodes[start].start, last->end));
            continue;
        }
        while (start && nodes[start - 1].id == self->rules.unknown)
            start -= nodes[start - 1].length;
        add_unknown(self, nodes + start, end - start, tokens);
    }
    for (size_t low = first_token, high = tokens->count; low + 1 < high; low++, high--) {
        uint64_t token = tokens->items[low];
        tokens->items[low] = tokens->items[high - 1];
        tokens->items[high - 1] = token;
    }
}

static inline void add_character(Tokens *tokens, int32_t code, size_t start, size_t end)
{
    Bytes *word = &tokens->scratch[0];
    if (word->size + sizeof(Node) > word->capacity)
        bytes_reserve(word, sizeof(Node));
    *(Node *)(word->data + word->size) = (Node){code, (uint32_t)start, .end = (uint32_t)end};
    word->size += sizeof(Node);
}

/* A marker that is put before a character gets that character's offsets. */
static void encode(const Tokenizer *tokenizer, Slice text, size_t start, Tokens *tokens)
{
    const Unigram *self = (const Unigram *)tokenizer;
    const UnigramRules *rules = &self->rules;
    bool starts_part = true;
    tokens->scratch[0].size = 0;
    for (size_t end = start; start < text.size; start = end) {
        int32_t code = unicode_take(text, &end);
        if (rules->splits_at_spaces && unicode_is_space(code)) {
            end_word(self, tokens);
            starts_part = true;
            continue;
        }
        if (rules->marker && code == ' ')
            code = rules->marker;
        if (rules->splits_at_markers && code == rules->marker)
            end_word(self, tokens);
        bool is_marked = rules->prepend == PREPEND_ALWAYS ||
                         (rules->prepend == PREPEND_FIRST && start < tokens->first_end);
        if (starts_part && is_marked && code != rules->marker)
            add_character(tokens, rules->marker, start, end);
        add_character(tokens, code, start, end);
        starts_part = false;
    }
    end_word(self, tokens);
}

static void close_unigram(Tokenizer *tokenizer)
{
    trie_free(&((Unigram *)tokenizer)->pieces);
    free(((Unigram *)tokenizer)->scores);
    free((void *)((Unigram *)tokenizer)->stays_whole);
}

Tokenizer *unigram_create(void)
{
    return tokenizer_create(sizeof(Unigram), encode, close_unigram);
}

bool unigram_add(Tokenizer *tokenizer, Slice piece, double score, Error *error)
{
    Unigram *self = (Unigram *)tokenizer;
    if (piece.size > LONGEST_PIECE)
        return error_usage(error, "the piece \"%.40s\" has more than %d bytes", piece.text,
                           LONGEST_PIECE);
    if (!tokenizer_add(tokenizer, piece, self->count, error))
        return false;
    ARRAY_RESERVE(self->scores, self->capacity, self->count + 1);
    self->scores[self->count++] = score;
    return true;
}

bool unigram_finish(Tokenizer *tokenizer, UnigramRules rules, Error *error)
{
    Unigram *self = (Unigram *)tokenizer;
    if (rules.unknown >= self->count)
        return error_usage(error, "its Unigram model has no unk_id, or one that is out of range");
    self->rules = rules;
    self->stays_whole = memory_allocate(self->count, sizeof *self->stays_whole);
    double least = self->scores[0];
    trie_reserve(&self->pieces, 2 * self->count);
    trie_set_all(&self->pieces, &tokenizer->spellings);
    for (size_t id = 0; id < self->count; id++)
        least = MINIMUM(least, self->scores[id]);
    self->unknown_score = least - UNKNOWN_PENALTY;
    for (unsigned byte = 0; byte < COUNT_OF(self->bytes); byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        self->bytes[byte] = vocabulary_find_string(&tokenizer->ids, name);
    }
    return true;
}
