/* Paddle's MultiSlot: for each field in order, a count and then that many values. */
#include "readers/formats/formats.h"

#include "readers/formats/lines.h"

#include <stdlib.h>

static bool read_count(Slice text, size_t *count)
{
    *count = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (!is_digit(text.text[i]) || i == 9)
            return false;
        *count = *count * 10 + (size_t)(text.text[i] - '0');
    }
    return text.size > 0;
}

/* The number of slots, or 0 if the counts do not account for the whole line. */
static size_t count_slots(Slice line)
{
    size_t slots = 0, count;
    for (Slice token; (token = slice_next_token(&line)).size; slots++) {
        if (!read_count(token, &count))
            return 0;
        while (count--)
            if (!slice_next_token(&line).size)
                return 0;
    }
    return slots;
}

static bool parse_slot(Slice *line, const Field *field, Row *row)
{
    size_t count = 1;
    if (line->size > 2 && line->text[0] == '1' && line->text[1] == ' ') {
        *line = (Slice){line->text + 2, line->size - 2};
    } else {
        Slice written = slice_next_token(line);
        if (!written.size)
            return row_fail(row, field, "the line ends before this slot, number %td of %zu",
                            field - row->schema->fields + 1, row->schema->count);
        if (!read_count(written, &count))
            return row_refuse(row, field, written,
                              "is not a count; do the fields match the slots before it?");
    }
    size_t expected = field->roles & ROLE_NUMBER ? field->width : 1;
    if (count && count != expected && (field->roles & ~(unsigned)ROLE_CATEGORY))
        return row_fail(row, field, "expected %zu value%s, and the count is %zu", expected,
                        expected == 1 ? "" : "s", count);
    for (size_t i = 0; i < count; i++) {
        Slice value = slice_next_token(line);
        if (!value.size)
            return row_fail(row, field, "the count is %zu, and the line ends after %zu", count, i);
        if (!row_put(row, field, value))
            return false;
    }
    return true;
}

static bool parse_multislot(const LineDecoder *decoder, Slice line, Row *row)
{
    (void)decoder;
    const Schema *schema = row->schema;
    bool unlabelled = row->labels_optional && count_slots(line) + schema->labels == schema->count;
    row->in_order = true;
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++)
        if (!(unlabelled && (field->roles & ROLE_LABEL)) && !parse_slot(&line, field, row))
            return true;
    if (line.size && schema->count)
        row_refuse(row, NULL, line, "follows the last slot that [fields] lists");
    return true;
}

static bool is_multislot(Slice line)
{
    /* Tab-separated rows of small numbers often look like MultiSlot by chance. */
    return count_slots(line) > 1 && !memchr(line.text, '\t', line.size);
}

static size_t slots_of(const Sample *sample)
{
    size_t slots = 0;
    for (Slice rest = lines_of(sample), line; !slots && (line = lines_next(&rest)).size;)
        slots = count_slots(line);
    return slots;
}

static Fit fit_multislot(const Decoding *decoding, const Sample *sample)
{
    if (!lines_mostly(sample, is_multislot))
        return FIT_NO;
    const Schema *schema = decoding->schema;
    size_t slots = slots_of(sample);
    return !schema->count || slots == schema->count || slots + schema->labels == schema->count
               ? FIT_LIKELY
               : FIT_POSSIBLE;
}

static Decoder *open_multislot(const Decoding *decoding, const Sample *sample, Error *error)
{
    (void)error;
    LineDecoder *decoder =
        lines_open(sizeof *decoder, &format_multislot, decoding, parse_multislot);
    if (!decoding->schema->count)
        names_report_numbered(&decoder->names, "slot", slots_of(sample));
    return &decoder->base;
}

const Format format_multislot = {"multislot",  fit_multislot, open_multislot, lines_boundary,
                                 lines_decode, lines_close,   lines_suit};
