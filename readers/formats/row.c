#include "readers/formats/row.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Above these, running totals of weights, and squares of gradients, could overflow. */
static const float MOST_WEIGHT = 1e9F, MOST_VALUE = 1e10F;

/* The other optimisers scale their steps. SGD's step grows with the weight and the value, so one
 * record could undo all that has been learned. */
static const double MOST_FOR_SGD = 1000, LARGEST_SGD_STEP = 100;

/* A category's value above this slows learning, unless model.bucket_values is set. */
static const float LARGE_VALUE = 1000;

/* These models multiply the values of different fields. */
static const float MOST_MULTIPLIED_WEIGHT = 1e6F, MOST_MULTIPLIED_VALUE = 1e4F;

static bool multiplies_values(const Config *config)
{
    const char *type = config->model.type;
    return string_equals(type, "fm") || string_equals(type, "deepfm") ||
           string_equals(type, "dcn2") || string_equals(type, "dlrm");
}

static double limit_for_optimizer(const Config *config)
{
    const __typeof__(config->train) *train = &config->train;
    if (train->optimizer != OPTIMIZER_SGD && train->sparse_optimizer != OPTIMIZER_SGD &&
        train->wide_optimizer != OPTIMIZER_SGD && train->dense_optimizer != OPTIMIZER_SGD)
        return INFINITY;
    double rate = fmax(fmax(train->learning_rate, train->dense_learning_rate),
                       fmax(train->sparse_learning_rate, train->wide_learning_rate));
    return train->learning_rate > 0 ? fmax(MOST_FOR_SGD, LARGEST_SGD_STEP / rate) : MOST_FOR_SGD;
}

RowLimits row_limits(const Decoding *decoding)
{
    const Config *config = decoding->config;
    if (decoding->labels_optional)
        return ANY_FINITE_VALUES;
    RowLimits limits = {MOST_WEIGHT, MOST_VALUE};
    if (multiplies_values(config))
        limits = (RowLimits){MOST_MULTIPLIED_WEIGHT, MOST_MULTIPLIED_VALUE};
    double for_optimizer = limit_for_optimizer(config);
    limits.weight = (float)(config->data.max_weight > 0 ? config->data.max_weight
                                                        : fmin(for_optimizer, limits.weight));
    limits.value = config->model.bucket_values ? FLT_MAX : (float)fmin(for_optimizer, limits.value);
    if (config->data.max_value > 0)
        limits.value = (float)config->data.max_value;
    return limits;
}

void row_init(Row *row, const Decoding *decoding, Block *block)
{
    row->decoding = decoding;
    row->schema = decoding->schema;
    row->observer = decoding->observer;
    row->labels_optional = decoding->labels_optional;
    row->limits = row_limits(decoding);
    bool may_warn =
        !decoding->is_scored && !decoding->observer && !decoding->config->model.bucket_values;
    row->usual_value = may_warn ? fminf(LARGE_VALUE, row->limits.value) : row->limits.value;
    row->skips_unlabelled = decoding->config->data.unlabelled == UNLABELLED_SKIP;
    row->checked_lists = 0;
    row->decimal = DECIMAL_UNKNOWN;
    row->block = block;
    row->in_order = false;
    row->filled = (uint32_t *)bytes_reserve(&block->scratch[SCRATCH_FILLED],
                                            (row->schema->numbers + 1) * sizeof(uint32_t));
}

inline void row_reserve(Row *row, size_t most_ids)
{
    Examples *examples = &row->block->examples;
    size_t at = examples->count;
    row->ids = examples->offsets[at];
    if (at >= row->block->place_capacity || at == examples->capacity ||
        row->ids + most_ids >= examples->id_capacity)
        block_reserve(row->block, 1, most_ids + 1);
    row->labels = examples->labels + at * examples->label_width;
    row->numbers = examples->numbers + at * examples->number_width;
    row->context = &examples->contexts[at];
}

void row_grow(Row *row, size_t ids)
{
    const Examples *examples = &row->block->examples;
    size_t end = row->ids;
    row_reserve(row, end - examples->offsets[examples->count] + ids);
    row->ids = end;
}

