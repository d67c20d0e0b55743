#include "trainer/tasks/text/guess.h"

#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "trainer/tasks/init/language.h"
#include "trainer/tasks/init/layout_settings.h"
#include "trainer/tasks/init/settings.h"
#include "trainer/tasks/init/words.h"

#include <pthread.h>
#include <stdlib.h>

/* SQuAD 2.0's training set starts with some 2,000 questions that all have an answer. */
enum { PROBE_RECORDS = 5000, FEW_COLUMNS = 6 };
enum { LONGEST_EXCERPT = 400, MOST_TEXT = 256 << 10, MOST_LISTED_LABELS = 10000 };

static void count_record(Probe *probe, const Encoding *encoding)
{
    size_t texts = 0, prose = 0, labels = 0;
    unsigned roles = 0;
    const Cell *label = NULL;
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++) {
        Slice excerpt = {cell->text, MINIMUM(cell->size, LONGEST_EXCERPT)};
        if (cell->size)
            roles |= cell->field->roles;
        if (cell->field->roles & ROLE_LABEL) {
            label = label ? label : cell;
            labels += cell->field == label->field;
            if (probe->listed_labels.count < MOST_LISTED_LABELS)
                *vocabulary_add(&probe->listed_labels,
                                label_tidy((Slice){cell->text, cell->size})) = 1;
        }
        if (!(cell->field->roles & ROLE_TEXT))
            continue;
        texts++;
        prose += language_count_words(excerpt) >= FEWEST_PROSE_WORDS;
        if (probe->text.size < MOST_TEXT)
            bytes_print(&probe->text, "%.*s\n", (int)excerpt.size, excerpt.text);
    }
    probe->records++;
    probe->with_text += texts > 0;
    probe->with_two_texts += texts > 1;
    probe->with_prose += prose > 0;
    probe->with_answer += (roles & ROLE_ANSWER) != 0;
    probe->with_offset += (roles & ROLE_OFFSET) != 0;
    probe->with_label += label != NULL;
    probe->with_several_labels += labels > 1;
    probe->all_labels += labels;
    probe->most_labels = MAXIMUM(probe->most_labels, labels);
    probe->pairs += prose == 2 && encoding->count == 2;

    static const char NONE[BYTES_PADDING];
    Slice text = label ? label_tidy((Slice){label->text, label->size}) : (Slice){NONE, 0};
    uint32_t *count = vocabulary_add(&probe->labels, text);
    *count = *count == NO_TOKEN ? 1 : *count + 1;
}

static bool sample_record(const Codec *codec, const Encoding *encoding, Error *error)
{
    (void)error;
    Probe *probe = (Probe *)codec;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* any thread may decode */
    pthread_mutex_lock(&lock);
    if (probe->records < PROBE_RECORDS)
        (probe->count_record ? probe->count_record : count_record)(probe, encoding);
    pthread_mutex_unlock(&lock);
    return true;
}

static Decoding decoding_of(const Probe *probe, const Codec *codec)
{
    return (Decoding){&probe->config, &probe->schema, .codec = codec,
                      .formats = task_of(&probe->config)->formats, .is_quiet = true};
}

static bool read_records(Probe *probe, const Strings *inputs, bool labels_optional, Error *error)
{
    probe->codec.encode = sample_record;
    Browsing browsing = {
        .decoding = decoding_of(probe, &probe->codec), .names = inputs, .most = PROBE_RECORDS};
    browsing.decoding.labels_optional = labels_optional;
    bool read = browse(&browsing, error);
    input_layout_copy(&probe->layout, &browsing.layout);
    browsing_free(&browsing);
    return read;
}

bool probe_mostly(const Probe *probe, size_t count)
{
    return 2 * count > probe->records;
}

bool probe_read_usual(Probe *probe, const InitRequest *request)
{
    probe->config = *request->config;
    if (!task_of(request->config)->build_schema(&probe->schema, request->config, &(Error){0}) ||
        !read_records(probe, request->inputs, false, &(Error){0}))
        return false;
    if (request->is_named)
        return probe_mostly(probe, probe->with_text);
    return probe_mostly(probe, probe->with_prose) && probe->layout.columns.count <= FEW_COLUMNS;
}

