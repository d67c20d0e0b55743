/* libsvm:  LABEL[:WEIGHT] [qid:GROUP] [cost:WEIGHT] INDEX:VALUE ... [# comment]
 * libffm:  LABEL[:WEIGHT] FIELD:INDEX:VALUE ...
 *
 * An index is a category whose vector is scaled by the value. In libsvm, an index that is itself
 * the name of a field goes to that field, and all others to the one field that has no such name.
 * Where there are several such categories, each row must have an index for each, in order. */
#include "readers/formats/formats.h"

#include "pipeline/base/memory.h"
#include "readers/formats/lines.h"

#include <stdlib.h>

typedef struct SparseDecoder {
    LineDecoder lines;
    bool has_numbered_fields; /* some field's name is a number */
    const Field *group;

    const Field **features; /* those that are not numbered, in order */
    size_t feature_count;
} SparseDecoder;

static bool is_index(Slice text)
{
    for (size_t i = 0; i < text.size; i++)
        if (!is_digit(text.text[i]))
            return false;
    return text.size > 0;
}

static size_t colons_in(Slice token)
{
    size_t count = 0;
    for (size_t i = 0; i < token.size; i++)
        count += token.text[i] == ':';
    return count;
}

/* Takes the label off the line, if it has one. A line to be scored may have anything in its place,
 * such as an id. */
static void take_label(const LineDecoder *decoder, Slice *line, Row *row, size_t feature_colons)
{
    Slice rest = *line, label = slice_next_token(&rest), weight;
    size_t colons = colons_in(label);
    bool may_be_weighted = decoder->base.layout.has_weights ||
                           (!row->labels_optional && (row->schema->roles & ROLE_WEIGHT));
    if (colons >= feature_colons && !(colons == 1 && may_be_weighted))
        return;
    *line = rest;
    if (row->labels_optional)
        return;
    if (slice_cut(&label, ':', &weight))
        lines_put_weight(row, weight);
    lines_put_label(decoder, row, label);
}

static void put_feature(Row *row, const Field *field, Slice index, Slice written)
{
    float value;
    if (written.size && *written.text > '9' && number_is_undefined(written)) {
        block_note(row->block, field, VALUE_UNREADABLE);
        return;
    }
    if (!row_read_value(row, field, written, &value))
        return;
    if (field->conditions && field->roles != ROLE_CATEGORY)
        row_test(row, field, written);
    if (field->roles & ROLE_NUMBER)
        row_put_number(row, field, value);
    if (field->roles & ROLE_CATEGORY)
        row_put_valued_category(row, field, index, value);
}

static bool parse_libsvm(const LineDecoder *lines, Slice line, Row *row)
{
    const SparseDecoder *decoder = (const SparseDecoder *)lines;
    if (*line.text == '#')
        return false;
    take_label(lines, &line, row, 1);
    size_t count = 0, fields = decoder->feature_count;
    for (Slice index, value; (index = slice_next_token(&line)).size && *index.text != '#';) {
        if (!slice_cut(&index, ':', &value) || !index.size) {
            row_refuse(row, NULL, index, "is not INDEX:VALUE");
            break;
        }
        if (!is_digit(*index.text) && slice_is(index, "qid")) {
            if (decoder->group)
                row_key(row, decoder->group, value, &row->context->group);
            if (decoder->group && decoder->group->conditions)
                row_test(row, decoder->group, value);
            continue;
        }
        if (!is_digit(*index.text) && slice_is(index, "cost")) {
            lines_put_weight(row, value);
            continue;
        }
        const Field *field = decoder->has_numbered_fields ? names_find(&lines->names, index) : NULL;
        if (!field && fields)
            field = decoder->features[MINIMUM(count, fields - 1)], count++;
        if (field)
            put_feature(row, field, index, value);
        else
            names_skip_unlisted(&lines->names, row, index);
    }
    if (fields > 1 && count != fields)
        row_fail(row, NULL, "it has %zu indices, and [fields] has %zu fields for them", count,
                 fields);
    return true;
}

static const Field *libffm_field(const SparseDecoder *decoder, Slice name)
{
    float number;
    if (decoder->has_numbered_fields || !is_index(name) || !number_parse(name, &number))
        return names_find(&decoder->lines.names, name);
    return number < (float)decoder->feature_count ? decoder->features[(size_t)number] : NULL;
}

static bool parse_libffm(const LineDecoder *lines, Slice line, Row *row)
{
    if (*line.text == '#')
        return false;
    take_label(lines, &line, row, 2);
    for (Slice token; (token = slice_next_token(&line)).size && *token.text != '#';) {
        Slice name = token, index, value;
        if (!slice_cut(&name, ':', &index) || !slice_cut(&index, ':', &value)) {
            row_refuse(row, NULL, token, "is not FIELD:INDEX:VALUE");
            break;
        }
        const Field *field = libffm_field((const SparseDecoder *)lines, name);
        if (field)
            put_feature(row, field, index, value);
        else
            names_skip_unlisted(&lines->names, row, name);
    }
    return true;
}

/* Whether the line has features, and each has this many colons between numbers. */
static bool is_sparse(Slice line, size_t colons, bool labelled)
{
    Slice token = slice_next_token(&line);
    if (labelled && (colons_in(token) >= colons ||
                     scan_for(token.text, slice_end(token), ',', ';') < slice_end(token)))
        return false;
    size_t features = 0;
    for (token = labelled ? slice_next_token(&line) : token; token.size && *token.text != '#';
         token = slice_next_token(&line), features++) {
        Slice rest, value;
        float unused;
        if (colons_in(token) != colons || !slice_cut(&token, ':', &rest) ||
            !(is_index(token) || slice_is(token, "qid") || slice_is(token, "cost")))
            return false;
        value = slice_cut(&rest, ':', &value) ? value : rest;
        if (!number_parse(value, &unused) && !number_is_undefined(value))
            return false;
    }
    return features > 0;
}

