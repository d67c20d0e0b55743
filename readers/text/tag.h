/* The records of the task tag. A word's first token has the word's class, and its other tokens are
 * not trained. In a long text, that holds in the one window where the token is furthest from the
 * edges. Here a token has its word's number and that class in place of its offsets. */
#pragma once

#include "readers/text/tag_sentence.h"

enum { MOST_TAGS = 10000 };

/* TextColumns.marks of a window whose loss has class weights, as it has only in training. */
enum { TAG_WEIGHTED = 1 };

extern const TextRecords TAG_RECORDS;

static inline bool tag_token_is_first(uint64_t token)
{
    return token_end(token) > token_start(token);
}

static inline size_t tag_token_word(uint64_t token)
{
    return token_start(token);
}

/* Negative if the token is not a word's first, or if the word has no class. */
static inline int32_t tag_token_class(uint64_t token)
{
    return (int32_t)(token_end(token) - token_start(token)) - 2;
}

/* The note of a scored record. */
typedef struct TagNote {
    Slice text;
    bool has_words; /* the record gave the words, and they were not found from its tokens */
    Slice words;    /* those that tag_note_take_word has yet to take */
} TagNote;

typedef struct NotedWord {
    uint32_t start, end; /* in bytes */
    int32_t class;       /* negative if the model lacks the word's tag */
    IobTag tag;          /* its position is 0 if the word is not to be measured */
} NotedWord;

/* Returns how many words the record has. */
size_t tag_note_read(const Examples *records, size_t record, TagNote *note);
NotedWord tag_note_take_word(TagNote *note);

/* The class of O, or -1. */
int32_t tag_outside_class(const Strings *labels);
