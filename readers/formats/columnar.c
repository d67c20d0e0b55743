#include "readers/formats/columnar.h"

#include "pipeline/base/memory.h"
#include "pipeline/config/scope.h"
#include "readers/formats/columnar_plan.h"
#include "readers/formats/columnar_tile.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct TopColumn {
    const ArrowColumn *column;
    const Field *field; /* or NULL */
    bool has_parts;     /* it is a list, a struct or a map */
} TopColumn;

struct ColumnarRows {
    _Atomic size_t holders;
    const ColumnarPlan *plan;
    RowGroup group;
    ArrowColumn table;
    TopColumn *columns; /* for a click model in the order of their fields, so ids need no sorting */
};

typedef struct RowsDecoder {
    Decoder base;
    ColumnarRows *rows;
    int64_t first;
} RowsDecoder;

/* Finds the values of one row. */
typedef struct Walker {
    Row row;
    const Names *names;
    size_t spare_ids; /* room for one id from each top-level column and folder */
    uint64_t size;    /* of the row so far: its texts' bytes, and its lists' elements */
    char path[COLUMNAR_NAME_SIZE + BYTES_PADDING];
} Walker;

/* Where a value lies in the row. Its name is the first `name_size` bytes of Walker.path. */
typedef struct Nesting {
    const Field *field; /* or NULL */
    size_t name_size;
    bool is_in_list; /* directly */
    bool is_nested, is_in_map;
} Nesting;

/* Counts these bytes or elements against data.max_record, and makes room for as many ids. */
static bool grow_row(Walker *walker, uint64_t size)
{
    Row *row = &walker->row;
    uint64_t most = row->decoding->config->data.max_record;
    if (size > most || (walker->size += size) > most)
        return row_fail(
            row, NULL,
            "its texts and lists hold more than the %" PRIu64 " bytes of data.max_record", most);
    const Examples *examples = &row->block->examples;
    size_t ids = row->ids, end = ids + size + walker->spare_ids;
    if (end >= examples->id_capacity) {
        row_reserve(row, end - examples->offsets[examples->count]);
        row->ids = ids;
    }
    return true;
}

static Slice padded_copy(Walker *walker, Slice text)
{
    Bytes *copy = &walker->row.block->scratch[SCRATCH_STRING];
    copy->size = 0;
    return (Slice){memcpy(bytes_reserve(copy, text.size), text.text, text.size), text.size};
}

/* The texts after this one usually serve as its padding. */
static bool is_padded(const ArrowColumn *column, Slice text)
{
    if (column->type != COLUMN_TEXT || !text.size)
        return false;
    return (const char *)column->array->buffers[2] + column->text_size - slice_end(text) >=
           BYTES_PADDING;
}

static void put_text(Walker *walker, const ArrowColumn *column, int64_t slot, const Nesting *at)
{
    Slice text = arrow_column_text(column, slot);
    if (!grow_row(walker, text.size))
        return;
    if (!is_padded(column, text))
        text = padded_copy(walker, text);
    if (at->is_in_list)
        row_put(&walker->row, at->field, text);
    else
        row_put_cell(&walker->row, at->field, text);
}

static void put_value(Walker *walker, const ArrowColumn *column, int64_t index, const Nesting *at);

static bool gives_one_key(const Row *row, const Nesting *at)
{
    if (!at->field || at->field->direct_roles != ROLE_CATEGORY)
        return false;
    return !row->observer && !at->is_in_map && (at->is_in_list || !at->field->many);
}

/* An entry is hashed when a row first has it. One that gives a note is read anew each time, so that
 * the note is counted. Two threads may store the same key. */
