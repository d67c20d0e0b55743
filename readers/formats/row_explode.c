/* data.explode: one example for each element of a record's list.
 *
 * The values of exploded fields are held back, each with its element's index. The other values go
 * into the row as usual. When the record ends, that row is copied for each element, and is
 * completed with the element's values. */
#include "readers/formats/row.h"

#include "pipeline/base/memory.h"
#include "readers/formats/lists.h"

#include <stdlib.h>

enum { MOST_ELEMENTS = 1 << 16, MOST_EXPLODED_VALUES = 1 << 24 };

typedef struct HeldValue {
    const Field *field;
    uint32_t element;
    uint32_t start, size; /* in SCRATCH_HELD_TEXT */
    bool is_cell;
} HeldValue;

/* The elements so far of one list. Several lists are exploded side by side. */
typedef struct ListLength {
    uint64_t name;
    uint32_t count;
} ListLength;

static ListLength *list_lengths(const Row *row, size_t *count)
{
    const Bytes *lengths = &row->block->scratch[SCRATCH_LENGTHS];
    *count = lengths->size / sizeof(ListLength);
    return (ListLength *)lengths->data;
}

static void open_list(Row *row, uint64_t name)
{
    size_t count, at = 0;
    const ListLength *lengths = list_lengths(row, &count);
    while (at < count && lengths[at].name != name)
        at++;
    if (at == count)
        bytes_append(&row->block->scratch[SCRATCH_LENGTHS], &(ListLength){name, 0},
                     sizeof(ListLength));
    row->open_list = (uint32_t)at + 1;
}

bool row_open_list(Row *row, Slice name)
{
    const Schema *schema = row->schema;
    if (!schema->exploded.count || row->open_list ||
        !schema_is_exploded(schema, name.text, name.size))
        return false;
    const Field *field = schema_find(schema, name.text, name.size);
    if (!field && !schema_has_parent(schema, name.text, name.size))
        return false;
    open_list(row, field_name_seed(name.text, name.size));
    return true;
}

void row_next_element(Row *row)
{
    size_t count;
    list_lengths(row, &count)[row->open_list - 1].count++;
}

void row_close_list(Row *row)
{
    row->open_list = 0;
}

static void hold(Row *row, const Field *field, Slice text, bool is_cell)
{
    size_t count;
    Bytes *texts = &row->block->scratch[SCRATCH_HELD_TEXT];
    uint32_t element = list_lengths(row, &count)[row->open_list - 1].count - 1;
    if (element >= MOST_ELEMENTS)
        return;
    HeldValue value = {field, element, (uint32_t)texts->size, (uint32_t)text.size, is_cell};
    bytes_append(&row->block->scratch[SCRATCH_HELD], &value, sizeof value);
    bytes_append(texts, text.text, text.size);
}

/* Outside a list, each value of a field is its next element, and a cell holds the whole list. */
void row_hold(Row *row, const Field *field, Slice text, bool is_cell)
{
    if (row->open_list) {
        hold(row, field, text, is_cell);
        return;
    }
    open_list(row, field->seed);
    if (is_cell) {
        ListReader list =
            list_open(text, field->separator, false, &row->block->scratch[SCRATCH_ITEM]);
        for (Slice item; slice_trim(text).size && list_next(&list, &item);) {
            row_next_element(row);
            hold(row, field, item, false);
        }
    } else {
        row_next_element(row);
        hold(row, field, text, false);
    }
    row_close_list(row);
}

/* An empty or absent list stands for missing values. The others must be of one length. */
static size_t count_elements(Row *row)
{
    size_t count, elements = 0;
    const ListLength *lengths = list_lengths(row, &count);
    for (size_t i = 0; i < count; i++) {
        if (elements && lengths[i].count && lengths[i].count != elements)
            row_fail(row, NULL,
                     "data.explode needs lists of one length, and these have %zu and %u elements",
                     elements, lengths[i].count);
        elements = MAXIMUM(elements, lengths[i].count);
    }
    const Examples *examples = &row->block->examples;
    size_t shared = row->ids - examples->offsets[examples->count] + examples->number_width +
                    row->block->scratch[SCRATCH_KEPT_TEXT].size;
    if (elements > MOST_ELEMENTS || elements * shared > MOST_EXPLODED_VALUES)
        row_fail(row, NULL,
                 "data.explode takes up to %d elements and %d values from a record, and this one "
                 "has %zu elements",
                 MOST_ELEMENTS, MOST_EXPLODED_VALUES, elements);
    return elements;
}