void row_begin(Row *row, size_t most_ids)
{
    const Examples *examples = &row->block->examples;
    Bytes *scratch = row->block->scratch;
    row_reserve(row, most_ids);
    row->failed = row->is_unlabelled = row->has_unlisted = row->is_undecided = row->is_exploding =
        false;
    row->filled_roles = row->matched = row->open_list = 0;
    scratch[SCRATCH_HELD].size = scratch[SCRATCH_HELD_TEXT].size = scratch[SCRATCH_LENGTHS].size =
        0;
    row->block->note_count = row->block->settled_notes;
    scratch[SCRATCH_KEPT].size = scratch[SCRATCH_KEPT_TEXT].size = 0;
    *row->context = (Context){.time = NO_TIME, .weight = 1};
    for (uint32_t i = 0; i < examples->label_width; i++)
        row->labels[i] = NAN;
    for (uint32_t i = 0; i < examples->number_width; i++)
        row->numbers[i] = NAN;
    memset(row->filled, 0, examples->number_width * sizeof *row->filled);
}

typedef struct SortedId {
    uint64_t key;
    float value;
} SortedId;

/* Sorts the row's ids by field, with a counting sort that keeps the order within each field. */
static void order_ids(Row *row)
{
    Examples *examples = &row->block->examples;
    size_t first = examples->offsets[examples->count], count = row->ids - first;
    uint16_t *fields = examples->fields + first;
    bool disordered = false;
    for (size_t i = 1; i < count; i++)
        disordered |= fields[i] < fields[i - 1];
    if (!disordered)
        return;

    size_t starts_size = (row->schema->categories + 1) * sizeof(uint32_t);
    Bytes *scratch = &row->block->scratch[SCRATCH_CANONICAL];
    scratch->size = 0;
    SortedId *ordered = (SortedId *)bytes_reserve(scratch, count * sizeof *ordered + starts_size);
    uint32_t *starts = memset(ordered + count, 0, starts_size);
    for (size_t i = 0; i < count; i++)
        starts[fields[i] + 1]++;
    for (uint32_t field = 1; field < row->schema->categories; field++)
        starts[field] += starts[field - 1];
    for (size_t i = 0; i < count; i++)
        ordered[starts[fields[i]]++] =
            (SortedId){examples->keys[first + i], examples->values[first + i]};
    uint16_t field = 0;
    for (size_t i = 0; i < count; i++) {
        while (starts[field] <= i)
            field++;
        fields[i] = field;
        examples->keys[first + i] = ordered[i].key;
        examples->values[first + i] = ordered[i].value;
    }
}

/* Only the first label is required. A conversion label, say, is missing if there was no click. */
static void require_labels(Row *row)
{
    const Schema *schema = row->schema;
    for (size_t i = 0; schema->labels && isnan(row->labels[0]) && i < schema->count; i++)
        if ((schema->fields[i].roles & ROLE_LABEL) && !schema->fields[i].label && !row->failed) {
            row->is_unlabelled = true;
            row_fail(row, &schema->fields[i], LABEL_MISSING);
        }
}

/* A list would be summed into a value unlike any that the model has seen. */
static void refuse_untrained_lists(Row *row)
{
    const Examples *examples = &row->block->examples;
    const uint16_t *fields = examples->fields;
    const Field *field = row->schema->fields;
    for (size_t id = examples->offsets[examples->count] + 1; id < row->ids; id++) {
        if (fields[id] != fields[id - 1])
            continue;
        if (row->schema->has_key_fields)
            field = row->schema->fields;
        while (!(field->roles & ROLE_CATEGORY) || field->category != fields[id])
            field++;
        if (!field->many && !field->is_key_only &&
            !value_counts_get(row->decoding->trained_values, field, VALUE_EXTRA))
            row_fail(row, field, "it has several values, and had one in every training record");
    }
}

static void require_a_feature(Row *row)
{
    const Examples *examples = &row->block->examples;
    bool has_feature = row->ids > examples->offsets[examples->count];
    for (size_t i = 0; i < examples->number_width; i++)
        has_feature |= row->filled[i] > 0;
    if (!has_feature)
        row_fail(row, NULL, "none of its names is a feature of the model");
}

