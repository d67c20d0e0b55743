/* A witness that remembers. */
#pragma once

#include "pipeline/loader/format.h"
#include "pipeline/base/json.h"

#include <pthread.h>

/* The text behind each key that was decoded, and the names that no field claimed, in the order
 * that they were first seen. Start from lexicon_init. */
typedef struct Lexicon {
    Witness witness;
    pthread_mutex_t lock;
    json_t *texts, *known_names;
    Strings names;
} Lexicon;

void lexicon_init(Lexicon *lexicon, bool wants_names);
void lexicon_free(Lexicon *lexicon);

/* NULL for a key that came already hashed. The text lasts as long as the lexicon. */
const char *lexicon_find(Lexicon *lexicon, uint64_t key);
