#include "readers/text/classify_targets.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "readers/formats/lists.h"
#include "readers/formats/names.h"
#include "readers/formats/row.h"

/* A head starts with outputs near 0, and moves them by little in a step. */
static const float LARGE_TARGET = 100;

static Slice text_of(const Cell *cell)
{
    return cell ? label_tidy((Slice){cell->text, cell->size}) : (Slice){"", 0};
}

static const Field *label_field(const Encoding *encoding, const Cell *cell)
{
    return cell ? cell->field : field_with_role(encoding->decoding->schema, ROLE_LABEL);
}

static bool refuse_missing(const Encoding *encoding, const Field *field, Error *error)
{
    *encoding->blame = (Blame){field, true};
    return error_set(error, LABEL_MISSING);
}

static bool refuse_unknown(const TextCodec *codec, const Encoding *encoding, const Field *field,
                           Slice text, Error *error)
{
    encoding->blame->field = field;
    return encoding_refuse_label(codec, field, text, error);
}

static bool read_class(const TextCodec *codec, const Encoding *encoding, Error *error)
{
    const Cell *cell = cells_find(encoding, ROLE_LABEL);
    Slice text = text_of(cell);
    int64_t label = label_find(&codec->labels, text);
    encoding_example(encoding)->label = (int32_t)label;
    if (label >= 0 || encoding->decoding->labels_optional)
        return true;
    if (label_is_missing(encoding->decoding->config, text))
        return refuse_missing(encoding, label_field(encoding, cell), error);
    return refuse_unknown(codec, encoding, label_field(encoding, cell), text, error);
}

static void add_target(const Encoding *encoding, size_t output, float value)
{
    if (value == 0)
        return;
    Target target = {(uint32_t)output, value};
    memcpy(examples_extend_note(&encoding->block->examples, sizeof target), &target, sizeof target);
    encoding_example(encoding)->label++;
}

void classify_expand_targets(const TextCodec *codec, Slice note, int32_t count, float *values)
{
    for (size_t i = 0; i < codec->labels.count; i++)
        values[i] = count < 0 ? NAN : 0;
    for (int32_t i = 0; i < count; i++) {
        Target target;
        memcpy(&target, slice_end(note) - (size_t)(count - i) * sizeof target, sizeof target);
        values[target.output] = target.value;
    }
}

bool classify_read_share(Slice text, float *value)
{
    Bytes padded = {0};
    bytes_append(&padded, text.text, text.size);
    text.text = padded.data;
    bool is_read = text.size && (number_parse(text, value) || row_read_boolean(text, value));
    bytes_free(&padded);
    return is_read && *value >= 0 && *value <= 1;
}

/* A reranker is measured on grades of any scale, but is trained only on probabilities. */
static bool read_value(const TextCodec *codec, const Encoding *encoding, const Field *field,
                       Slice text, size_t output, Error *error)
{
    const Decoding *decoding = encoding->decoding;
    float value;
    if (codec->objective != OBJECTIVE_REGRESSION && classify_read_share(text, &value)) {
        add_target(encoding, output, value);
        return true;
    }
    Bytes padded = {0};
    bytes_append(&padded, text.text, text.size);
    Encoding alone = *encoding;
    alone.cells = &(Cell){field, padded.data, padded.size};
    alone.count = 1;
    bool is_number = encoding_read_target(&alone, error);
    bytes_free(&padded);
    if (!is_number)
        return false;
    value = encoding_example(encoding)->target;
    bool takes_any = codec->objective == OBJECTIVE_REGRESSION ||
                     (codec->objective == OBJECTIVE_RERANKER && decoding->is_scored);
    if (!takes_any && (value < 0 || value > 1)) {
        if (label_is_missing(decoding->config, text))
            return refuse_missing(encoding, field, error);
        encoding->blame->field = field;
        return error_set(error,
                         "field %.80s: %g is not from 0 to 1; model.objective = regression takes "
                         "any number",
                         field->name, value);
    }
    if (fabsf(value) > LARGE_TARGET && !decoding->is_scored)
        log_once("warning: field %s has targets beyond %g, which are learned slowly; scale them to "
                 "a few units",
                 field->name, LARGE_TARGET);
    add_target(encoding, output, value);
    return true;
}

size_t classify_label_columns(const Schema *schema)
{
    size_t count = 0;
    for (size_t i = 0; !schema->has_default_names && i < schema->count; i++)
        count += (schema->fields[i].roles & ROLE_LABEL) != 0;
    return count > 1 ? count : 0;
}

/* Each column is named after its output. */
static bool read_columns(const TextCodec *codec, const Encoding *encoding, Error *error)
{
    const Schema *schema = encoding->decoding->schema;
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        if (!(field->roles & ROLE_LABEL))
            continue;
        Slice name = {field->name, strlen(field->name)};
        int64_t output = label_find(&codec->labels, name);
        if (output < 0)
            return refuse_unknown(codec, encoding, field, name, error);
        const Cell *found = NULL;
        for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++)
            found = cell->field == field ? cell : found;
        if (!read_value(codec, encoding, field, text_of(found), (size_t)output, error))
            return false;
    }
    return true;
}

