/* The codec that all text tasks share. A task gives it a TextRecords, which says what the cells of
 * a record mean and how the record is cut.
 *
 * A decoded record has the tokens of up to two texts, in segments 0 and 1, and no special token.
 * A window is what a network reads: some or all of a record's tokens, with the special ones added.
 * Its weight is that of its loss. */
#pragma once

#include "pipeline/loader/format.h"
#include "readers/tokenizers/tokenizer.h"

#include <stdatomic.h>

typedef enum RecordStatus { RECORD_WHOLE, RECORD_REPAIRED, RECORD_DROPPED } RecordStatus;

typedef enum TextCount {
    COUNT_RECORDS,
    COUNT_WINDOWS,
    COUNT_TOKENS,
    COUNT_TRUNCATED,
    COUNT_DROPPED,
    COUNT_REPAIRED,
    COUNT_ANSWERLESS,
    TEXT_COUNTS
} TextCount;

/* A record, and how it is cut into windows. */
typedef struct Cut {
    const Examples *records;
    size_t record;
    const uint64_t *tokens[2];
    size_t sizes[2]; /* of the two texts, as far as they are kept */
    TextExample example;
    Slice note;
    size_t specials; /* how many special tokens each window has */
    size_t windows;
    bool is_truncated, is_dropped;

    /* With a step, one text slides through the windows, `room` tokens at a time, and the other text
     * is in all of them. */
    size_t slider, room, step;
    size_t size; /* without a step: of the one window, as train.batch_tokens counts it */
} Cut;

typedef struct TextCodec TextCodec;
typedef struct TextRecords {
    /* As Codec.encode. `texts` are the record's first two, and `count` is how many it has. */
    bool (*encode)(const TextCodec *codec, const Encoding *encoding, const Slice texts[2],
                   size_t count, Error *error);

    /* Completes a Cut that has the whole record, and one window. */
    void (*cut)(const TextCodec *codec, Cut *cut);

    /* Adds a window's tokens to the batch's next example, which has the record's labels. */
    void (*emit)(const TextCodec *codec, const Cut *cut, size_t window, Examples *batch);

    /* Whether a window holds what the labels point to. NULL if every window does. */
    bool (*has_answer)(const Cut *cut, size_t window);

    /* Builds the schema anew, if the model's own settings change its usual names. May be NULL. */
    bool (*adapt_schema)(const TextCodec *codec, const Config *config, Schema *schema,
                         Error *error);
} TextRecords;

struct TextCodec {
    Codec codec;
    const TextRecords *records;
    Tokenizer *tokenizers[2]; /* of the two texts; usually the same one */
    Strings labels;
    void *settings; /* the task's own, as one allocation; or NULL */

    /* For a head on a whole text. */
    Objective objective;
    size_t targets;       /* how many numbers each window is labelled with; 0 for one class */
    char label_separator; /* within a cell; or 0 */
    bool lists_labels;    /* the training data had lists of labels, and not multi-hot vectors */
    float *class_weights; /* for training, one for each label; or NULL */
    float smoothing;      /* train.smoothing, for targets that are probabilities */

    size_t longest;          /* tokens in a window */
    size_t stride;           /* from one window's start to the next, where a text slides */
    size_t longest_fixed;    /* of the text that does not slide */
    double answerless_share; /* of the windows without the answer, the share that is trained */
    bool groups_by_length;

    /* For a model with a memory: the number of documents that are read side by side, and the
     * tokens of memory. With `repeats`, each document is read twice. */
    size_t lanes, memory;
    bool repeats, counts_both_readings;
    bool is_original; /* it makes windows just as ERNIE-Doc's own reader does */

    _Atomic uint64_t *counts; /* [TEXT_COUNTS], of what has been arranged; or NULL */
};

/* A Codec.encode. */
bool text_codec_encode(const Codec *codec, const Encoding *encoding, Error *error);

/* The record's texts in the order of their fields. Returns how many it has, which may be more. */
size_t cells_texts(const Encoding *encoding, Slice texts[2]);

/* The same, as cells. Those that it lacks are NULL. */
size_t cells_find_texts(const Encoding *encoding, const Cell *found[2]);

/* The record's first cell with this role, or NULL. */
const Cell *cells_find(const Encoding *encoding, Role role);

/* For TextRecords.encode: the example that is being written. */
TextExample *encoding_example(const Encoding *encoding);

/* Appends to that example the tokens of the text from byte `start` on. */
void encoding_add_text(const TextCodec *codec, const Encoding *encoding, uint8_t segment,
                       Slice text, size_t start);

/* Reads the label as a number, into that example's target. */
bool encoding_read_target(const Encoding *encoding, Error *error);

/* The error of a record with the wrong number of texts. Returns false. */
bool encoding_refuse_texts(size_t count, const char *wanted, Error *error);

/* The error of a label that the codec lacks. Returns false. */
bool encoding_refuse_label(const TextCodec *codec, const Field *field, Slice label, Error *error);

/* A record that is to be scored has a note: strings, each with a NUL after it. `take` removes the
 * first of them from the note, and returns false if there is none. */
void note_add(const Encoding *encoding, Slice text);
bool note_take(Slice *note, Slice *text);

/* Adds the record's id to its note, if it is to be scored. The string is empty without an id. */
void note_add_id(const Encoding *encoding);

/* Starts a record's line of JSON with `{`, and with `"id": "...", ` if it has an id. The id must be
 * the first string of its note. */
void note_begin_line(const Examples *records, size_t record, Bytes *line);
