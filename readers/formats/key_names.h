/* A DecodeObserver that records the text behind each hashed key, so that `inspect` and `init` can
 * print it. */
#pragma once

#include "pipeline/base/json.h"
#include "pipeline/loader/format.h"

#include <pthread.h>

/* The text of each decoded key, and the names that match no field, in the order that they were
 * first seen. Initialise it with key_names_init. */
typedef struct KeyNames {
    DecodeObserver observer;
    pthread_mutex_t lock;
    json_t *texts, *known_names;
    Strings names;
} KeyNames;

void key_names_init(KeyNames *key_names, bool wants_names);
void key_names_free(KeyNames *key_names);

/* NULL for a key that was already hashed in the input. The text is valid until key_names_free. */
const char *key_names_find(KeyNames *key_names, uint64_t key);
