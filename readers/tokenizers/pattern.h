/* What a Replace normalizer looks for: a string, or a regular expression of the kind that published
 * tokenizers have. That is a few alternatives, each of which is one character, \s, or a list in
 * brackets, followed by nothing, + or {N,}. An example is \s{2,}|[\n\r\t]. */
#pragma once

#include "pipeline/base/bytes.h"
#include "readers/formats/scan.h"

enum { MOST_ALTERNATIVES = 8, MOST_LISTED = 16 };

typedef struct Alternative {
    int32_t listed[MOST_LISTED];
    size_t listed_count;
    bool has_spaces;
    size_t least, most; /* repetitions */
} Alternative;

/* A pattern with no alternatives is the string. */
typedef struct Pattern {
    Bytes string;
    Alternative alternatives[MOST_ALTERNATIVES];
    size_t count;
} Pattern;

/* Returns false for any other kind of regular expression. */
bool pattern_parse_regex(Pattern *pattern, Slice regex);

/* The end of the match that starts at this byte, which is `start` if there is none. */
size_t pattern_match(const Pattern *pattern, Slice text, size_t start);