static void put_entry(Walker *walker, const ArrowColumn *column, int64_t slot, const Nesting *at)
{
    Row *row = &walker->row;
    const ArrowColumn *entries = column->children;
    uint64_t entry = arrow_load_unsigned(column->values, column->width, slot);
    if (entry >= (uint64_t)entries->array->length) {
        row_fail(row, at->field, "its index is outside its dictionary");
        return;
    }
    if (!column->keys || !gives_one_key(row, at)) {
        put_value(walker, entries, (int64_t)entry, at);
        return;
    }
    Examples *examples = &row->block->examples;
    uint64_t key = atomic_load_explicit(&column->keys[entry], memory_order_relaxed);
    if (key == CELL_UNKNOWN) {
        size_t ids = row->ids, notes = row->block->note_count;
        uint64_t size = walker->size;
        put_value(walker, entries, (int64_t)entry, at);
        walker->size = size;
        key = row->ids > ids ? examples->keys[ids] : CELL_MISSING;
        if (!row->failed && row->block->note_count == notes)
            atomic_store_explicit(&column->keys[entry], key, memory_order_relaxed);
    } else if (key != CELL_MISSING) {
        row_put_key(row, at->field, key);
    }
}

static void put_list(Walker *walker, const ArrowColumn *column, int64_t slot, const Nesting *at)
{
    Row *row = &walker->row;
    ElementRange range = arrow_column_elements(column, slot);
    Nesting inner = *at;
    inner.is_in_list = inner.is_nested = true;
    if (range.first >= range.end || !grow_row(walker, (uint64_t)(range.end - range.first)))
        return;
    bool explodes = row_open_list(row, (Slice){walker->path, at->name_size});
    for (int64_t index = range.first; index < range.end && !row->is_undecided; index++) {
        grow_row(walker, 0);
        if (explodes)
            row_next_element(row);
        put_value(walker, column->children, index, &inner);
    }
    if (explodes)
        row_close_list(row);
}

static const ArrowColumn *innermost(const ArrowColumn *column)
{
    while (column->type == COLUMN_DICTIONARY || arrow_column_is_list(column))
        column = column->children;
    return column;
}

/* Puts the member of a struct or a map that has this name. */
static void put_member(Walker *walker, const ArrowColumn *column, int64_t index, Slice name,
                       const Nesting *outer)
{
    Nesting at = {.name_size = outer->name_size + 1 + name.size,
                  .is_nested = true,
                  .is_in_map = outer->is_in_map};
    if (at.name_size >= COLUMNAR_NAME_SIZE || !grow_row(walker, 0))
        return;
    walker->path[outer->name_size] = '.';
    memcpy(walker->path + outer->name_size + 1, name.text, name.size);
    Slice path = {walker->path, at.name_size};
    at.field = names_find(walker->names, path);
    if (!at.field && at.is_in_map && !innermost(column)->child_count)
        names_report_unlisted(walker->names, path);
    if (!at.field || field_is_read(at.field))
        put_value(walker, column, index, &at);
}

/* Its text is NULL for a key that can be no name. */
static Slice key_as_name(const ArrowColumn *keys, int64_t index, char digits[static 24])
{
    int64_t slot = index + keys->offset;
    if (arrow_column_is_null(keys, slot))
        return (Slice){0};
    if (arrow_column_is_text(keys))
        return arrow_column_text(keys, slot);
    if (keys->type == COLUMN_DICTIONARY) {
        uint64_t entry = arrow_load_unsigned(keys->values, keys->width, slot);
        if (entry >= (uint64_t)keys->children->array->length)
            return (Slice){0};
        return key_as_name(keys->children, (int64_t)entry, digits);
    }
    if (keys->type == COLUMN_SIGNED)
        snprintf(digits, 24, "%" PRId64, arrow_load_signed(keys->values, keys->width, slot));
    else if (keys->type == COLUMN_UNSIGNED)
        snprintf(digits, 24, "%" PRIu64, arrow_load_unsigned(keys->values, keys->width, slot));
    else
        return (Slice){0};
    return (Slice){digits, strlen(digits)};
}

static void put_map(Walker *walker, const ArrowColumn *column, int64_t slot, const Nesting *at)
{
    const ArrowColumn *pairs = column->children;
    ElementRange range = arrow_column_elements(column, slot);
    Nesting inner = *at;
    inner.is_in_map = true;
    if (range.first >= range.end || !grow_row(walker, (uint64_t)(range.end - range.first)))
        return;
    for (int64_t pair = range.first + pairs->offset; pair < range.end + pairs->offset; pair++) {
        char digits[24];
        Slice name = key_as_name(&pairs->children[0], pair, digits);
        if (name.text)
            put_member(walker, &pairs->children[1], pair, name, &inner);
    }
}