bool probe_read_columns(Probe *probe, const InitRequest *request, Error *error)
{
    const ColumnSample *sample = request->sample;
    Config listed = {0};
    for (Column *column = sample->columns; column < sample->columns + sample->count; column++) {
        const char *stated = settings_given(request->config, "fields", column->name);
        if (stated || !column->role)
            column_give_role(column, stated ? stated : "ignore");
        config_add(&listed, "fields", column->name, column->role, "init", error);
    }
    SeparatorName separator = separator_name(sample->layout.separator);
    probe->config = settings_with_fields(request->config, &listed);
    if (sample->exploded)
        probe->config.data.explode = (Strings){&request->sample->exploded, 1, 1};
    if (*separator.text) {
        probe->config.data.separator = separator.text;
        probe->config.data.header = sample->layout.header;
    }
    bool read = task_of(request->config)->build_schema(&probe->schema, &probe->config, error) &&
                read_records(probe, request->inputs, false, error);
    probe->config = *request->config;
    config_free(&listed);
    return read;
}

bool probe_read_lines(Probe *probe, const InitRequest *request, char *input)
{
    probe->config = *request->config;
    probe->config.data.train_target = (Strings){0};
    return task_of(request->config)->build_schema(&probe->schema, request->config, &(Error){0}) &&
           read_records(probe, &(Strings){&input, 1, 1}, true, &(Error){0}) &&
           !*probe->layout.separator.text && strcmp(probe->layout.format, "jsonl") != 0 &&
           !probe->layout.columns.count &&
           probe_mostly(probe, request->is_named ? probe->with_text : probe->with_prose);
}

void probe_free(Probe *probe)
{
    vocabulary_free(&probe->labels);
    vocabulary_free(&probe->listed_labels);
    bytes_free(&probe->text);
    input_layout_free(&probe->layout);
    schema_free(&probe->schema);
    *probe = (Probe){0};
}

bool text_column_is_idle(const Column *column)
{
    if (column_is_prose(column))
        return false;
    return column->distinct < 2 || name_is(column->bare_name, "id idx index ") ||
           (column_is_unique(column) && column->rows > 2 &&
            (column->integers == column->total || !column->numbers));
}

bool text_refuse_sample(const InitRequest *request, const char *wanted, Error *error)
{
    char *complaint = string_format("%s does not hold records for the task %s, which needs %s",
                                    request->inputs->items[0], request->config->job.task, wanted);
    if (request->sample->count)
        column_sample_refuse(request->sample, complaint, error);
    else if (request->sample->error.kind)
        *error = request->sample->error;
    else
        error_usage(error, "%s", complaint);
    free(complaint);
    return false;
}

static bool accept_record(const Codec *codec, const Encoding *encoding, Error *error)
{
    (void)codec, (void)encoding, (void)error;
    return true;
}

void text_append_data(const Probe *probe, const InitRequest *request, ConfigGuess *guess)
{
    const ColumnSample *sample = request->sample;
    Decoding decoding = decoding_of(probe, &(Codec){.encode = accept_record});
    layout_settings_append(&guess->data, &probe->layout, &decoding, request->inputs);
    if (sample->exploded)
        settings_append(&guess->data, "explode", sample->exploded, NULL);
    if (!request->config->data.dev.count)
        settings_append(&guess->data, "dev_share", "5%", NULL);
    if (sample->count && sample->columns->role)
        column_sample_append_fields(sample, &guess->sections);
}

void text_append_pretrained(const Probe *probe, ConfigGuess *guess)
{
    static const char *const MODELS[][2] = {
        [TEXT_ENGLISH] = {"hf:distilbert/distilbert-base-uncased", "for English"},
        [TEXT_CHINESE] = {"hf:google-bert/bert-base-chinese", "for Chinese"},
        [TEXT_OTHER_LANGUAGE] = {"hf:FacebookAI/xlm-roberta-base",
                                 "the texts are not all English"}};
    TextLanguage language = language_detect((Slice){probe->text.data, probe->text.size});
    bytes_print(&guess->sections, "\n[model]\n");
    settings_append(&guess->sections, "init", MODELS[language][0], MODELS[language][1]);
}
