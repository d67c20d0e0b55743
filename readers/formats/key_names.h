/* A witness that remembers. */
#pragma once

#include "pipeline/base/json.h"
#include "pipeline/loader/format.h"

#include <pthread.h>

/* The text behind each key that was decoded, and the names that no field claimed, in the order
 * that they were first seen. Start from key_names_init. */
typedef struct KeyNames {
    DecodeObserver observer;
    pthread_mutex_t lock;
    json_t *texts, *known_names;
    Strings names;
} KeyNames;

void key_names_init(KeyNames *key_names, bool wants_names);
void key_names_free(KeyNames *key_names);

/* NULL for a key that came already hashed. The text lasts as long as the lexicon. */
const char *key_names_find(KeyNames *key_names, uint64_t key);
