#include "readers/text/formats.h"

#include "pipeline/base/memory.h"
#include "readers/formats/flatten.h"
#include "readers/formats/formats.h"
#include "readers/formats/lines.h"
#include "readers/text/fasttext.h"

#include <string.h>

static bool check_roles(const Schema *schema, const TextFields *fields, const char *task,
                        Error *error)
{
    unsigned allowed = ROLE_TEXT | ROLE_ID | ROLE_WEIGHT | ROLE_TIME | fields->roles;
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++)
        if ((field->roles & ~allowed) || field->positive ||
            (field->is_target && !fields->takes_target) ||
            (field->is_per_word && !fields->takes_words))
            return error_usage(error, "field %s: the task %s has no use for %s", field->name, task,
                               field->declaration);
    uint32_t labels = fields->roles & ROLE_LABEL ? 1 : 0;
    bool has_labels = schema->labels == labels || (fields->may_lack_label && !schema->labels);
    if (!has_labels || schema->texts < fields->fewest_texts ||
        schema->texts > MAXIMUM(fields->most_texts, 2))
        return error_usage(error, "for the task %s, [fields] needs %s", task, fields->needed);
    return true;
}

static bool build_usual_schema(Schema *schema, const TextFields *fields, Error *error)
{
    Config usual = {0};
    for (size_t i = 0; i < COUNT_OF(fields->usual) && fields->usual[i].role; i++) {
        Strings names = {0};
        strings_split(&names, fields->usual[i].names, ',');
        for (size_t j = 0; j < names.count; j++)
            config_add(&usual, "fields", names.items[j], fields->usual[i].role, "", error);
        strings_free(&names);
    }
    schema_free(schema);
    bool built = schema_build_fields(schema, &usual, error);
    schema->has_default_names = true;
    schema->labels = MINIMUM(schema->labels, 1);
    config_free(&usual);
    return built;
}

bool text_schema_build(Schema *schema, const Config *config, const TextFields *fields, Error *error)
{
    if (!schema_build_fields(schema, config, error))
        return false;
    if (fields->takes_several_labels)
        schema->labels = MINIMUM(schema->labels, 1);
    bool is_valid = schema->count ? check_roles(schema, fields, config->job.task, error)
                                  : build_usual_schema(schema, fields, error);
    return is_valid && schema_add_selection(schema, config, error);
}

/* Prose may start with a brace or a bracket too, but hardly with a key after it. */
static bool is_json(const Sample *sample)
{
    size_t at = sample->size - json_skip_comments((Slice){sample->bytes, sample->size}).size;
    while (at < sample->size && sample->bytes[at] && strchr("[ \t\r\n", sample->bytes[at]))
        at++;
    if (at == sample->size || sample->bytes[at++] != '{')
        return false;
    while (at < sample->size && (is_blank(sample->bytes[at]) || sample->bytes[at] == '\n'))
        at++;
    return at < sample->size && sample->bytes[at] == '"';
}

Fit text_fit_json(const Decoding *decoding, const Sample *sample)
{
    (void)decoding;
    return is_json(sample) ? FIT_CERTAIN : FIT_NO;
}

/* Any text is at least a table of one column. */
Fit text_fit_table(const Decoding *decoding, const Sample *sample)
{
    (void)decoding, (void)sample;
    return FIT_POSSIBLE;
}

/* `pipeline convert` writes texts as JSON Lines, in the records of a container. */
const Format *text_evident_format(const Decoding *decoding, const Sample *sample)
{
    (void)decoding;
    return sample->framed && is_json(sample) ? &format_jsonl : NULL;
}

static const FormatOption OPTIONS[] = {TEXT_FORMAT_OPTIONS,
                                       {"fasttext", &format_fasttext, fasttext_fit}};
const FormatList TEXT_FORMATS = {OPTIONS, COUNT_OF(OPTIONS), .evident = text_evident_format};
