/* Added tokens, such as [MASK], which are found in a text before it is split into words. A zeroed
 * set is empty. */
#pragma once

#include "readers/tokenizers/trie.h"

typedef struct Literal {
    uint32_t id;
    bool strips_left, strips_right; /* it takes in the spaces on that side */
    bool is_whole_word;
    bool has_ascii_words; /* for is_whole_word, any other character ends a word */
    bool ignores_case;    /* of ASCII letters */
} Literal;

typedef struct Literals {
    Literal *items;
    size_t count, capacity;
    Trie trie, lowered; /* the latter has those that ignore case */ /* its values index `items` */
    bool starts[256];
} Literals;

void literals_add(Literals *literals, Slice text, Literal literal);
void literals_free(Literals *literals);

typedef struct LiteralMatch {
    uint32_t id;
    size_t start, end; /* with the spaces that it takes in */
} LiteralMatch;

/* Finds the first added token from byte `start` on; of several at one place, the longest. */
bool literals_find(const Literals *literals, Slice text, size_t start, LiteralMatch *match);
