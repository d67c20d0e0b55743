/* Builds one example at the end of a block. A format finds the values, and these functions
 * interpret them, so that every format reads labels, numbers, categories and times alike.
 *
 * Text is padded like Bytes. After any failure, row_finish rejects the record. */
#pragma once

#include "pipeline/loader/format.h"
#include "readers/formats/key.h"

#include <float.h>

/* The uses of Block.scratch. */
enum {
    SCRATCH_CELLS,
    SCRATCH_TEXT,
    SCRATCH_CANONICAL,
    SCRATCH_FILLED,
    SCRATCH_KEPT,
    SCRATCH_KEPT_TEXT,
    SCRATCH_STRING,
    SCRATCH_ITEM,
    SCRATCH_NESTED,
    SCRATCH_HELD,
    SCRATCH_HELD_TEXT,
    SCRATCH_LENGTHS,
    SCRATCH_SHARED
};

/* data.max_weight and data.max_value. */
typedef struct RowLimits {
    float weight, value;
} RowLimits;

#define ANY_FINITE_VALUES ((RowLimits){1e9F, FLT_MAX})

RowLimits row_limits(const Decoding *decoding);

typedef struct Row {
    const Decoding *decoding;
    const Schema *schema;
    const DecodeObserver *observer;
    bool labels_optional;
    Decimal decimal;
    RowLimits limits;
    float usual_value;     /* a category's value above this is checked further */
    bool skips_unlabelled; /* data.unlabelled */
    size_t checked_lists;
    Block *block;

    float *labels, *numbers;
    Context *context;
    uint32_t *filled;      /* by Field.number: how many numbers the field has had */
    size_t ids;            /* the end of its ids in the block */
    bool in_order;         /* the format guarantees that the ids come in order of field */
    unsigned filled_roles; /* of the weight, group, id and time, those that have had a value */
    bool has_unlisted;     /* it has a name that is not a field */
    uint32_t matched;      /* a bit for each of Schema.conditions that a value has matched */
    uint32_t open_list;    /* one more than the index of the exploded list being read, or 0 */
    bool is_exploding;     /* the record is complete, and its elements are being added */
    bool is_undecided;     /* a failure keeps data.where from judging the record */
    bool failed, is_unlabelled;
    const Field *failed_field; /* or NULL */
    char problem[320];
} Row;

void row_init(Row *row, const Decoding *decoding, Block *block);

/* Starts with everything missing, and room for this many ids. */
void row_begin(Row *row, size_t most_ids);

void row_grow(Row *row, size_t ids);

/* Makes room for this many more ids, for a format that cannot tell row_begin how many there are. */
static inline void row_ensure_room(Row *row, size_t ids)
{
    if (!LIKELY(row->ids + ids < row->block->examples.id_capacity))
        row_grow(row, ids);
}

/* Adds the example, with the record's end as its place, or else rejects the record. */
void row_finish(Row *row, Place start, Place end);

/* For data.explode, a format calls row_open_list at the start of each list, with its dotted name.
 * If that returns true, it calls row_next_element before each element, and row_close_list after the
 * last. */
bool row_open_list(Row *row, Slice name);
void row_next_element(Row *row);
void row_close_list(Row *row);

/* For a format that stores a tested field's value directly: applies data.where to it. */
void row_test(Row *row, const Field *field, Slice written);

/* Keeps the first problem, and returns false. `field` may be NULL. */
bool row_fail(Row *row, const Field *field, const char *format, ...) PRINTF_LIKE(3, 4);

/* Fails with: "TEXT" `complaint`. */
bool row_refuse(Row *row, const Field *field, Slice text, const char *complaint);

/* Gives the field one more value, in each of its roles. */
bool row_put_any(Row *row, const Field *field, Slice text);

/* Gives a `categories` or `numbers` field all the values that the cell holds. */
bool row_put_list(Row *row, const Field *field, Slice cell);

/* As text_canonical, with this input's decimal mark. It counts a value that is not UTF-8. */
Slice row_canonical(Row *row, const Field *field, Slice text);

