/* keys.def as an array, shared by the files that make up the config module. */
#pragma once

#include "pipeline/config/config.h"

typedef struct Key {
    const char *section, *name, *fallback, *rule, *help;
    const struct KeyType *type;
    size_t offset; /* of its member in Config */
} Key;

typedef struct KeyType {
    /* `text` is not empty, and outlives the member. */
    bool (*parse)(const Key *key, const char *text, void *member);
    const char *expected; /* completes "... is not" */
} KeyType;

extern const KeyType KEY_TEXT, KEY_SECRET, KEY_NAME, KEY_CHOICE, KEY_FLAG, KEY_COUNT, KEY_SIZE,
    KEY_NUMBER, KEY_SHARE, KEY_DURATION, KEY_LIST, KEY_COUNTS, KEY_INTERVAL, KEY_AMOUNT;