/* A text task's cells are kept until the record is complete. Their texts are stored end to end. */
static void keep_cell(Row *row, const Field *field, Slice written)
{
    Bytes *scratch = row->block->scratch;
    Slice text = text_to_utf8(written, &scratch[SCRATCH_CANONICAL]);
    if (!text.text && written.size)
        row_fail(row, field, CONVERSION_FAILED);
    if (text.text != written.text)
        block_note(row->block, field, VALUE_NOT_UTF8);
    bytes_append(&scratch[SCRATCH_KEPT], &(Cell){field, NULL, text.size}, sizeof(Cell));
    bytes_append(&scratch[SCRATCH_KEPT_TEXT], text.text, text.size);
}

/* Of a task's default names, only those that the record has are counted. */
static void note_cells(Row *row, const Cell *cells, size_t count)
{
    const Schema *schema = row->schema;
    for (size_t i = 0; i < count; i++)
        block_note(row->block, cells[i].field, cells[i].size ? VALUE_USED : VALUE_MISSING);
    for (const Field *field = schema->fields;
         !schema->has_default_names && field < schema->fields + schema->count; field++) {
        bool has_cell = false;
        for (size_t i = 0; field->roles && i < count; i++)
            has_cell |= cells[i].field == field;
        if (field->roles && !has_cell)
            block_note(row->block, field,
                       row->filled_roles & field->roles ? VALUE_USED : VALUE_MISSING);
    }
}

static void encode_cells(Row *row)
{
    const Codec *codec = row->decoding->codec;
    Examples *examples = &row->block->examples;
    Cell *cells = (Cell *)row->block->scratch[SCRATCH_KEPT].data;
    size_t count = row->block->scratch[SCRATCH_KEPT].size / sizeof *cells;
    const char *text = row->block->scratch[SCRATCH_KEPT_TEXT].data;
    for (size_t i = 0; i < count; text += cells[i++].size)
        cells[i].text = text;
    examples_begin_text(examples);
    if (row->failed)
        return;
    Error error;
    Blame blame = {0};
    if (codec->encode(codec, &(Encoding){row->decoding, cells, count, row->block, &blame},
                      &error)) {
        note_cells(row, cells, count);
        return;
    }
    row_fail(row, NULL, "%s", error.message);
    row->failed_field = blame.field;
    row->is_unlabelled = blame.is_unlabelled;
}

static void note_id(Row *row)
{
    Examples *examples = &row->block->examples;
    const Bytes *scratch = row->block->scratch;
    const Cell *cells = (const Cell *)scratch[SCRATCH_KEPT].data;
    const char *text = scratch[SCRATCH_KEPT_TEXT].data;
    Slice id = {"", 0};
    for (size_t i = 0; i < scratch[SCRATCH_KEPT].size / sizeof *cells; text += cells[i++].size)
        if (cells[i].field->roles & ROLE_ID)
            id = (Slice){text, cells[i].size};
    if (!row->decoding->codec)
        examples_begin_text(examples);
    char *note = memcpy(examples_extend_note(examples, id.size + 1), id.text, id.size);
    note[id.size] = '\0';
}

/* A bad record keeps only the note on the value that stopped it. */
void row_reject(Row *row, Place start, Place end)
{
    Block *block = row->block;
    block->note_count = block->settled_notes;
    block_note(block, row->failed_field, row->is_unlabelled ? VALUE_MISSING : VALUE_UNREADABLE);
    block_reject(block, start, end, row->problem);
}

static RowFate drop_example(Row *row, Drop why, size_t first_note)
{
    row->block->note_count = first_note;
    block_note_drop(row->block, why == DROP_UNLABELLED ? row->failed_field : NULL, why);
    return ROW_DROPPED;
}