/* Copies between the row's arrays and SCRATCH_SHARED, in either direction. */
static void copy_shared(Row *row, size_t ids, bool restores)
{
    const Examples *examples = &row->block->examples;
    size_t first = examples->offsets[examples->count], at = 0;
    const struct {
        void *own;
        size_t size;
    } parts[] = {{row->labels, examples->label_width * sizeof(float)},
                 {row->numbers, examples->number_width * sizeof(float)},
                 {row->filled, examples->number_width * sizeof(uint32_t)},
                 {row->context, sizeof(Context)},
                 {examples->keys + first, ids * sizeof(uint64_t)},
                 {examples->fields + first, ids * sizeof(uint16_t)},
                 {examples->values + first, ids * sizeof(float)}};
    Bytes *shared = &row->block->scratch[SCRATCH_SHARED];
    for (size_t i = 0; i < COUNT_OF(parts); at += parts[i++].size)
        if (!restores)
            bytes_append(shared, parts[i].own, parts[i].size);
        else if (parts[i].size)
            memcpy(parts[i].own, shared->data + at, parts[i].size);
    row->ids = first + ids;
}

static int compare_held(const void *one, const void *other)
{
    const HeldValue *a = one, *b = other;
    if (a->element != b->element)
        return a->element < b->element ? -1 : 1;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size); /* an empty text starts with the next one */
}

/* Returns the first value of a later element. */
static const HeldValue *put_element(Row *row, const HeldValue *value, const HeldValue *end,
                                    size_t element)
{
    const char *texts = row->block->scratch[SCRATCH_HELD_TEXT].data;
    for (; value < end && value->element == element; value++) {
        Slice text = {texts + value->start, value->size};
        if (value->is_cell)
            row_put_cell(row, value->field, text);
        else
            row_put_any(row, value->field, text);
    }
    return value;
}

/* A bad element makes its whole record bad. */
static bool add_elements(Row *row, size_t elements, Place start)
{
    Block *block = row->block;
    Bytes *scratch = block->scratch;
    HeldValue *values = (HeldValue *)scratch[SCRATCH_HELD].data;
    size_t count = scratch[SCRATCH_HELD].size / sizeof *values;
    if (count)
        qsort(values, count, sizeof *values, compare_held);
    size_t ids = row->ids - block->examples.offsets[block->examples.count];
    size_t kept = scratch[SCRATCH_KEPT].size, kept_text = scratch[SCRATCH_KEPT_TEXT].size;
    scratch[SCRATCH_SHARED].size = 0;
    copy_shared(row, ids, false);
    row->is_exploding = true;
    row->in_order = false;

    const Row shared = *row;
    const HeldValue *value = values, *end = values + count;
    for (size_t element = 0; element < elements; element++) {
        size_t most_ids = ids, notes = block->note_count;
        for (const HeldValue *at = value; at < end && at->element == element; at++)
            most_ids += at->size + 1;
        *row = shared;
        row_reserve(row, most_ids);
        copy_shared(row, ids, true);
        scratch[SCRATCH_KEPT].size = kept;
        scratch[SCRATCH_KEPT_TEXT].size = kept_text;
        value = put_element(row, value, end, element);
        start.taken++;
        RowFate fate = row_add_example(row, start, notes);
        if (fate == ROW_BAD)
            return false;
        start.taken -= fate != ROW_ADDED;
    }
    return true;
}

void row_finish_exploded(Row *row, Place start, Place end)
{
    Block *block = row->block;
    bool is_filtered = row_is_filtered(row, row->schema->element_conditions);
    size_t first = block->examples.count, elements = is_filtered ? 0 : count_elements(row);
    if (is_filtered || (!elements && !row->failed)) {
        block->note_count = block->settled_notes;
        block_note_drop(block, NULL, is_filtered ? DROP_FILTERED : DROP_EMPTY);
    } else if (row->is_undecided || !elements || !add_elements(row, elements, start)) {
        block->examples.count = first;
        row_reject(row, start, end);
    } else if (block->examples.count > first) {
        block->places[block->examples.count - 1] = end;
    }
}