static bool is_labelled_libsvm(Slice line)
{
    return is_sparse(line, 1, true);
}

static bool is_bare_libsvm(Slice line)
{
    return is_sparse(line, 1, false);
}

/* Whether the values after the first token are all 1. */
static bool has_only_ones(Slice line)
{
    slice_next_token(&line);
    for (Slice token, value; (token = slice_next_token(&line)).size;)
        if (!slice_cut(&token, ':', &value) || !slice_is(value, "1"))
            return false;
    return true;
}

static bool is_libffm(Slice line)
{
    return is_sparse(line, 2, true) || is_sparse(line, 2, false);
}

/* Whether every line starts with what could be LABEL:WEIGHT. Counts the different labels. Slots and
 * bare features look the same, but their first name does not vary so, and their values are ids. */
static bool starts_with_weights(const Sample *sample, size_t *label_count, bool *has_fractions)
{
    unsigned labels = 0;
    for (Slice rest = lines_of(sample), line; (line = lines_next(&rest)).size;) {
        Slice label = slice_next_token(&line), weight;
        float number, unused;
        if (!slice_cut(&label, ':', &weight) || !number_parse(label, &number) || number < -1 ||
            number > 2 || !number_parse(weight, &unused))
            return false;
        labels |= 1U << (int)(number + 1);
        Slice feature = slice_next_token(&line), value;
        *has_fractions |= memchr(weight.text, '.', weight.size) ||
                          (slice_cut(&feature, ':', &value) && memchr(value.text, '.', value.size));
    }
    *label_count = scan_count(labels);
    return labels;
}

static bool has_weights(const Decoding *decoding, const Sample *sample)
{
    size_t labels = 0;
    bool has_fractions = false;
    const Field *label = field_with_role(decoding->schema, ROLE_LABEL);
    if (!starts_with_weights(sample, &labels, &has_fractions))
        return false;
    if (decoding->labels_optional)
        return decoding->trained && decoding->trained->has_weights;
    if (decoding->schema->count)
        return label && !is_digit(*label->name);
    return labels == 2 && (has_fractions || lines_mostly(sample, has_only_ones));
}

static Fit fit_libsvm(const Decoding *decoding, const Sample *sample)
{
    if (lines_mostly(sample, is_labelled_libsvm))
        return FIT_CERTAIN;
    if (has_weights(decoding, sample) && lines_mostly(sample, is_bare_libsvm))
        return FIT_CERTAIN;
    bool may_look_bare = decoding->labels_optional || (decoding->schema->roles & ROLE_WEIGHT);
    return may_look_bare && lines_mostly(sample, is_bare_libsvm) ? FIT_LIKELY : FIT_NO;
}

static Fit fit_libffm(const Decoding *decoding, const Sample *sample)
{
    (void)decoding;
    return lines_mostly(sample, is_libffm) ? FIT_CERTAIN : FIT_NO;
}

static SparseDecoder *open_sparse(const Format *format, const Decoding *decoding, LineParser *parse)
{
    const Schema *schema = decoding->schema;
    SparseDecoder *decoder = lines_open(sizeof *decoder, format, decoding, parse);
    decoder->group = field_with_role(schema, ROLE_GROUP);
    decoder->features = memory_allocate(schema->count, sizeof(const Field *));
    for (const Field *field = schema->fields; field < schema->fields + schema->named_count;
         field++) {
        if (is_index((Slice){field->name, strlen(field->name)}))
            decoder->has_numbered_fields = true;
        else if (field >= schema->fields + schema->count)
            continue;
        else if (!field->roles || (field->roles & (ROLE_NUMBER | ROLE_CATEGORY)))
            decoder->features[decoder->feature_count++] = field;
    }
    return decoder;
}

static void close_sparse(Decoder *decoder)
{
    free((void *)((SparseDecoder *)decoder)->features);
    lines_close(decoder);
}

static Decoder *open_libsvm(const Decoding *decoding, const Sample *sample, Error *error)
{
    SparseDecoder *decoder = open_sparse(&format_libsvm, decoding, parse_libsvm);
    bool has_numbers = false;
    decoder->lines.base.layout.has_weights = has_weights(decoding, sample);
    for (size_t i = 0; i < decoder->feature_count; i++)
        has_numbers |= decoder->features[i]->roles & ROLE_NUMBER;
    if (!has_numbers)
        return &decoder->lines.base;
    close_sparse(&decoder->lines.base);
    error_usage(error, "%s is libsvm, whose indices have no names to match [fields] by",
                sample->name);
    error_hint(error, "List a label and one field for all indices: features = categories");
    return NULL;
}

static Decoder *open_libffm(const Decoding *decoding, const Sample *sample, Error *error)
{
    (void)sample, (void)error;
    return &open_sparse(&format_libffm, decoding, parse_libffm)->lines.base;
}

static bool suits_libsvm(const Decoder *decoder, const Sample *sample)
{
    return lines_suit(decoder, sample) &&
           decoder->layout.has_weights == has_weights(decoder->decoding, sample);
}

const Format format_libsvm = {"libsvm",     fit_libsvm,   open_libsvm, lines_boundary,
                              lines_decode, close_sparse, suits_libsvm};
const Format format_libffm = {"libffm",     fit_libffm,   open_libffm, lines_boundary,
                              lines_decode, close_sparse, lines_suit};
