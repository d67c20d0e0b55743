/* A line of keys.def as a struct, and the parser of each type of value. */
#pragma once

#include "pipeline/base/bytes.h"
#include "pipeline/config/values.h"

typedef struct Key {
    const char *section, *name, *fallback, *rule, *scope, *help;
    const struct KeyType *type;
    size_t offset; /* of its member in Config */
} Key;

typedef struct KeyType {
    /* `text` is not empty, and outlives the member. */
    bool (*parse)(const Key *key, const char *text, void *member);
    const char *expected; /* completes "... is not" */
} KeyType;

extern const KeyType KEY_TEXT, KEY_SECRET, KEY_URL, KEY_NAME, KEY_CHOICE, KEY_FLAG, KEY_COUNT,
    KEY_SIZE, KEY_NUMBER, KEY_SHARE, KEY_DURATION, KEY_LIST, KEY_COUNTS, KEY_INTERVAL, KEY_AMOUNT;

/* The table that keys.def expands to, in config.c. */
extern const Key KEYS[];
extern const size_t KEYS_IN_TABLE;

/* NULL if there is no such key. */
const Key *key_find(const char *section, const char *name);

/* NULL if the list, which may be NULL, has no default for the key. */
struct KeyDefault;
const char *key_default(const struct KeyDefault *defaults, const Key *key);

bool key_takes_a_word(const Key *key);
