#include "readers/text/tag_sentence.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/conll.h"
#include "readers/formats/formats.h"
#include "readers/formats/labels.h"
#include "readers/formats/names.h"
#include "readers/text/formats.h"
#include "readers/tokenizers/unicode.h"

#include <stdlib.h>

/* This key of each list that usually holds spans. */
#define IN_SPANS(key)                                                                           \
    "entities." key ",spans." key ",ents." key ",label." key ",labels." key ",annotations." key \
    ",annotations.result.value." key

static const TextFields FIELDS = {
    .usual = {{"id", "id"},
              {"text", "text,sentence,content,data.text"},
              {"words", "tokens,words"},
              {"tags", "ner_tags,ner,ner_labels,tags,labels,label,entities,spans,ents,annotations,"
                       "upos,pos_tags"},
              {"label", IN_SPANS("label") "," IN_SPANS("labels") "," IN_SPANS("type")},
              {"offset", IN_SPANS("start") "," IN_SPANS("start_offset")},
              {"end", IN_SPANS("end") "," IN_SPANS("end_offset")}},
    .roles = ROLE_LABEL | ROLE_OFFSET | ROLE_END,
    .fewest_texts = 1,
    .needed = "words and tags, or a text and its spans",
    .takes_words = true};

bool tag_build_schema(Schema *schema, const Config *config, Error *error)
{
    return text_schema_build(schema, config, &FIELDS, error);
}

static Fit fit_conll(const Decoding *decoding, const Sample *sample)
{
    return format_conll.fit(decoding, sample);
}

static const FormatOption OPTIONS[] = {TEXT_FORMAT_OPTIONS, {"conll", &format_conll, fit_conll}};
const FormatList TAG_FORMATS = {.options = OPTIONS,
                                .count = COUNT_OF(OPTIONS),
                                .evident = text_evident_format,
                                .scores_first_text = true};

void tag_ranges_add(TaggedRanges *ranges, size_t start, size_t end)
{
    ARRAY_RESERVE(ranges->items, ranges->capacity, ranges->count + 1);
    ranges->items[ranges->count++] = (TaggedRange){(uint32_t)start, (uint32_t)end, {"", 0}};
}

bool tag_is_ignored(Slice tag)
{
    return slice_is(tag, "-100") || slice_is(tag, "-1");
}

void tag_sentence_free(TagSentence *sentence)
{
    free(sentence->words.items);
    free(sentence->spans.items);
    bytes_free(&sentence->joined);
    bytes_free(&sentence->character_starts);
}

/* The cells of one field, in order. */
typedef struct Values {
    const Field *field;
    const Cell *next;
    size_t count; /* of those that are left */
} Values;

static Slice take_value(Values *values)
{
    while (values->next->field != values->field)
        values->next++;
    values->count--;
    const Cell *cell = values->next++;
    return (Slice){cell->text, cell->size};
}

/* Keeps the values of the field that is listed first. */
static void consider(Values *values, const Cell *cell)
{
    if (!values->field || cell->field < values->field)
        *values = (Values){cell->field, cell, 0};
    values->count += cell->field == values->field;
}

typedef struct Record {
    Values text, words;
    Values labels;              /* tags, or spans as triples */
    Values starts, ends, types; /* spans as objects */
} Record;

/* Under the usual names, a span's label must be a key of the same object as its start. */
static bool is_beside(const Field *field, const Field *start, const Schema *schema)
{
    if (!schema->has_default_names)
        return true;
    size_t parent = (size_t)(strrchr(start->name, '.') + 1 - start->name);
    return !strncmp(field->name, start->name, parent);
}

static Record sort_cells(const Encoding *encoding)
{
    Record record = {0};
    const Schema *schema = encoding->decoding->schema;
    const Cell *end = encoding->cells + encoding->count;
    for (const Cell *cell = encoding->cells; cell < end; cell++) {
        const Field *field = cell->field;
        if (field->roles & ROLE_TEXT)
            consider(field->is_per_word ? &record.words : &record.text, cell);
        else if (field->roles & ROLE_OFFSET)
            consider(&record.starts, cell);
        else if ((field->roles & ROLE_LABEL) && (field->is_per_word || !schema->has_default_names))
            consider(&record.labels, cell);
    }
    for (const Cell *cell = encoding->cells; record.starts.count && cell < end; cell++) {
        unsigned roles = cell->field->roles;
        if ((roles & (ROLE_END | ROLE_LABEL)) &&
            is_beside(cell->field, record.starts.field, schema))
            consider(roles & ROLE_END ? &record.ends : &record.types, cell);
    }
    if (record.text.count > 1 && !record.words.count) {
        record.words = record.text;
        record.text = (Values){0};
    }
    return record;
}

