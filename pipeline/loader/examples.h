/* Decoded examples, stored by column with nothing padded. Formats write them, the batcher moves
 * them, and the model's feature code reads them. */
#pragma once

#include "pipeline/config/schema.h"

#define NO_TIME INT64_MIN

/* A click on an impression that has been trained as a negative already. */
#define LABEL_LATE 2.0F

/* What an example carries beside its features. */
typedef struct Context {
    int64_t time;       /* milliseconds since 1970, or NO_TIME */
    uint64_t group, id; /* hashes of those fields' values, or 0 */
    float weight;
} Context;

typedef struct Examples {
    uint32_t label_width, number_width;

    size_t count, capacity;
    float *labels;  /* [count][label_width], in [0, 1] or LABEL_LATE; NaN where absent */
    float *numbers; /* [count][number_width], finite and as written; NaN where missing */
    Context *contexts;
    uint32_t *offsets; /* [count + 1]: example i owns the ids from offsets[i] to offsets[i + 1] */

    /* Categories. An example's are in order of field, then as written. A missing one has no id. */
    size_t id_capacity;
    uint64_t *keys;   /* the hash of field and value */
    uint16_t *fields; /* Field.category */
    float *values;    /* finite; 1 unless the format gives one */

    /* What a text task keeps of an example to score it by. There are no ends until one has a
     * note. */
    Bytes notes;
    uint32_t *note_ends; /* like `offsets` */
} Examples;

void examples_init(Examples *examples, const Schema *schema);
void examples_free(Examples *examples);

/* Makes room for this many more examples, and this many ids after the last example's. */
void examples_reserve(Examples *examples, size_t more, size_t more_ids);

/* Copies `count` examples of `from`, starting at `first`, onto the end. */
void examples_append(Examples *examples, const Examples *from, size_t first, size_t count);

/* For the example that is being added: empties its note, and makes room at the end of it. */
void examples_clear_note(Examples *examples);
char *examples_extend_note(Examples *examples, size_t size);

/* Returns the note's size. */
size_t examples_note(const Examples *examples, size_t example, const char **text);

/* Of their keys, numbers and labels. Saved positions depend on it. */
uint64_t examples_checksum(const Examples *examples);

static inline size_t examples_id_count(const Examples *examples)
{
    return examples->offsets[examples->count];
}
