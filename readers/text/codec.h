/* The codec of the three text tasks, and what its examples hold.
 *
 * A record has the tokens of up to two texts, whose `fields` are 0 and 1, and nothing special:
 *
 *   classify   a text, and perhaps a second    LABEL is the class
 *   mrc        the question, and the context   LABEL and LABEL_END are the answer's first and last
 *                                              token of the context, or -1 if it has none
 *   translate  the source, and the target
 *
 * An item is a window, ready for a network: its `fields` are the segments, its `values` TokenMarks,
 * its labels places in the window, its weight that of its loss, and its group its lane. */
#pragma once

#include "pipeline/loader/format.h"
#include "readers/tokenizers/tokenizer.h"

#include <stdatomic.h>

typedef enum TextKind { TEXT_CLASSIFY, TEXT_MRC, TEXT_TRANSLATE } TextKind;

/* The columns of Examples.numbers. */
typedef enum TextNumber {
    NUMBER_LABEL, /* NaN if it is not given */
    NUMBER_LABEL_END,
    NUMBER_FATE,    /* of a record */
    NUMBER_MEMORY,  /* of a window: how many tokens of its lane it remembers, */
    NUMBER_PADDING, /* and how many of its own are padding */
    TEXT_NUMBERS
} TextNumber;

typedef enum Fate { FATE_WHOLE, FATE_REPAIRED, FATE_DROPPED } Fate;

/* A token of the context is OWN in the one window that has it most nearly in the middle. */
typedef enum TokenMark { MARK_OTHER, MARK_CONTEXT, MARK_OWN } TokenMark;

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

typedef struct TextCodec {
    Codec codec;
    TextKind kind;
    Tokenizer *tokenizers[2]; /* of the two texts; usually the same one */
    Strings labels;

    size_t longest, stride, longest_question;
    double answerless_share; /* of such windows, how many are trained */
    bool groups_by_length;

    /* For a model with a memory: documents lie in so many lanes, and may be read twice. */
    size_t lanes, memory;
    bool repeats, counts_both_readings;
    bool is_original; /* it makes windows just as ERNIE-Doc's own reader does */

    _Atomic uint64_t *counts; /* [TEXT_COUNTS], of what has been arranged; or NULL */
} TextCodec;

static inline TextKind text_kind_of(const Config *config)
{
    return string_equals(config->job.task, "classify") ? TEXT_CLASSIFY
           : string_equals(config->job.task, "mrc")    ? TEXT_MRC
                                                       : TEXT_TRANSLATE;
}

/* Call this once the rest is set. */
void text_codec_finish(TextCodec *codec);

/* The class that a label stands for, by its name or else its number; or -1. */
int64_t label_find(const Strings *labels, Slice text);

/* Trimmed, and without the zero fraction of a whole number. */
Slice label_tidy(Slice text);

/* The record's texts in the order of their fields. Returns how many it has, which may be more. */
size_t cells_texts(const Encoding *encoding, Slice texts[2]);

/* Its first cell with this role, or NULL. */
const Cell *cells_find(const Encoding *encoding, Role role);

/* A record that is to be scored has a note: strings, each with a NUL after it. For mrc they are its
 * id, its context and its answers; for translate its target, if it has one. False after the
 * last. */
bool note_take(Slice *note, Slice *text);

/* windows.c. How many tokens a window has that are not of its texts. */
size_t windows_specials(const TextCodec *codec, bool is_pair);
void windows_arrange(const Codec *codec, const Examples *records, uint64_t seed, bool shuffles,
                     Items *items);
void windows_emit(const Codec *codec, const Examples *records, Item item, Examples *batch);

/* The counts, as an object. */
json_t *windows_describe_counts(const TextCodec *codec);