inline RowFate row_add_example(Row *row, Place place, size_t first_note)
{
    Examples *examples = &row->block->examples;
    if (row->schema->condition_count && row_is_filtered(row, 0))
        return drop_example(row, DROP_FILTERED, first_note);
    if (!row->in_order && !row->failed)
        order_ids(row);
    if (row->decoding->codec) {
        encode_cells(row);
    } else if (!row->labels_optional) {
        require_labels(row);
    } else if (!row->failed) {
        if (row->has_unlisted)
            require_a_feature(row);
        if (row->decoding->trained_values && !row->in_order)
            refuse_untrained_lists(row);
    }
    if (row->failed && row->is_unlabelled && row->skips_unlabelled)
        return drop_example(row, DROP_UNLABELLED, first_note);
    if (row->failed)
        return ROW_BAD;
    if (row->decoding->keeps_ids)
        note_id(row);
    row->block->places[examples->count++] = place;
    examples->offsets[examples->count] = (uint32_t)row->ids;
    return ROW_ADDED;
}

void row_finish(Row *row, Place start, Place end)
{
    Block *block = row->block;
    if (row->schema->exploded.count)
        row_finish_exploded(row, start, end);
    else if (row_add_example(row, end, block->settled_notes) == ROW_BAD)
        row_reject(row, start, end);
    if (block->note_count > block->settled_notes)
        block_settle_notes(block, end);
}

bool row_fail(Row *row, const Field *field, const char *format, ...)
{
    row->is_undecided |= !field;
    if (row->failed)
        return false;
    row->failed = true;
    row->failed_field = field;
    int size =
        field ? snprintf(row->problem, sizeof row->problem, "field %.80s: ", field->name) : 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(row->problem + size, sizeof row->problem - (size_t)size, format, arguments);
    va_end(arguments);
    return false;
}

bool row_refuse(Row *row, const Field *field, Slice text, const char *complaint)
{
    enum { SHOWN = 40 };
    return row_fail(row, field, "\"%.*s%s\" %s", (int)MINIMUM(text.size, SHOWN), text.text,
                    text.size > SHOWN ? "..." : "", complaint);
}

Slice row_canonical(Row *row, const Field *field, Slice text)
{
    Bytes *scratch = &row->block->scratch[SCRATCH_CANONICAL];
    scratch->size = 0;
    Slice result = text_canonical(text, row->decimal, scratch);
    if (!result.text && text.size)
        row_fail(row, NULL, CONVERSION_FAILED);
    else if (scratch->size)
        block_note(row->block, field, VALUE_NOT_UTF8);
    else if (result.size > 3 && !row->schema->has_version_1_values)
        result = text_without_exponent(result, row->decimal, scratch);
    return result;
}

bool row_key(Row *row, const Field *field, Slice text, uint64_t *key)
{
    bool plain = text.size > 8 && text.size <= 64;
    for (size_t at = 0; plain && at < text.size; at += 8) {
        size_t size = MINIMUM(text.size - at, 8);
        plain = key_is_plain(scan_word(text.text + at, size), size);
    }
    text = plain ? text : row_canonical(row, field, text);
    *key = text.size ? key_of_text(field->key_seed, text) : 0;
    if (row->observer && text.size &&
        (!row->observer->only || row->observer->only->index == field->index))
        row->observer->key_text(row->observer->context, *key, text.text, text.size);
    return text.size > 0;
}

bool row_read_number(Row *row, const Field *field, Slice text, float *number)
{
    if ((row->decimal == DECIMAL_UNKNOWN || row->decimal == DECIMAL_POINT) &&
        number_parse(text, number))
        return true;
    *number = NAN;
    text = slice_trim(text);
    if (number_parse_local(text, row->decimal, number))
        return true;
    Slice cleaned = row_canonical(row, field, text);
    if (!cleaned.size || slice_is(cleaned, "?") || slice_is(cleaned, "-") ||
        ((cleaned.size > 1 || strchr("tf", *cleaned.text)) && row_read_boolean(cleaned, number)) ||
        number_parse_local(cleaned, row->decimal, number) ||
        number_parse_formatted(cleaned, row->decimal, number))
        return true;
    if (field && (field->roles & ROLE_NUMBER) && number_is_undefined(cleaned)) {
        block_note(row->block, field, VALUE_UNREADABLE);
        return true;
    }
    float unused;
    bool has_two_readings = number_parse_local(text, DECIMAL_POINT, &unused) &&
                            number_parse_local(text, DECIMAL_COMMA, &unused);
    return row_refuse(row, field, text,
                      has_two_readings ? "has two readings; set data.decimal to point or comma"
                                       : "is not a number");
}

