/* For each field, how many of its values were used, missing, cut or unreadable.
 *
 * Categories, numbers and labels are counted from finished batches, which is quick. Everything else
 * is known only while a record is decoded, so the format leaves a ValueNote, and the batcher counts
 * it when its cursor passes the record. Both kinds travel to the trainer in an Advance, so a
 * resumed job counts each value once. */
#pragma once

#include "pipeline/base/json.h"
#include "pipeline/loader/examples.h"

typedef enum ValueKind {
    VALUE_USED,
    VALUE_MISSING,
    VALUE_CUT,
    VALUE_UNREADABLE,
    VALUE_NOT_UTF8,        /* it was read as Windows-1252 */
    VALUE_UNMATCHED,       /* a key that its side table lacks */
    VALUE_EXTRA,           /* a second or later value of a field that is declared to have one */
    VALUE_OTHER_NEGATIVES, /* negative labels that ValueCounts.negatives has no room for */
    VALUE_KINDS,

    /* These occur only in notes. */
    VALUE_NEGATIVE, /* a label that is not the named positive value */
    VALUE_DROPPED   /* a record gave no example; the note's `field` is a Drop */
} ValueKind;

/* Why a record that is not bad gave no example. */
typedef enum Drop {
    DROP_UNLABELLED, /* data.unlabelled */
    DROP_FILTERED,   /* data.where */
    DROP_EMPTY,      /* data.explode found no element */
    DROPS
} Drop;

/* The keys under which they are counted, such as "filtered_records"; and what is said of them. */
extern const char *const DROP_KEYS[DROPS], *const DROP_REASONS[DROPS];

/* Sets those keys in `object`. With `skips_zeros`, only those that have a count. */
void drops_save(const uint64_t dropped[DROPS], bool skips_zeros, json_t *object);

typedef struct ValueNote {
    uint32_t end;   /* of its record, as in Place.bytes */
    uint32_t text;  /* for VALUE_NEGATIVE: where the label is in Block.reasons */
    uint16_t field; /* Field.index */
    uint8_t kind;
} ValueNote;

enum { MOST_NEGATIVE_LABELS = 16, LONGEST_NEGATIVE_LABEL = 63 };
typedef struct NegativeLabel {
    uint64_t count;
    uint16_t field;
    char text[LONGEST_NEGATIVE_LABEL + 1];
} NegativeLabel;

/* Start from a zeroed one. */
typedef struct ValueCounts {
    uint64_t (*fields)[VALUE_KINDS]; /* by Field.index */
    size_t field_count;              /* those that have room; later ones have no counts */
    NegativeLabel negatives[MOST_NEGATIVE_LABELS];
    size_t negative_count;
    Bytes scratch;
} ValueCounts;

void value_counts_free(ValueCounts *counts);
void value_counts_clear(ValueCounts *counts);
void value_counts_add(ValueCounts *counts, const ValueCounts *more);

/* `texts` is Block.reasons. */
void value_counts_add_note(ValueCounts *counts, const ValueNote *note, const char *texts);

void value_counts_add_to(ValueCounts *counts, const Field *field, ValueKind kind, uint64_t more);

/* For a task without a codec. */
void value_counts_add_examples(ValueCounts *counts, const Schema *schema, const Examples *examples);

uint64_t value_counts_get(const ValueCounts *counts, const Field *field, ValueKind kind);

/* NULL if the label has not had this value. */
const NegativeLabel *value_counts_find_negative(const ValueCounts *counts, uint16_t field,
                                                const char *text);

/* An object with a member for each field that has counts. With `for_scoring` it has only what a
 * model needs in order to recognise values unlike those that it was trained on. */
json_t *value_counts_save(const ValueCounts *counts, const Schema *schema, bool for_scoring);
void value_counts_load(ValueCounts *counts, const Schema *schema, const json_t *saved);

/* Adds one result of value_counts_save to another. */
void value_counts_merge_saved(json_t *saved, json_t *other);