/* Reads true, t, yes or y as 1, and their opposites as 0. */
bool row_read_boolean(Slice text, float *value);

/* A missing number is read as NaN. */
bool row_read_number(Row *row, const Field *field, Slice text, float *number);

/* Reads a value that must be present and a plain number, as in id:value. */
static inline bool row_read_value(Row *row, const Field *field, Slice text, float *value)
{
    if ((text.size && number_parse_short(text, value)) || number_parse(text, value))
        return true;
    return row_refuse(row, field, text, "is not a number");
}

/* As row_put_category, for a value that the record gives. */
void row_put_valued_category(Row *row, const Field *field, Slice text, float value);

bool row_put_number(Row *row, const Field *field, float number);
bool row_put_label(Row *row, const Field *field, Slice text);
bool row_put_weight(Row *row, const Field *field, Slice text);

/* The key of any text. False if the text means "missing". */
bool row_key(Row *row, const Field *field, Slice text, uint64_t *key);

/* Where a row's ids go, for a loop to hold in registers. The loop then stores `at` in Row.ids. */
typedef struct IdWriter {
    uint64_t *keys;
    uint16_t *fields;
    float *values;
    size_t at;
    size_t plain_below; /* shorter texts may be hashed inline; 0 if an observer must see them */
} IdWriter;

static inline IdWriter row_id_writer(const Row *row)
{
    const Examples *examples = &row->block->examples;
    return (IdWriter){examples->keys, examples->fields, examples->values, row->ids,
                      row->observer ? 0 : 9};
}

static inline void row_write_id(Row *row, IdWriter *writer, const Field *field, Slice text,
                                float value)
{
    size_t at = writer->at;
    uint64_t word;
    writer->fields[at] = field->category;
    writer->values[at] = value;
    if (LIKELY(text.size < writer->plain_below &&
               key_is_plain(word = scan_word(text.text, text.size), text.size))) {
        writer->keys[at] = key_of_word(field->key_seed, word, text.size);
        writer->at += text.size > 0;
    } else {
        writer->at += row_key(row, field, text, &writer->keys[at]);
    }
}

static inline void row_put_category(Row *row, const Field *field, Slice text, float value)
{
    IdWriter writer = row_id_writer(row);
    row_write_id(row, &writer, field, text, value);
    row->ids = writer.at;
}

/* As row_put_any, with the usual cases inlined. */
static inline bool row_put(Row *row, const Field *field, Slice text)
{
    if (field->direct_roles == ROLE_CATEGORY) {
        row_put_category(row, field, text, 1);
        return true;
    }
    uint32_t *filled = &row->filled[field->number];
    if (field->direct_roles != ROLE_NUMBER || *filled == field->width ||
        !number_parse_short(text, &row->numbers[field->number + *filled]))
        return row_put_any(row, field, text);
    ++*filled;
    return true;
}

/* As row_put, for a cell, which holds all the values of a `categories` or `numbers` field. */
static inline bool row_put_cell(Row *row, const Field *field, Slice cell)
{
    if (!field->many && field->width <= 1 && !field->is_exploded)
        return row_put(row, field, cell);
    return row_put_list(row, field, cell);
}

/* The rest is shared by row.c, row_lists.c, row_where.c, row_explode.c and rank_request.c. */

typedef enum RowFate { ROW_ADDED, ROW_DROPPED, ROW_BAD } RowFate;

/* Points the row at the block's next example, with room for this many ids. */
void row_reserve(Row *row, size_t most_ids);

/* If the example is dropped, so are the block's notes from `first_note` on. */
RowFate row_add_example(Row *row, Place place, size_t first_note);
void row_reject(Row *row, Place start, Place end);

/* `ignored` has a bit for each condition that cannot be judged yet. */
bool row_is_filtered(const Row *row, uint32_t ignored);

/* Keeps a value of an exploded field until the record is complete. */
void row_hold(Row *row, const Field *field, Slice text, bool is_cell);
void row_finish_exploded(Row *row, Place start, Place end);
