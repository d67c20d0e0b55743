/* Records of the task embed. One that is trained on or evaluated is a text and its positive, with
 * any number of negatives; or two texts and a score. One that is only scored may be a single text.
 *
 * A record stays one example in a batch. Text i is segment i, and there has its own special tokens.
 * TextExample.label is the number of texts, and TextExample.target is the score or NaN. */
#pragma once

#include "readers/text/codec.h"

enum { MOST_EMBEDDED_TEXTS = 256, LONGEST_PROMPT = 2047 };

typedef enum TextUse { TEXT_ALONE, TEXT_QUERY, TEXT_DOCUMENT, TEXT_USES } TextUse;

/* TextCodec.settings starts with this. */
typedef struct EmbedReading {
    char prompts[TEXT_USES][LONGEST_PROMPT + 1];
    bool lowers;
} EmbedReading;

extern const TextRecords EMBED_RECORDS;
extern const FormatList EMBED_FORMATS;

bool embed_build_schema(Schema *schema, const Config *config, Error *error);

static inline size_t embed_text_count(const Examples *examples, size_t example)
{
    return (size_t)examples->text.examples[example].label;
}

static inline TextUse embed_text_use(size_t text, size_t count)
{
    if (count == 1)
        return TEXT_ALONE;
    return text ? TEXT_DOCUMENT : TEXT_QUERY;
}

/* Where a text of this example ends among all the tokens, given where it starts. */
size_t embed_text_end(const Examples *examples, size_t example, size_t text, size_t start);

/* How many tokens the prompt has by itself, without special ones. */
size_t embed_prompt_tokens(const TextCodec *codec, TextUse use);
