/* Vowpal Wabbit text:  [LABEL [WEIGHT [BASE]]] ['TAG]|NAMESPACE[:SCALE] FEATURE[:VALUE] ... |...
 *
 * A namespace is the field of that name, and the one without a name is the field `default`. In a
 * namespace that is not a field, NAME:NUMBER and NAME=CATEGORY go to the field NAME. As in Vowpal
 * Wabbit, FEATURE:STRING is a category, :VALUE is named by its place, and a line without a label is
 * not learned. */
#include "readers/formats/formats.h"

#include "pipeline/base/log.h"
#include "readers/formats/lines.h"

#include <stdio.h>

static const char DEFAULT_NAMESPACE[8 + BYTES_PADDING] = "default";

typedef struct VwDecoder {
    LineDecoder lines;
    const Field *id;
} VwDecoder;

/* A tag starts with a quote, or else is the last of several tokens and has no space before the
 * |. */
static Slice take_tag(Slice *head)
{
    Slice trimmed = slice_trim(*head);
    const char *space = memrchr(trimmed.text, ' ', trimmed.size);
    Slice last = space ? slice_between(space + 1, slice_end(trimmed)) : trimmed;
    float unused;
    bool quoted = last.size && *last.text == '\'';
    bool touches = last.size && slice_end(last) == slice_end(*head);
    if (!quoted && (!touches || (!space && number_parse(last, &unused))))
        return (Slice){head->text, 0};
    *head = slice_between(head->text, last.text);
    return (Slice){last.text + quoted, last.size - quoted};
}

static void parse_head(const VwDecoder *decoder, Slice head, Row *row)
{
    Slice tag = take_tag(&head), label = slice_next_token(&head), weight = slice_next_token(&head);
    Slice base = slice_next_token(&head), extra = slice_next_token(&head);
    float start = 0;
    lines_put_label(&decoder->lines, row, label);
    if (weight.size)
        lines_put_weight(row, weight);
    if (base.size && !number_parse(base, &start))
        row_refuse(row, NULL, base, "is not an initial prediction");
    else if (start != 0 && !row->decoding->is_quiet)
        log_once("warning: the initial predictions, which follow the weights, are not used");
    if (extra.size)
        row_refuse(row, NULL, extra, "does not belong before the first |");
    if (tag.size && decoder->id)
        row_key(row, decoder->id, tag, &row->context->id);
    if (tag.size && decoder->id && decoder->id->conditions)
        row_test(row, decoder->id, tag);
}

static bool read_value(Slice text, float *value)
{
    return (text.size && number_parse_short(text, value)) || number_parse(text, value);
}

/* For text that number_parse refuses: whether that is for its size alone, as with 1e99. */
static bool is_too_large(Slice text)
{
    float unused;
    Slice digits = text, exponent;
    if (slice_cut(&digits, 'e', &exponent) || slice_cut(&digits, 'E', &exponent))
        return number_parse(digits, &unused) && exponent.size <= 4 &&
               number_parse(exponent, &unused);
    return false;
}

/* `written` is a feature's value that is no number. It follows the name and a colon. */
static void put_string(Row *row, const Field *field, Slice name, Slice written, float scale)
{
    if (number_is_undefined(written))
        block_note(row->block, field, VALUE_UNREADABLE);
    else if (!written.size || is_too_large(written) || (field->roles & ROLE_NUMBER))
        row_refuse(row, field, written, "is not a number");
    else if (field->roles & ROLE_CATEGORY)
        row_put_valued_category(row, field,
                                slice_end(name) + 1 == written.text
                                    ? slice_between(name.text, slice_end(written))
                                    : written,
                                scale);
}

static void put_feature(Row *row, const Field *field, Slice name, Slice written, float scale)
{
    float value = 1;
    if (!written.text && !(field->roles & ROLE_CATEGORY)) {
        row_put(row, field, name);
        return;
    }
    if (written.text && !read_value(written, &value)) {
        put_string(row, field, name, written, scale);
        return;
    }
    if (field->conditions && written.text && field->roles != ROLE_CATEGORY)
        row_test(row, field, written);
    value *= scale;
    if (!isfinite(value))
        row_refuse(row, field, name, "is too large once scaled");
    else if (field->roles & ROLE_CATEGORY)
        row_put_valued_category(row, field, name, value);
    if (field->roles & ROLE_NUMBER)
        row_put_number(row, field, value);
}