/* Finds each word in the text, with only white space between them. */
static bool locate_words(TagSentence *sentence, Values words)
{
    Slice text = sentence->text;
    for (size_t at = 0; words.count;) {
        Slice word = take_value(&words);
        for (size_t next = at; next < text.size && unicode_is_space(unicode_take(text, &next));)
            at = next;
        word = slice_trim(word);
        if (word.size > text.size - at || memcmp(text.text + at, word.text, word.size) != 0)
            return false;
        tag_ranges_add(&sentence->words, at, at + word.size);
        at += word.size;
    }
    return true;
}

static void join_words(TagSentence *sentence, Values words)
{
    Bytes *joined = &sentence->joined;
    joined->size = sentence->words.count = 0;
    bytes_append(joined, "", 0);
    while (words.count) {
        Slice word = take_value(&words);
        bytes_append(joined, " ", sentence->words.count > 0);
        tag_ranges_add(&sentence->words, joined->size, joined->size + word.size);
        bytes_append(joined, word.text, word.size);
    }
    sentence->text = (Slice){joined->data, joined->size};
}

static void split_text(TagSentence *sentence)
{
    Slice text = sentence->text;
    for (Slice rest = text, word; (word = unicode_next_word(&rest)).size;)
        tag_ranges_add(&sentence->words, (size_t)(word.text - text.text),
                       (size_t)(slice_end(word) - text.text));
}

static bool read_tags(TagSentence *sentence, const Encoding *encoding, Values tags, Error *error)
{
    TaggedRanges *words = &sentence->words;
    if (words->count && !tags.count) {
        encoding->blame->field = field_with_role(encoding->decoding->schema, ROLE_LABEL);
        encoding->blame->is_unlabelled = true;
        return error_set(error, LABEL_MISSING);
    }
    encoding->blame->field = tags.field;
    if (tags.count != words->count)
        return error_set(error, "field %.80s: it has %zu tag%s for %zu word%s", tags.field->name,
                         tags.count, tags.count == 1 ? "" : "s", words->count,
                         words->count == 1 ? "" : "s");
    for (size_t i = 0; i < words->count; i++) {
        words->items[i].label = label_tidy(take_value(&tags));
        if (!words->items[i].label.size)
            return error_set(error, "field %.80s: the tag of word %zu is empty", tags.field->name,
                             i + 1);
    }
    return true;
}

/* Lists the byte at which each character starts, and then the text's size. */
static void index_characters(TagSentence *sentence)
{
    Slice text = sentence->text;
    Bytes *index = &sentence->character_starts;
    index->size = 0;
    uint32_t *starts = (uint32_t *)bytes_reserve(index, (text.size + 1) * sizeof *starts);
    size_t count = 0;
    for (size_t at = 0; at <= text.size; at++)
        if (at == text.size || unicode_starts_character(text.text[at]))
            starts[count++] = (uint32_t)at;
    index->size = count * sizeof *starts;
}

static int64_t offset_of(Slice text)
{
    return label_number(label_tidy(text));
}

static bool add_span(TagSentence *sentence, Slice start, Slice end, Slice type, Error *error)
{
    const uint32_t *bytes = (const uint32_t *)sentence->character_starts.data;
    int64_t characters = (int64_t)(sentence->character_starts.size / sizeof *bytes) - 1;
    int64_t first = offset_of(start), after = offset_of(end);
    size_t number = sentence->spans.count + 1;
    type = label_tidy(type);
    if (first < 0 || after < first || after > characters)
        return error_set(error, "span %zu runs from %.*s to %.*s, and the text has %zu characters",
                         number, (int)MINIMUM(start.size, 20), start.text,
                         (int)MINIMUM(end.size, 20), end.text, (size_t)characters);
    if (!type.size)
        return error_set(error, "span %zu has an empty label", number);
    tag_ranges_add(&sentence->spans, bytes[first], bytes[after]);
    sentence->spans.items[number - 1].label = type;
    return true;
}

