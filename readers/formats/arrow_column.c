#include "readers/formats/arrow_column.h"

#include "pipeline/base/memory.h"
#include "readers/formats/typed.h"

#include <stdio.h>
#include <stdlib.h>

enum { SECONDS_PER_DAY = 86400, UUID_SIZE = 16, LONGEST_INLINE_VIEW = 12 };

/* A format that ends with a colon has parameters after it. */
static const struct {
    const char *format;
    ColumnType type;
    int64_t width, scale;
} TYPES[] = {
    // clang-format off
    {"n", COLUMN_NULL, 0, 0}, {"b", COLUMN_BOOLEAN, 0, 0},
    {"c", COLUMN_SIGNED, 1, 0}, {"s", COLUMN_SIGNED, 2, 0},
    {"i", COLUMN_SIGNED, 4, 0}, {"l", COLUMN_SIGNED, 8, 0},
    {"C", COLUMN_UNSIGNED, 1, 0}, {"S", COLUMN_UNSIGNED, 2, 0},
    {"I", COLUMN_UNSIGNED, 4, 0}, {"L", COLUMN_UNSIGNED, 8, 0},
    {"e", COLUMN_REAL, 2, 0}, {"f", COLUMN_REAL, 4, 0}, {"g", COLUMN_REAL, 8, 0},
    {"d:", COLUMN_DECIMAL, 16, 0},
    {"u", COLUMN_TEXT, 4, 0}, {"U", COLUMN_TEXT, 8, 0}, {"vu", COLUMN_TEXT_VIEW, 0, 0},
    {"z", COLUMN_TEXT, 4, 0}, {"Z", COLUMN_TEXT, 8, 0}, {"vz", COLUMN_TEXT_VIEW, 0, 0},
    {"w:", COLUMN_FIXED_TEXT, 0, 0},
    {"tdD", COLUMN_DATE, 4, 1}, {"tdm", COLUMN_DATE, 8, 1000L * SECONDS_PER_DAY},
    {"tss:", COLUMN_TIMESTAMP, 8, 1}, {"tsm:", COLUMN_TIMESTAMP, 8, 1000},
    {"tsu:", COLUMN_TIMESTAMP, 8, 1000000}, {"tsn:", COLUMN_TIMESTAMP, 8, 1000000000},
    {"tts", COLUMN_TIME_OF_DAY, 4, 1}, {"ttm", COLUMN_TIME_OF_DAY, 4, 1000},
    {"ttu", COLUMN_TIME_OF_DAY, 8, 1000000}, {"ttn", COLUMN_TIME_OF_DAY, 8, 1000000000},
    {"tDs", COLUMN_DURATION, 8, 1}, {"tDm", COLUMN_DURATION, 8, 1000},
    {"tDu", COLUMN_DURATION, 8, 1000000}, {"tDn", COLUMN_DURATION, 8, 1000000000},
    {"+l", COLUMN_LIST, 4, 0}, {"+L", COLUMN_LIST, 8, 0},
    {"+vl", COLUMN_LIST_VIEW, 4, 0}, {"+vL", COLUMN_LIST_VIEW, 8, 0},
    {"+w:", COLUMN_FIXED_LIST, 0, 0}, {"+s", COLUMN_STRUCT, 0, 0}, {"+m", COLUMN_MAP, 4, 0},
    // clang-format on
};

/* Metadata are a count of pairs, and then each key and value after its size. */
static bool is_extension(const ArrowSchema *schema, const char *name)
{
    const char *at = schema->metadata;
    if (!at)
        return false;
    int64_t count = arrow_load_signed(at, 4, 0);
    for (at += 4; count > 0; count--) {
        Slice key = {at + 4, (size_t)arrow_load_signed(at, 4, 0)};
        Slice value = {slice_end(key) + 4, (size_t)arrow_load_signed(slice_end(key), 4, 0)};
        if (slice_is(key, "ARROW:extension:name"))
            return slice_is(value, name);
        at = slice_end(value);
    }
    return false;
}

/* A decimal's are PRECISION,SCALE[,BITS]. */
static void parse_parameters(ArrowColumn *column, const char *parameters)
{
    char *rest;
    long first = strtol(parameters, &rest, 10);
    if (column->type == COLUMN_FIXED_TEXT || column->type == COLUMN_FIXED_LIST)
        column->width = first;
    if (column->type != COLUMN_DECIMAL)
        return;
    column->scale = strtol(rest + 1, &rest, 10);
    if (*rest == ',')
        column->width = strtol(rest + 1, NULL, 10) / 8;
}