static void put_members(Walker *walker, const ArrowColumn *column, int64_t slot, const Nesting *at)
{
    const Field *field = at->field;
    if (field && !field_may_be_object(field)) {
        if (field->roles)
            row_fail(&walker->row, field, "it is a struct or a map; list its keys, as in %s.KEY",
                     field->name);
        return;
    }
    if (column->type == COLUMN_MAP) {
        put_map(walker, column, slot, at);
        return;
    }
    for (size_t i = 0; i < column->child_count; i++) {
        const ArrowColumn *member = &column->children[i];
        put_member(walker, member, slot, (Slice){member->name, member->name_size}, at);
    }
}

/* As in JSON, a null keeps its place in a list of numbers. */
static void put_null(Walker *walker, const Nesting *at)
{
    static const char EMPTY[BYTES_PADDING];
    const Field *field = at->field;
    if (field && at->is_nested && (field->roles & ROLE_NUMBER) && !field->is_exploded)
        row_put(&walker->row, field, (Slice){EMPTY, 0});
}

static void put_value(Walker *walker, const ArrowColumn *column, int64_t index, const Nesting *at)
{
    int64_t slot = index + column->offset;
    if (column->type == COLUMN_NULL || arrow_column_is_null(column, slot))
        put_null(walker, at);
    else if (column->type == COLUMN_DICTIONARY)
        put_entry(walker, column, slot, at);
    else if (arrow_column_is_list(column))
        put_list(walker, column, slot, at);
    else if (column->type == COLUMN_STRUCT || column->type == COLUMN_MAP)
        put_members(walker, column, slot, at);
    else if (at->field && arrow_column_is_text(column))
        put_text(walker, column, slot, at);
    else if (at->field)
        arrow_column_put(column, slot, &walker->row, at->field);
}

static void put_row(Walker *walker, const ColumnarRows *rows, int64_t index, const uint64_t *cells)
{
    const ColumnarPlan *plan = rows->plan;
    for (const TopColumn *top = rows->columns; top < rows->columns + rows->table.child_count;
         top++) {
        if (tile_put(&walker->row, top->field, *cells++))
            continue;
        const ArrowColumn *column = top->column;
        Nesting at = {.field = top->field, .name_size = column->name_size};
        if (top->has_parts)
            memcpy(walker->path, column->name, column->name_size);
        put_value(walker, column, index + rows->table.offset, &at);
    }
    for (size_t i = 0; i < plan->folder_value_count; i++) {
        const FolderValue *value = &plan->folder_values[i];
        if (grow_row(walker, value->text.size))
            row_put_cell(&walker->row, value->field, (Slice){value->text.data, value->text.size});
    }
}

/* An observer must see each text. */
static void gather_tile(const Row *row, const ColumnarRows *rows, int64_t first, size_t count,
                        uint64_t *cells)
{
    size_t width = rows->table.child_count;
    for (size_t i = 0; i < width; i++)
        tile_gather(rows->columns[i].column, row->observer ? NULL : rows->columns[i].field,
                    first + rows->table.offset, count, cells + i, width);
}

static void decode_rows(const Decoder *base, const char *bytes, size_t size, Block *block)
{
    const RowsDecoder *decoder = (const RowsDecoder *)base;
    const ColumnarRows *rows = decoder->rows;
    Walker walker = {.names = &rows->plan->names,
                     .spare_ids = rows->table.child_count + rows->plan->folder_value_count + 1};
    row_init(&walker.row, base->decoding, block);
    uint32_t first = (uint32_t)(bytes - block->base);
    size_t width = rows->table.child_count;
    block->scratch[SCRATCH_CELLS].size = 0;
    uint64_t *cells = (uint64_t *)bytes_reserve(&block->scratch[SCRATCH_CELLS],
                                                TILE_ROWS * width * sizeof *cells);
    for (uint32_t i = 0; i < size; i++) {
        if (i % TILE_ROWS == 0)
            gather_tile(&walker.row, rows, decoder->first + i, MINIMUM(size - i, TILE_ROWS), cells);
        Place start = {first + i, block->lines++, 0};
        row_begin(&walker.row, walker.spare_ids);
        walker.size = 0;
        put_row(&walker, rows, decoder->first + i, cells + i % TILE_ROWS * width);
        row_finish(&walker.row, start, (Place){first + i + 1, block->lines, 0});
    }
}