static void add_item(Strings *items, Slice item)
{
    item = label_tidy(item);
    if (item.size)
        strings_add_slice(items, item.text, item.size);
}

void classify_list_labels(const Encoding *encoding, const char *separator, Strings *items)
{
    const Cell *first = cells_find(encoding, ROLE_LABEL);
    size_t cells = 0;
    for (const Cell *cell = first; first && cell < encoding->cells + encoding->count; cell++)
        cells += cell->field == first->field;
    Slice text = text_of(first);
    bool is_bracketed = text.size && *text.text == '[' && slice_end(text)[-1] == ']';
    if (cells != 1 || !(is_bracketed || *separator)) {
        for (const Cell *cell = first; first && cell < encoding->cells + encoding->count; cell++)
            if (cell->field == first->field)
                add_item(items, (Slice){cell->text, cell->size});
        return;
    }
    Bytes scratch = {0};
    bool is_spaced = is_bracketed || *separator == ' ';
    ListReader list = list_open(text, is_spaced ? NULL : separator, false, &scratch);
    for (Slice item; list_next(&list, &item);)
        add_item(items, item);
    bytes_free(&scratch);
}

static bool is_label_name(const TextCodec *codec, Slice text)
{
    int64_t label = label_find(&codec->labels, text);
    return label >= 0 && slice_is(text, codec->labels.items[label]);
}

/* A label's name may contain a separator. A model that has saved none takes any usual one. */
static void list_known_labels(const TextCodec *codec, const Encoding *encoding, Strings *items)
{
    Slice text = text_of(cells_find(encoding, ROLE_LABEL));
    char separator[2] = {codec->label_separator};
    for (const char *usual = ",;|"; *usual && !*separator; usual++)
        if (memchr(text.text, *usual, text.size))
            *separator = *usual;
    classify_list_labels(encoding, is_label_name(codec, text) ? "" : separator, items);
}

static Slice item_at(const Strings *items, size_t index)
{
    return (Slice){items->items[index], strlen(items->items[index])};
}

/* A list of labels' numbers repeats none, so only with two labels could it be such a vector. */
static bool is_multi_hot(const TextCodec *codec, const Strings *items)
{
    if (items->count != codec->labels.count || (codec->lists_labels && items->count <= 2))
        return false;
    for (size_t i = 0; i < items->count; i++)
        if (!classify_read_share(item_at(items, i), &(float){0}))
            return false;
    return true;
}

static bool read_items(const TextCodec *codec, const Encoding *encoding, const Strings *items,
                       Error *error)
{
    const Config *config = encoding->decoding->config;
    const Field *field = label_field(encoding, cells_find(encoding, ROLE_LABEL));
    bool is_multi_label = codec->objective == OBJECTIVE_MULTI_LABEL;
    if (!items->count && is_multi_label && !config->data.unlabelled)
        return true;
    if (!items->count || (items->count == 1 && label_is_missing(config, item_at(items, 0))))
        return refuse_missing(encoding, field, error);
    if (!is_multi_label && items->count != codec->labels.count) {
        encoding->blame->field = field;
        return error_set(error, "field %.80s: it has %zu numbers, and the model %zu outputs",
                         field->name, items->count, codec->labels.count);
    }
    bool is_vector = !is_multi_label || is_multi_hot(codec, items);
    for (size_t i = 0; is_vector && i < items->count; i++)
        if (!read_value(codec, encoding, field, item_at(items, i), i, error))
            return false;
    for (size_t i = 0; !is_vector && i < items->count; i++) {
        int64_t label = label_find(&codec->labels, item_at(items, i));
        if (label < 0)
            return refuse_unknown(codec, encoding, field, item_at(items, i), error);
        add_target(encoding, (size_t)label, 1);
    }
    return true;
}

bool classify_read_labels(const TextCodec *codec, const Encoding *encoding, Error *error)
{
    if (codec->objective == OBJECTIVE_SINGLE_LABEL)
        return read_class(codec, encoding, error);
    if (encoding->decoding->labels_optional) {
        encoding_example(encoding)->label = -1;
        return true;
    }
    if (classify_label_columns(encoding->decoding->schema))
        return read_columns(codec, encoding, error);
    if (codec->objective != OBJECTIVE_MULTI_LABEL && codec->labels.count == 1) {
        const Cell *cell = cells_find(encoding, ROLE_LABEL);
        return read_value(codec, encoding, label_field(encoding, cell), text_of(cell), 0, error);
    }
    Strings items = {0};
    list_known_labels(codec, encoding, &items);
    bool is_read = read_items(codec, encoding, &items, error);
    strings_free(&items);
    return is_read;
}
