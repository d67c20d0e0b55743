/* data.where: tests a record's values as they are found. */
#include "readers/formats/row.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"

#include <stdio.h>

static unsigned outcome_of(int order)
{
    if (!order)
        return OUTCOME_EQUAL;
    return order < 0 ? OUTCOME_BELOW : OUTCOME_ABOVE;
}

/* The constants true and false equal each of their spellings. Other words, such as NO, do not. */
static bool spells_boolean(Slice text, Slice constant)
{
    bool is_true = slice_is(constant, "true");
    if (!is_true && !slice_is(constant, "false"))
        return false;
    float value;
    return slice_is(text, is_true ? "1" : "0") ||
           (row_read_boolean(text, &value) && (value > 0) == is_true);
}

static int compare_text(Slice text, const char *constant)
{
    size_t size = strlen(constant);
    int order = memcmp(text.text, constant, MINIMUM(text.size, size));
    if (spells_boolean(text, (Slice){constant, size}))
        return 0;
    return order ? order : (text.size > size) - (text.size < size);
}

static bool read_value(const Row *row, const Field *field, ConstantKind kind, Slice text,
                       long double *value)
{
    int64_t time;
    float number;
    if (kind == CONSTANT_TIME) {
        bool is_time =
            (field->pattern && timestamp_parse(text.text, text.size, field->pattern, &time)) ||
            timestamp_parse(text.text, text.size, NULL, &time);
        *value = is_time ? time : 0;
        return is_time;
    }
    bool has_comma = row->decimal == DECIMAL_COMMA || memchr(text.text, ',', text.size);
    if (!has_comma && condition_read_number(text.text, text.size, value))
        return true;

    /* A local spelling is written again with a point, so that 0,1 equals 0.1 exactly. */
    char plain[64];
    size_t size = 0;
    if (text.size < sizeof plain && number_parse_local(text, row->decimal, &number)) {
        bool is_mark_comma =
            row->decimal == DECIMAL_COMMA || number_decimal_mark(text) == DECIMAL_COMMA;
        for (const char *at = text.text; at < slice_end(text); at++)
            if (*at == (is_mark_comma ? ',' : '.'))
                plain[size++] = '.';
            else if (is_digit(*at) || strchr("+-eE", *at))
                plain[size++] = *at;
        return condition_read_number(plain, size, value);
    }
    if (number_parse_formatted(text, row->decimal, &number)) {
        size = (size_t)snprintf(plain, sizeof plain, "%.7g", number);
        return condition_read_number(plain, size, value);
    }
    if (!row_read_boolean(text, &number))
        return false;
    *value = number;
    return true;
}

static bool matches(Row *row, const Field *field, const Condition *condition, Slice text)
{
    long double value = 0;
    if (condition->kind == CONSTANT_NULL)
        return true;
    if (condition->kind != CONSTANT_TEXT &&
        !read_value(row, field, condition->kind, text, &value)) {
        bool is_missing = number_is_undefined(text) || slice_is(text, "?") || slice_is(text, "-");
        if (condition->outcomes == OUTCOME_EQUAL || is_missing)
            return false;
        row->is_undecided = true;
        return row_refuse(row, field, text,
                          condition->kind == CONSTANT_TIME
                              ? "is not a time, which data.where needs"
                              : "is not a number, which data.where needs");
    }
    for (size_t i = 0; i < condition->constants.count; i++) {
        long double constant = condition->values[i];
        int order = (value > constant) - (value < constant);
        if (condition->kind == CONSTANT_TEXT)
            order = compare_text(text, condition->constants.items[i]);
        if (outcome_of(order) & condition->outcomes)
            return true;
    }
    return false;
}

/* A word for "missing", such as NA, still equals a constant that spells it. */
void row_test(Row *row, const Field *field, Slice written)
{
    Slice text = row_canonical(row, NULL, written);
    for (uint32_t rest = field->conditions; rest; rest &= rest - 1) {
        int index = __builtin_ctz(rest);
        const Condition *condition = &row->schema->conditions[index];
        bool is_spelled = condition->kind == CONSTANT_TEXT && condition->outcomes == OUTCOME_EQUAL;
        if ((text.size && matches(row, field, condition, text)) ||
            (is_spelled && matches(row, field, condition, slice_trim(written))))
            row->matched |= 1U << index;
    }
}

bool row_is_filtered(const Row *row, uint32_t ignored)
{
    for (size_t i = 0; !row->is_undecided && i < row->schema->condition_count; i++)
        if (!(ignored >> i & 1) && (row->matched >> i & 1) == row->schema->conditions[i].is_negated)
            return true;
    return false;
}