static void parse_type(ArrowColumn *column, const ArrowSchema *schema)
{
    const char *colon = strchr(schema->format, ':');
    size_t size = colon ? (size_t)(colon + 1 - schema->format) : strlen(schema->format);
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        if (strlen(TYPES[i].format) != size || memcmp(TYPES[i].format, schema->format, size) != 0)
            continue;
        column->type = TYPES[i].type;
        column->width = TYPES[i].width;
        column->scale = TYPES[i].scale;
    }
    if (colon)
        parse_parameters(column, colon + 1);
    if (column->type == COLUMN_FIXED_TEXT && column->width == UUID_SIZE &&
        is_extension(schema, "arrow.uuid"))
        column->type = COLUMN_UUID;
    if (schema->dictionary)
        column->type = COLUMN_DICTIONARY;
}

void arrow_column_init(ArrowColumn *column, const ArrowSchema *schema, const ArrowArray *array)
{
    *column = (ArrowColumn){
        .name = schema->name ? schema->name : "", .format = schema->format, .array = array};
    column->name_size = strlen(column->name);
    parse_type(column, schema);
    if (column->type == COLUMN_UNUSABLE)
        return;
    if (array) {
        column->offset = array->offset;
        column->validity = array->n_buffers > 0 && array->null_count ? array->buffers[0] : NULL;
        column->values = array->n_buffers > 1 ? array->buffers[1] : NULL;
    }
    if (array && array->length && column->type == COLUMN_TEXT)
        column->text_size =
            arrow_load_signed(column->values, column->width, array->offset + array->length);
    column->child_count = schema->dictionary ? 1 : (size_t)schema->n_children;
    if (column->child_count)
        column->children = memory_allocate(column->child_count, sizeof(ArrowColumn));
    if (schema->dictionary) {
        arrow_column_init(column->children, schema->dictionary, array ? array->dictionary : NULL);
        return;
    }
    for (size_t i = 0; i < column->child_count; i++)
        arrow_column_init(&column->children[i], schema->children[i],
                          array ? array->children[i] : NULL);
}

void arrow_column_free(ArrowColumn *column)
{
    for (size_t i = 0; i < column->child_count; i++)
        arrow_column_free(&column->children[i]);
    free(column->children);
    free((void *)column->keys);
}

const char *arrow_column_describe(const ArrowColumn *column)
{
    if (!strncmp(column->format, "+u", 2))
        return "a union";
    if (!strncmp(column->format, "ti", 2))
        return "an interval";
    return strcmp(column->format, "+r") ? "of an unknown type" : "run-end encoded";
}

ElementRange arrow_column_elements(const ArrowColumn *column, int64_t slot)
{
    if (column->type == COLUMN_FIXED_LIST)
        return (ElementRange){slot * column->width, (slot + 1) * column->width};
    int64_t first = arrow_load_signed(column->values, column->width, slot);
    if (column->type == COLUMN_LIST_VIEW)
        return (ElementRange){
            first, first + arrow_load_signed(column->array->buffers[2], column->width, slot)};
    return (ElementRange){first, arrow_load_signed(column->values, column->width, slot + 1)};
}

static Slice viewed_text(const ArrowColumn *column, int64_t slot)
{
    const char *view = column->values + slot * VIEW_SIZE;
    size_t size = (size_t)arrow_load_signed(view, 4, 0);
    if (size <= LONGEST_INLINE_VIEW)
        return (Slice){view + 4, size};
    const char *buffer = column->array->buffers[2 + arrow_load_signed(view, 4, 2)];
    return (Slice){buffer + arrow_load_signed(view, 4, 3), size};
}

Slice arrow_column_text(const ArrowColumn *column, int64_t slot)
{
    if (column->type == COLUMN_TEXT_VIEW)
        return viewed_text(column, slot);
    const char *bytes = column->values;
    int64_t first = slot * column->width, end = first + column->width;
    if (column->type == COLUMN_TEXT) {
        bytes = column->array->buffers[2];
        first = arrow_load_signed(column->values, column->width, slot);
        end = arrow_load_signed(column->values, column->width, slot + 1);
    }
    return end > first ? (Slice){bytes + first, (size_t)(end - first)} : (Slice){"", 0};
}

static float widen_half(uint64_t bits)
{
    int exponent = (int)(bits >> 10 & 31);
    float size = (float)(bits & 1023);
    if (exponent == 31)
        size = size > 0 ? NAN : INFINITY;
    else
        size = exponent ? ldexpf(1024 + size, exponent - 25) : ldexpf(size, -24);
    return bits >> 15 ? -size : size;
}

