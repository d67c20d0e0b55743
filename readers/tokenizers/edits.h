/* What one step of a normalizer makes of a text: a list of the new characters, each with the number
 * of old characters that it consumes. A new character gets the offsets of the first one that it
 * consumes, or else those of the last one consumed before it. Hugging Face's tokenizers track
 * offsets by this rule, even where a step has reordered characters. */
#pragma once

#include "pipeline/base/bytes.h"
#include "readers/tokenizers/unicode.h"

enum { EDIT_REMOVE = -1 }; /* as a code: the edit consumes characters, and gives none */

typedef struct Edit {
    int32_t code;
    int32_t consumed;
} Edit;

typedef struct Edits {
    Bytes storage;
    size_t limit; /* on their count. Further edits are dropped */
} Edits;

static inline Edit *edits_items(const Edits *edits)
{
    return (Edit *)edits->storage.data;
}

static inline size_t edits_count(const Edits *edits)
{
    return edits->storage.size / sizeof(Edit);
}

static inline void edits_add(Edits *edits, int32_t code, int32_t consumed)
{
    size_t count = edits_count(edits);
    if (count >= edits->limit)
        return;
    if (edits->storage.size + sizeof(Edit) > edits->storage.capacity)
        bytes_reserve(&edits->storage, sizeof(Edit));
    edits_items(edits)[count] = (Edit){code, consumed};
    edits->storage.size += sizeof(Edit);
}

/* Adds the characters of a text, each of which consumes this many. */
static inline void edits_add_text(Edits *edits, Slice text, int32_t consumed)
{
    for (size_t at = 0; at < text.size && edits_count(edits) < edits->limit;)
        edits_add(edits, unicode_take(text, &at), consumed);
}
