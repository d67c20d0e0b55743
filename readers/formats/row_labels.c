/* A click's label: 0 or 1, a share, the value that `label VALUE` names, or a comparison. */
#include "readers/formats/row.h"

#include "pipeline/base/memory.h"

/* The words for no and yes, in pairs: those of one letter, the words that they abbreviate, and the
 * digits. */
static const char *const BOOLEANS[] = {"f", "t", "n", "y", "false", "true", "no", "yes", "0", "1"};
enum { FIRST_WORD = 4, FIRST_DIGIT = 8 };

static int find_boolean(Slice text)
{
    for (size_t i = 0; text.size <= sizeof "false" && i < COUNT_OF(BOOLEANS); i++)
        if (slice_is(text, BOOLEANS[i]))
            return (int)i;
    return -1;
}

bool row_read_boolean(Slice text, float *value)
{
    int index = find_boolean(text);
    if (index < 0 || index >= FIRST_DIGIT)
        return false;
    *value = (float)(index % 2);
    return true;
}

/* `true` is also t, yes and 1. A letter stands only for its own word, since F may be a gender. */
static bool means_the_same(Slice text, const char *value)
{
    if (slice_is(text, value))
        return true;
    int one = find_boolean((Slice){value, strlen(value)}),
        other = one < 0 ? -1 : find_boolean(text);
    if (other >= 0 && MINIMUM(one, other) < FIRST_WORD)
        return MAXIMUM(one, other) == MINIMUM(one, other) + FIRST_WORD;
    if (other >= 0)
        return one % 2 == other % 2;
    size_t sign = *text.text == '+';
    value += *value == '+';
    return is_digit(*value) && slice_is((Slice){text.text + sign, text.size - sign}, value);
}

static bool is_stated_negative(const Row *row, Slice text)
{
    const Strings *negatives = &row->decoding->config->data.negative_label;
    for (size_t i = 0; i < negatives->count; i++)
        if (means_the_same(text, negatives->items[i]))
            return true;
    return false;
}

static bool compare(const Field *field, float number)
{
    float threshold = (float)field->threshold;
    if (number == threshold)
        return field->comparison & OUTCOME_EQUAL;
    return field->comparison & (number < threshold ? OUTCOME_BELOW : OUTCOME_ABOVE);
}

/* A word for "missing", such as none, is a label if the config names it. */
static bool put_named_label(Row *row, const Field *field, Slice written)
{
    float *label = &row->labels[field->label], number;
    Slice text = row_canonical(row, field, written);
    written = slice_trim(written);
    if (!text.size) {
        if (written.size && slice_is(written, field->positive))
            *label = 1;
        else if (written.size && is_stated_negative(row, written))
            *label = 0;
        return true;
    }
    if (field->comparison && (number_parse_local(text, row->decimal, &number) ||
                              number_parse_formatted(text, row->decimal, &number))) {
        *label = compare(field, number);
        return true;
    }
    *label = means_the_same(text, field->positive);
    if (*label == 1 || row->labels_optional)
        return true;
    const Strings *negatives = &row->decoding->config->data.negative_label;
    if (negatives->count && !is_stated_negative(row, text))
        return row_fail(
            row, field,
            "\"%.*s\" is neither the positive label \"%.40s\" nor data.negative_label, \"%.40s\"",
            (int)MINIMUM(text.size, 40), text.text, field->positive, negatives->items[0]);
    if (!negatives->count) {
        block_note(row->block, field, VALUE_NEGATIVE);
        bytes_append(&row->block->reasons, text.text,
                     MINIMUM(text.size, LONGEST_NEGATIVE_LABEL + 1));
        row->block->reasons.size++; /* keeps the NUL */
    }
    return true;
}

bool row_put_label(Row *row, const Field *field, Slice text)
{
    float *label = &row->labels[field->label];
    if (!LIKELY(isnan(*label)) && !row->labels_optional)
        return row_fail(row, field, "it has more than one value, and a record is one example");
    if (field->positive)
        return put_named_label(row, field, text);
    if (text.size == 1 && (*text.text | 1) == '1') {
        *label = (float)(*text.text & 1);
        return true;
    }
    text = row_canonical(row, field, text);
    if (!text.size || slice_is(text, "?"))
        return true;
    if (!number_parse_local(text, row->decimal, label) && !row_read_boolean(text, label))
        *label = NAN;
    if (*label == -1)
        *label = 0;
    if (*label >= 0 && *label <= 1)
        return true;
    return row_refuse(row, field, text,
                      "is not a label; use 0/1, -1/1, true/false or yes/no, or name the positive "
                      "value: label VALUE");
}