static void close_rows_decoder(Decoder *decoder)
{
    columnar_rows_release(((RowsDecoder *)decoder)->rows);
    free(decoder);
}

static void close_plan(Decoder *decoder)
{
    columnar_plan_free((ColumnarPlan *)decoder);
    free(decoder);
}

static const Format FORMAT_OF_FILE = {.name = "columnar", .close = close_plan};
static const Format FORMAT_OF_ROWS = {
    .name = "columnar", .decode = decode_rows, .close = close_rows_decoder};

Decoder *columnar_open(const Decoding *decoding, const Sample *sample, Error *error)
{
    ColumnarPlan *plan = memory_allocate(1, sizeof *plan);
    plan->base = (Decoder){.format = &FORMAT_OF_FILE, .decoding = decoding};
    InputLayout *layout = &plan->base.layout;
    snprintf(layout->format, sizeof layout->format, "%s", sample->table->format);
    if (!decoding->is_quiet)
        scope_warn_format(decoding->config, layout->format, decoding->labels_optional);
    if (columnar_plan_build(plan, sample->table, error))
        return &plan->base;
    close_plan(&plan->base);
    error_prefix(error, "%s", sample->name);
    return NULL;
}

const Projection *columnar_projection(const Decoder *decoder)
{
    if (decoder->format != &FORMAT_OF_FILE)
        return NULL;
    return &((const ColumnarPlan *)decoder)->projection;
}

/* A dictionary with more entries than the column has values is one that all of a file's record
 * batches share, and clearing its keys would cost more than they save. */
static void add_key_caches(ArrowColumn *column)
{
    if (column->type == COLUMN_DICTIONARY && !column->children->child_count &&
        column->children->array->length <= column->array->length)
        column->keys = memory_allocate((size_t)column->children->array->length, sizeof(uint64_t));
    for (size_t i = 0; i < column->child_count; i++)
        add_key_caches(&column->children[i]);
}

static int compare_by_field(const void *one, const void *other)
{
    const TopColumn *a = one, *b = other;
    size_t first = a->field ? a->field->index : SIZE_MAX;
    size_t second = b->field ? b->field->index : SIZE_MAX;
    if (first != second)
        return first < second ? -1 : 1;
    return (a->column > b->column) - (a->column < b->column);
}

ColumnarRows *columnar_rows_create(const Decoder *decoder, RowGroup *group)
{
    ColumnarRows *rows = memory_allocate(1, sizeof *rows);
    *rows = (ColumnarRows){.holders = 1, .plan = (const ColumnarPlan *)decoder, .group = *group};
    *group = (RowGroup){0};
    arrow_column_init(&rows->table, &rows->group.schema, &rows->group.array);
    add_key_caches(&rows->table);
    size_t count = rows->table.child_count;
    rows->columns = memory_allocate(count, sizeof(TopColumn));
    for (size_t i = 0; i < count; i++) {
        const ArrowColumn *column = &rows->table.children[i];
        const ArrowColumn *values = column->type == COLUMN_DICTIONARY ? column->children : column;
        const Field *field =
            schema_find(decoder->decoding->schema, column->name, column->name_size);
        rows->columns[i] = (TopColumn){column, field, values->child_count > 0};
    }
    if (!decoder->decoding->codec)
        qsort(rows->columns, count, sizeof(TopColumn), compare_by_field);
    return rows;
}

void columnar_rows_release(ColumnarRows *rows)
{
    if (!rows || --rows->holders)
        return;
    arrow_column_free(&rows->table);
    row_group_free(&rows->group);
    free(rows->columns);
    free(rows);
}

Decoder *columnar_rows_decoder(ColumnarRows *rows, int64_t first)
{
    RowsDecoder *decoder = memory_allocate(1, sizeof *decoder);
    *decoder = (RowsDecoder){rows->plan->base, rows, first};
    decoder->base.format = &FORMAT_OF_ROWS;
    rows->holders++;
    return &decoder->base;
}

void row_group_free(RowGroup *group)
{
    if (group->array.release)
        group->array.release(&group->array);
    if (group->schema.release)
        group->schema.release(&group->schema);
}
