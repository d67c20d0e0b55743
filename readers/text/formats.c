#include "readers/text/formats.h"

#include "pipeline/base/memory.h"
#include "readers/formats/formats.h"
#include "readers/formats/lines.h"
#include "readers/text/codec.h"

/* A record's texts are taken in this order, so that GLUE's pairs come out the right way round. */
static const struct {
    const char *task, *role, *names;
} USUAL_FIELDS[] = {
    {"classify", "text",
     "text,text_a,text1,sentence1,premise,question1,#1 "
     "String,question,sentence,review,content,comment,"
     "text_b,text2,text_pair,sentence2,hypothesis,question2,#2 String"},
    {"classify", "label",
     "label,labels,gold_label,target,class,sentiment,is_duplicate,category,Quality"},
    {"mrc", "id", "id"},
    {"mrc", "text", "question,context"},
    {"mrc", "answer", "answers,answer,answers.text,answer.text,answer_text"},
    {"mrc", "offset", "answers.answer_start,answer.answer_start,answer_start"},
    {"translate", "text", "source,target"}};

static bool check_roles(const Schema *schema, const char *task, Error *error)
{
    bool classifies = string_equals(task, "classify");
    unsigned allowed = ROLE_TEXT | ROLE_ID | ROLE_WEIGHT | ROLE_TIME |
                       (classifies                   ? ROLE_LABEL
                        : string_equals(task, "mrc") ? ROLE_ANSWER | ROLE_OFFSET
                                                     : 0U);
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++)
        if ((field->roles & ~allowed) || field->positive)
            return error_usage(error, "field %s: the task %s has no use for %s", field->name, task,
                               field->declaration);
    return (classifies ? schema->labels == 1 && schema->texts - 1 < 2 : schema->texts == 2) ||
           error_usage(error, "for the task %s, [fields] needs %s", task,
                       classifies ? "a label, and one text or two" : "two texts");
}

bool text_schema_build(Schema *schema, const Config *config, Error *error)
{
    if (!schema_build(schema, config, error) ||
        (schema->count && !check_roles(schema, config->job.task, error)))
        return false;
    Config usual = {0};
    for (size_t i = 0; !schema->count && i < COUNT_OF(USUAL_FIELDS); i++) {
        Strings names = {0};
        strings_split(&names, USUAL_FIELDS[i].names, ',');
        for (size_t j = 0; string_equals(config->job.task, USUAL_FIELDS[i].task) && j < names.count;
             j++)
            config_add(&usual, "fields", names.items[j], USUAL_FIELDS[i].role, "", error);
        strings_free(&names);
    }
    if (!schema->count) {
        schema_build(schema, &usual, error);
        schema->is_usual = true;
        schema->labels = MINIMUM(schema->labels, 1);
    }
    config_free(&usual);
    schema->numbers = TEXT_NUMBERS;
    return true;
}

/* A blank line that is to be translated is a record, so that the output stays in step. */
static void decode_parallel(const Decoder *base, const char *bytes, size_t size, Block *block)
{
    const Field *field = field_with_role(base->decoding->schema, ROLE_TEXT);
    Row row;
    row_init(&row, base->decoding, block);
    for (Slice rest = {bytes, size}, line; rest.size;) {
        Place start = place_at(block, rest.text);
        line = slice_take(&rest, '\n');
        size_t mark = bom_size(line.text, line.size);
        line = (Slice){line.text + mark, line.size - mark};
        block->lines++;
        Slice trimmed = slice_trim(line);
        if (!trimmed.size && !base->decoding->labels_optional)
            continue;
        bool has_tab = memchr(line.text, '\t', line.size);
        row_begin(&row, 0);
        row_put_any(&row, field, slice_trim(slice_take(&line, '\t')));
        if (has_tab)
            row_put_any(&row, field, slice_trim(slice_take(&line, '\t')));
        if (slice_trim(line).size)
            row_put_any(&row, field, line);
        row_finish(&row, start, place_at(block, rest.text));
    }
}

static Decoder *open_parallel(const Decoding *decoding, const Sample *sample, Error *error)
{
    if (decoding->labels_optional || sample->framed || memchr(sample->bytes, '\t', sample->size))
        return lines_open(sizeof(LineDecoder), &format_parallel, decoding, NULL);
    error_set(error, "%s has no tab between a text and its translation", sample->name);
    return error_hint(
               error,
               "If the translations are in a file of their own, name it in data.train_target, "
               "data.dev_target or data.test_target."),
           NULL;
}

const Format format_parallel = {"parallel",      NULL,        open_parallel, lines_boundary,
                                decode_parallel, lines_close, NULL};

/* Prose may start with a brace or a bracket too, but hardly with a key after it. */
static bool is_json(const Sample *sample)
{
    size_t at = bom_size(sample->bytes, sample->size);
    while (at < sample->size && sample->bytes[at] && strchr("[ \t\r\n", sample->bytes[at]))
        at++;
    if (at == sample->size || sample->bytes[at++] != '{')
        return false;
    while (at < sample->size && (is_blank(sample->bytes[at]) || sample->bytes[at] == '\n'))
        at++;
    return at < sample->size && sample->bytes[at] == '"';
}

/* Parallel text has no header, so with one it is a table. */
static bool names_source_and_target(const Decoding *decoding, const Sample *sample)
{
    Layout layout = text_layout_detect(decoding, sample, false);
    strings_free(&layout.header);
    return layout.listed == 2;
}

Decoder *text_formats_open(const Decoding *decoding, const Sample *sample, Error *error)
{
    const char *stated = decoding->config->data.format;
    bool translates = string_equals(decoding->config->job.task, "translate");
    const Format *format = &format_csv;
    if (translates && format_tensors.fit(decoding, sample))
        format = &format_pair_tensors;
    else if (stated && !sample->framed
                 ? string_equals(stated, "jsonl") || string_equals(stated, "squad")
                 : is_json(sample))
        format = &format_jsonl;
    else if (translates &&
             (stated ? string_equals(stated, "parallel")
                     : decoding->schema->is_usual && !names_source_and_target(decoding, sample)))
        format = &format_parallel;
    else if (string_equals(stated, "tsv"))
        format = &format_tsv;
    else if (stated && !string_equals(stated, "csv"))
        return error_usage(error, "%s cannot be read as %s for the task %s", sample->name, stated,
                           decoding->config->job.task),
               NULL;
    return format->open(decoding, sample, error);
}