static void put_real(const ArrowColumn *column, int64_t slot, Row *row, const Field *field)
{
    const char *at = column->values + slot * column->width;
    double wide;
    float usual;
    if (column->width == sizeof wide) {
        memcpy(&wide, at, sizeof wide);
        row_put_double(row, field, wide);
    } else if (column->width == sizeof usual) {
        memcpy(&usual, at, sizeof usual);
        row_put_float(row, field, usual);
    } else {
        row_put_float(row, field, widen_half(arrow_load_unsigned(at, 2, 0)));
    }
}

static void put_decimal(const ArrowColumn *column, int64_t slot, Row *row, const Field *field)
{
    __int128 halves[2] = {0};
    if (column->width <= 8)
        halves[0] = arrow_load_signed(column->values, column->width, slot);
    else
        memcpy(halves, column->values + slot * column->width, (size_t)column->width);
    if (column->width == sizeof halves && halves[1] != (halves[0] < 0 ? -1 : 0))
        row_fail(row, field, "a decimal has more than 38 digits");
    else
        row_put_decimal(row, field, halves[0], (int)column->scale);
}

/* It is 12:00:00 or 12:00:00.250000, whatever the unit. */
static void put_time_of_day(Row *row, const Field *field, int64_t ticks, int64_t per_second)
{
    if (ticks < 0 || ticks / per_second > SECONDS_PER_DAY) {
        row_fail(row, field, "its time is not within a day");
        return;
    }
    int seconds = (int)(ticks / per_second);
    int microseconds = (int)(ticks % per_second * 1000000 / per_second);
    char text[48 + BYTES_PADDING] = "";
    int size = snprintf(text, sizeof text, "%02d:%02d:%02d.%06d", seconds / 3600, seconds / 60 % 60,
                        seconds % 60, microseconds);
    row_put(row, field, (Slice){text, microseconds ? (size_t)size : sizeof "12:00:00" - 1});
}

/* It is in seconds, whatever the unit. */
static void put_duration(Row *row, const Field *field, int64_t ticks, int64_t per_second)
{
    int scale = 0;
    for (; per_second > 1; per_second /= 10)
        scale++;
    for (; scale && ticks % 10 == 0; scale--)
        ticks /= 10;
    row_put_decimal(row, field, ticks, scale);
}

static void put_uuid(Row *row, const Field *field, const char *bytes)
{
    char text[40 + BYTES_PADDING] = "", *at = text;
    for (int i = 0; i < UUID_SIZE; i++) {
        if (i == 4 || i == 6 || i == 8 || i == 10)
            *at++ = '-';
        *at++ = "0123456789abcdef"[(uint8_t)bytes[i] >> 4];
        *at++ = "0123456789abcdef"[bytes[i] & 15];
    }
    row_put(row, field, slice_between(text, at));
}

static void put_ticks(const ArrowColumn *column, int64_t ticks, Row *row, const Field *field)
{
    if (column->type == COLUMN_DATE)
        row_put_date(row, field, ticks / column->scale - (ticks % column->scale < 0));
    else if (column->type == COLUMN_TIMESTAMP)
        row_put_timestamp(row, field, ticks, column->scale);
    else if (column->type == COLUMN_TIME_OF_DAY)
        put_time_of_day(row, field, ticks, column->scale);
    else
        put_duration(row, field, ticks, column->scale);
}

void arrow_column_put(const ArrowColumn *column, int64_t slot, Row *row, const Field *field)
{
    const char *values = column->values;
    switch (column->type) {
    case COLUMN_BOOLEAN: row_put_boolean(row, field, values[slot >> 3] >> (slot & 7) & 1); break;
    case COLUMN_SIGNED:
        row_put_integer(row, field, arrow_load_signed(values, column->width, slot));
        break;
    case COLUMN_UNSIGNED:
        row_put_unsigned(row, field, arrow_load_unsigned(values, column->width, slot));
        break;
    case COLUMN_REAL: put_real(column, slot, row, field); break;
    case COLUMN_DECIMAL: put_decimal(column, slot, row, field); break;
    case COLUMN_UUID: put_uuid(row, field, values + slot * UUID_SIZE); break;
    case COLUMN_DATE:
    case COLUMN_TIMESTAMP:
    case COLUMN_TIME_OF_DAY:
    case COLUMN_DURATION:
        put_ticks(column, arrow_load_signed(values, column->width, slot), row, field);
        break;
    default:
        row_fail(row, field, "it is %s, which cannot be a feature", arrow_column_describe(column));
    }
}