/* False if the feature names no field. */
static bool put_named_feature(const Names *names, Row *row, Slice name, Slice value, float scale)
{
    Slice category;
    bool has_category = slice_cut(&name, '=', &category) || slice_cut(&name, '^', &category);
    const Field *field = names_find(names, name);
    if (field && (field->roles & ROLE_LABEL))
        return false;
    float unused;
    if (field && !has_category && value.size && field->roles == ROLE_CATEGORY &&
        !read_value(value, &unused))
        put_feature(row, field, value, (Slice){0}, scale);
    else if (field && (has_category || value.text))
        put_feature(row, field, has_category ? category : name, value, scale);
    return field && (has_category || value.text);
}

static void put_unnamed(Row *row, const Field *field, size_t place, Slice value, float scale)
{
    char name[24 + BYTES_PADDING] = "";
    size_t size = (size_t)snprintf(name, sizeof name, "%zu", place);
    put_feature(row, field, (Slice){name, size}, value, scale);
}

static void parse_namespace(const Names *names, Slice text, Row *row)
{
    Slice name = {DEFAULT_NAMESPACE, strlen(DEFAULT_NAMESPACE)}, value;
    float scale = 1;
    if (text.size && !is_blank(*text.text)) {
        name = slice_next_token(&text);
        if (slice_cut(&name, ':', &value) && !row_read_value(row, NULL, value, &scale))
            return;
    }
    const Field *field = names_find(names, name);
    size_t unnamed = 0;
    for (Slice feature; (feature = slice_next_token(&text)).size;) {
        slice_cut(&feature, ':', &value);
        if (field && !feature.size && (field->roles & ROLE_CATEGORY))
            put_unnamed(row, field, unnamed++, value, scale);
        else if (field)
            put_feature(row, field, feature, value, scale);
        else if (!put_named_feature(names, row, feature, value, scale))
            names_skip_unlisted(names, row, name);
    }
}

static bool parse_vw(const LineDecoder *lines, Slice line, Row *row)
{
    Slice rest;
    if (!slice_cut(&line, '|', &rest)) {
        row_refuse(row, NULL, line, "has no | before its features");
        return true;
    }
    parse_head((const VwDecoder *)lines, line, row);
    for (Slice text = rest; text.text; text = rest) {
        slice_cut(&text, '|', &rest);
        parse_namespace(&lines->names, text, row);
    }
    return true;
}

static bool is_vw(Slice line)
{
    Slice features;
    float unused;
    if (!slice_cut(&line, '|', &features) || !memchr(features.text, ' ', features.size) ||
        memchr(line.text, '\t', line.size) || memchr(line.text, ',', line.size) ||
        memchr(line.text, ';', line.size))
        return false;
    take_tag(&line);
    for (Slice token; (token = slice_next_token(&line)).size;)
        if (!number_parse(token, &unused))
            return false;
    return true;
}

static Fit fit_vw(const Decoding *decoding, const Sample *sample)
{
    (void)decoding;
    return lines_mostly(sample, is_vw) ? FIT_LIKELY : FIT_NO;
}

static Decoder *open_vw(const Decoding *decoding, const Sample *sample, Error *error)
{
    (void)sample, (void)error;
    VwDecoder *decoder = lines_open(sizeof *decoder, &format_vw, decoding, parse_vw);
    decoder->id = field_with_role(decoding->schema, ROLE_ID);
    decoder->lines.skips_unlabelled = decoding->config->data.unlabelled == UNLABELLED_AUTO;
    return &decoder->lines.base;
}

const Format format_vw = {"vw",         fit_vw,      open_vw,   lines_boundary,
                          lines_decode, lines_close, lines_suit};
