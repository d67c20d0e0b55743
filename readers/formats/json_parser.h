/* Parses JSON objects into rows. A key is the field of that name, a nested key is OUTER.INNER, and
 * an array gives a field several values.
 *
 * Values are taken as the text that was written, with no tree in between: an id keeps all its
 * digits, and hashes as it does in every other format. A function that returns false has failed the
 * row. */
#pragma once

#include "readers/formats/names.h"

enum { JSON_LONGEST_NAME = 256 };

/* What a record's keys were. */
typedef struct JsonKeys {
    unsigned roles;  /* of the fields that they named */
    bool has_listed; /* some key was a field, perhaps an ignored one */
    bool has_unlisted;
} JsonKeys;

enum { JSON_KNOWN_KEYS = 256 };

/* A key as it was written, up to its closing quote, with zeros after that. */
typedef struct JsonKnownKey {
    uint64_t words[2];
    const Field *field;
} JsonKnownKey;

/* The fields that records have named, whatever their values. Start from a zeroed one. */
typedef struct JsonMembers {
    uint16_t *fields; /* Field.index */
    size_t count, capacity;
    const Field *watched;                /* or NULL */
    const char *watched_value;           /* where that field's latest value starts in the text */
    JsonKnownKey known[JSON_KNOWN_KEYS]; /* a cache, since most records repeat the same keys */
} JsonMembers;

typedef struct JsonParser {
    const char *at, *end, *start;
    const Names *names;
    Row *row;
    int depth;
    JsonKeys keys;
    JsonMembers *members; /* if set, it is appended to */
    char path[JSON_LONGEST_NAME + BYTES_PADDING];
} JsonParser;

/* The text is padded like Bytes. */
void json_begin(JsonParser *parser, const Names *names, Slice text, Row *row);

/* Fails with: expected `what`, and the position. */
bool json_expected(JsonParser *parser, const char *what);

/* The next byte that is not a space, or 0 at the end. */
static inline char json_peek(JsonParser *parser)
{
    for (; parser->at < parser->end; parser->at++)
        if (*parser->at > ' ' || !(is_blank(*parser->at) || *parser->at == '\n'))
            return *parser->at;
    return 0;
}

/* Passes that byte if it is this one. It never fails the row. */
static inline bool json_take(JsonParser *parser, char byte)
{
    bool found = json_peek(parser) == byte;
    parser->at += found;
    return found;
}

/* After the opening quote. The result lasts until the next string. */
bool json_take_string(JsonParser *parser, Slice *string);

/* A number, true, false or null; or NaN or Infinity, as Python writes them. */
bool json_take_bare(JsonParser *parser, Slice *value);

/* After the opening brace: gives an object's values to the row, which has begun, and sets `keys`.
 */
bool json_parse_record(JsonParser *parser);

/* After the opening brace: only checks an object's syntax. */
bool json_skip_record(JsonParser *parser);

/* Whether a record that is to be scored seems to be meant for another model. */
bool json_keys_are_wrong(JsonKeys keys, const Decoding *decoding);

/* Fails the row, and names some keys that it could have. */
void json_refuse_keys(Row *row);
