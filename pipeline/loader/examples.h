/* Decoded examples, stored by column with nothing padded. Formats write them, the batcher moves
 * them, and the model's feature code reads them. */
#pragma once

#include "pipeline/config/schema.h"

#define NO_TIME INT64_MIN

/* A click on an impression that has been trained as a negative already. */
#define LABEL_LATE 2.0F

/* An example's data other than its features and labels. */
typedef struct Context {
    int64_t time;       /* milliseconds since 1970, or NO_TIME */
    uint64_t group, id; /* hashes of those fields' values, or 0 */
    float weight;
} Context;

/* A text example's data other than its tokens. The task's codec says what the labels mean. */
typedef struct TextExample {
    int32_t label;
    union {
        int32_t label_end;
        float target; /* a label that is a number; NaN in a record that is scored without one */
    };
    uint32_t status;  /* of a record: a RecordStatus of readers/text/codec.h */
    uint32_t lane;    /* of a window, for a model with a memory */
    uint32_t memory;  /* how many earlier tokens of its lane the window attends to */
    uint32_t padding; /* how many of its last tokens are padding */
} TextExample;

/* The columns of texts. They are all NULL until examples_begin_text is first called. */
typedef struct TextColumns {
    TextExample *examples; /* [count] */
    uint32_t *offsets;     /* [count + 1]: example i owns the tokens up to offsets[i + 1] */

    size_t token_capacity;
    uint64_t *tokens;  /* as token_make gives them */
    uint8_t *segments; /* 0 in the first text, and 1 in the second */
    uint8_t *marks;    /* for the task's own use */

    /* An example's note is what the task needs to score it, such as the expected answers. */
    Bytes notes;
    uint32_t *note_offsets; /* like `offsets` */
} TextColumns;

typedef struct Examples {
    uint32_t label_width, number_width;

    size_t count, capacity;
    float *labels;  /* [count][label_width], in [0, 1], LABEL_LATE or any finite target; NaN where
                       absent */
    float *numbers; /* [count][number_width], finite and as written; NaN where missing */
    Context *contexts;
    uint32_t *offsets; /* [count + 1]: example i owns the ids from offsets[i] to offsets[i + 1] */

    /* Categories. An example's are in order of field, then as written. A missing one has no id. */
    size_t id_capacity;
    uint64_t *keys;   /* the hash of field and value */
    uint16_t *fields; /* Field.category */
    float *values;    /* finite; 1 unless the format gives one */

    TextColumns text;
} Examples;

void examples_init(Examples *examples, const Schema *schema);
void examples_free(Examples *examples);

/* Makes room for this many more examples, and this many ids after the last example's. */
void examples_reserve(Examples *examples, size_t more, size_t more_ids);

/* Copies `count` examples of `from`, starting at `first`, onto the end. */
void examples_append(Examples *examples, const Examples *from, size_t first, size_t count);

/* The next three functions write a new example at index `count`. The caller reserves it before, and
 * increments `count` after. `begin_text` gives it no tokens and no note, and returns its zeroed
 * TextExample. */
TextExample *examples_begin_text(Examples *examples);
void examples_add_tokens(Examples *examples, const uint64_t *tokens, size_t count, uint8_t segment);

/* Adds `size` bytes to the new example's note, and returns them for the caller to fill. */
char *examples_extend_note(Examples *examples, size_t size);

/* Points `text` at an example's note, and returns the note's size. */
size_t examples_note(const Examples *examples, size_t example, const char **text);

/* A checksum of the ids or tokens, the numbers and the labels. Saved positions depend on it. */
uint64_t examples_checksum(const Examples *examples);

static inline size_t examples_id_count(const Examples *examples)
{
    return examples->offsets[examples->count];
}

static inline size_t examples_token_count(const Examples *examples)
{
    return examples->text.offsets ? examples->text.offsets[examples->count] : 0;
}

/* How many of an example's tokens are in segment 0. They must precede those of segment 1. */
size_t examples_first_segment(const Examples *examples, size_t example);
