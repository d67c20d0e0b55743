/* What a record of the task tag says, before any tokenizer reads it: words with a tag each, or a
 * text with labelled spans. */
#pragma once

#include "readers/formats/iob.h"
#include "readers/text/codec.h"

/* A part of the sentence's text, in bytes. */
typedef struct TaggedRange {
    uint32_t start, end;
    Slice label; /* a word's tag, which is empty if it has none; or the type of a span */
} TaggedRange;

typedef struct TaggedRanges {
    TaggedRange *items;
    size_t count, capacity;
} TaggedRanges;

/* Start from a zeroed one. It borrows from the record's cells. */
typedef struct TagSentence {
    Slice text; /* the record's own, or else its words between spaces. It is padded like Bytes */
    bool has_words;
    TaggedRanges words, spans;
    const Field *label_field; /* or NULL */

    Bytes joined, character_starts;
} TagSentence;

/* Labels are not read from a record that is only to be predicted. */
bool tag_sentence_read(TagSentence *sentence, const Encoding *encoding, Error *error);
void tag_sentence_free(TagSentence *sentence);

void tag_ranges_add(TaggedRanges *ranges, size_t start, size_t end);

/* Whether the tag is -100 or -1, which mark a word that is neither trained nor measured. */
bool tag_is_ignored(Slice tag);

bool tag_build_schema(Schema *schema, const Config *config, Error *error);
extern const FormatList TAG_FORMATS;