bool row_put_number(Row *row, const Field *field, float number)
{
    uint32_t *filled = &row->filled[field->number];
    if (*filled == field->width)
        return row_fail(row, field, "it has more than %u number%s", field->width,
                        field->width == 1 ? "" : "s");
    row->numbers[field->number + (*filled)++] = number;
    return true;
}

static bool refuse_above(Row *row, const Field *field, Slice text, const char *what, float limit)
{
    char why[80];
    snprintf(why, sizeof why, "%s, which is %g", what, limit);
    return row_refuse(row, field, text, why);
}

bool row_put_weight(Row *row, const Field *field, Slice text)
{
    float weight;
    if (!row_read_number(row, field, text, &weight))
        return false;
    row->context->weight = isnan(weight) ? 1 : weight;
    if (weight < 0 || weight > MOST_WEIGHT)
        return row_refuse(row, field, text, "is not a weight from 0 to 1e9");
    if (weight > row->limits.weight)
        return refuse_above(row, field, text, "is a weight above data.max_weight",
                            row->limits.weight);
    return true;
}

void row_put_valued_category(Row *row, const Field *field, Slice text, float value)
{
    if (!LIKELY(field->direct_roles)) {
        if (field->is_exploded && value != 1) {
            row_refuse(row, field, text,
                       "has a value, which an element of data.explode cannot have");
            return;
        }
        if (field->is_exploded) {
            row_hold(row, field, text, false);
            return;
        }
        if (!(field->roles & ROLE_NUMBER))
            row_test(row, field, text);
    }
    if (!LIKELY(fabsf(value) <= row->usual_value)) {
        if (fabsf(value) > row->limits.value) {
            refuse_above(row, field, text, "has a value above data.max_value", row->limits.value);
            return;
        }
        log_once("warning: field %s has values above %g, which train badly as they are; set "
                 "model.bucket_values = true",
                 field->name, LARGE_VALUE);
        row->usual_value = row->limits.value;
    }
    row_put_category(row, field, text, value);
}

static bool put_time(Row *row, const Field *field, Slice text)
{
    text = row_canonical(row, field, text);
    if (!text.size || timestamp_parse(text.text, text.size, field->pattern, &row->context->time))
        return true;
    return row_refuse(row, field, text,
                      field->pattern ? "does not fit the field's pattern"
                                     : "is not an ISO or epoch time; give its pattern, as in: "
                                       "time %d/%m/%Y");
}

bool row_put_any(Row *row, const Field *field, Slice text)
{
    unsigned roles = field->roles;
    float number;
    if (field->is_exploded && !row->is_exploding) {
        row_hold(row, field, text, false);
        return true;
    }
    if (field->conditions)
        row_test(row, field, text);
    if (row->decoding->codec && (roles & ~(unsigned)(ROLE_WEIGHT | ROLE_TIME)))
        keep_cell(row, field, text);
    else if (roles & ROLE_LABEL)
        row_put_label(row, field, text);
    if ((roles & ROLE_NUMBER) && row_read_number(row, field, text, &number))
        row_put_number(row, field, number);
    if (roles & ROLE_CATEGORY)
        row_put_category(row, field, text, 1);
    unsigned single_roles = roles & (ROLE_WEIGHT | ROLE_GROUP | ROLE_ID | ROLE_TIME);
    if (row->filled_roles & single_roles)
        block_note(row->block, field, VALUE_CUT); /* the later value replaces the earlier */
    row->filled_roles |= text.size ? single_roles : 0;
    if (roles & ROLE_WEIGHT)
        row_put_weight(row, field, text);
    if (roles & ROLE_GROUP)
        row_key(row, field, text, &row->context->group);
    if (roles & ROLE_ID)
        row_key(row, field, text, &row->context->id);
    if ((roles & ROLE_ID) && row->decoding->keeps_ids && !row->decoding->codec && row->context->id)
        keep_cell(row, field, slice_trim(text));
    if (roles & ROLE_TIME)
        put_time(row, field, text);

    /* A later value may yet show that data.where drops the record. */
    return !row->failed || row->schema->condition_count;
}