static bool read_objects(TagSentence *sentence, Record record, Error *error)
{
    size_t count = record.starts.count;
    if (record.ends.count != count || record.types.count != count)
        return error_set(error,
                         "its spans have %zu starts, %zu ends and %zu labels, and each span needs "
                         "one of each",
                         count, record.ends.count, record.types.count);
    sentence->label_field = record.types.field;
    index_characters(sentence);
    for (size_t i = 0; i < count; i++)
        if (!add_span(sentence, take_value(&record.starts), take_value(&record.ends),
                      take_value(&record.types), error))
            return false;
    return true;
}

/* A triple is START, END, LABEL or LABEL, START, END. Returns where its label is, or -1 if the
 * values are no triples. */
static int find_label_in_triple(Values values)
{
    if (!values.count || values.count % 3)
        return -1;
    bool is_number[3];
    for (size_t i = 0; i < 3; i++)
        is_number[i] = offset_of(take_value(&values)) >= 0;
    if (!is_number[1] || is_number[0] == is_number[2])
        return -1;
    return is_number[0] ? 2 : 0;
}

static bool read_triples(TagSentence *sentence, Values values, int label, Error *error)
{
    index_characters(sentence);
    while (values.count) {
        Slice triple[3];
        for (size_t i = 0; i < 3; i++)
            triple[i] = take_value(&values);
        if (!add_span(sentence, triple[(label + 1) % 3], triple[(label + 2) % 3], triple[label],
                      error))
            return false;
    }
    return true;
}

static bool read_words(TagSentence *sentence, const Encoding *encoding, Record record, Error *error)
{
    sentence->has_words = true;
    if (!record.words.count)
        split_text(sentence);
    else if (!sentence->text.size || !locate_words(sentence, record.words))
        join_words(sentence, record.words);
    if (sentence->text.size >= LONGEST_TEXT)
        return error_set(error, "it has a text of more than %d bytes", LONGEST_TEXT - 1);
    return encoding->decoding->labels_optional ||
           read_tags(sentence, encoding, record.labels, error);
}

/* Says which list is used, if the record has several under usual names. */
static void log_choice(const Encoding *encoding, const Field *chosen)
{
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++) {
        const Field *field = cell->field;
        if (field != chosen && field->is_per_word && (field->roles & ROLE_LABEL)) {
            log_once("the tags are %s, and not %s; [fields] can say otherwise", chosen->name,
                     field->name);
            return;
        }
    }
}

bool tag_sentence_read(TagSentence *sentence, const Encoding *encoding, Error *error)
{
    static const char NOTHING[BYTES_PADDING];
    const Decoding *decoding = encoding->decoding;
    Record record = sort_cells(encoding);
    bool has_text = record.text.count > 0;
    sentence->text = has_text ? take_value(&record.text) : (Slice){NOTHING, 0};
    sentence->words.count = sentence->spans.count = 0;
    sentence->has_words = false;
    sentence->label_field = record.labels.field;
    if (decoding->labels_optional)
        return (has_text && !record.words.count) || read_words(sentence, encoding, record, error);

    if (!has_text && !record.words.count && (record.labels.count || record.starts.count))
        return error_set(error, "it has labels, and neither words nor a text");
    bool has_tags = record.words.count && record.words.count == record.labels.count;
    int label = find_label_in_triple(record.labels);
    if (!has_text && !has_tags && (record.starts.count || label >= 0))
        return error_set(error, "it has spans, and no text whose characters they count");
    if (has_text && !has_tags && record.starts.count)
        return read_objects(sentence, record, error);
    if (has_text && label >= 0)
        return read_triples(sentence, record.labels, label, error);
    if (has_text && !record.labels.count)
        return true;
    if (record.labels.count && !decoding->is_quiet)
        log_choice(encoding, record.labels.field);
    return read_words(sentence, encoding, record, error);
}
