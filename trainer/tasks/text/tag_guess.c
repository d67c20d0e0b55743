#include "trainer/tasks/text/tag_guess.h"

#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "readers/text/tag_sentence.h"
#include "trainer/tasks/init/language.h"
#include "trainer/tasks/init/settings.h"
#include "trainer/tasks/init/words.h"
#include "trainer/tasks/text/guess.h"

enum { LONGEST_EXCERPT = 400, MOST_TEXT = 256 << 10 };

/* Without tags such as B-PER, a column holds tags only if it has few values, which words share. */
enum { MOST_PLAIN_TAGS = 500, FEWEST_WORDS_PER_TAG = 4 };

static const char TRAIN_SECTION[] =
    "\n[train]\nbatch_size = 32\nepochs = 3\nlearning_rate = 5e-5\nwarmup = 10%\n"
    "schedule = linear\n";

/* Start from a zeroed one. */
typedef struct TagProbe {
    Probe base;
    size_t readable, with_spans, with_several_words, with_word_lists, with_class; /* records */
    size_t words, typed_tags, numbered_tags, outside_tags;
} TagProbe;

static void count_sentence(TagProbe *probe, const TagSentence *sentence)
{
    probe->readable++;
    probe->with_spans += sentence->spans.count > 0;
    probe->with_several_words += sentence->words.count > 1;
    probe->words += sentence->words.count;
    for (size_t i = 0; i < sentence->words.count; i++) {
        Slice tag = sentence->words.items[i].label;
        probe->typed_tags += iob_is_typed(tag);
        probe->outside_tags += iob_is_outside(tag);
        probe->numbered_tags += label_number(tag) >= 0 || tag_is_ignored(tag);
        if (probe->base.labels.count <= MOST_PLAIN_TAGS)
            *vocabulary_add(&probe->base.labels, tag) = 0;
    }
    if (probe->base.text.size < MOST_TEXT)
        bytes_print(&probe->base.text, "%.*s\n", (int)MINIMUM(sentence->text.size, LONGEST_EXCERPT),
                    sentence->text.text);
}

/* Whether it has a text with one label, as an utterance has its intent beside its slots. */
static bool has_class(const Encoding *encoding)
{
    size_t texts = 0, labels = 0;
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++) {
        texts += (cell->field->roles & ROLE_TEXT) && !cell->field->is_per_word;
        labels += !strcmp(cell->field->name, "label");
    }
    return texts == 1 && labels == 1;
}

static void count_record(Probe *probe, const Encoding *encoding)
{
    TagSentence sentence = {0};
    bool has_list = false;
    for (const Cell *cell = encoding->cells; cell < encoding->cells + encoding->count; cell++)
        has_list |= (cell->field->roles & ROLE_TEXT) && cell->field->is_per_word;
    probe->records++;
    ((TagProbe *)probe)->with_word_lists += has_list;
    ((TagProbe *)probe)->with_class += has_class(encoding);
    if (tag_sentence_read(&sentence, encoding, &(Error){0}))
        count_sentence((TagProbe *)probe, &sentence);
    tag_sentence_free(&sentence);
}

static void reset_probe(TagProbe *probe)
{
    probe_free(&probe->base);
    *probe = (TagProbe){.base.count_record = count_record};
}

/* Tags without positions need more evidence: a translation may have as many words as its source,
 * and a table of numbers may have blank lines. A table of texts with classes such as size_L has
 * neither blank lines nor the tag O. */
static bool has_tags(const TagProbe *probe, bool is_named)
{
    const Probe *base = &probe->base;
    if (!probe_mostly(base, probe->readable))
        return false;
    if (probe->with_spans || (is_named && probe->words))
        return true;
    if (!probe_mostly(base, probe->with_several_words))
        return false;
    bool is_conll = !strcmp(base->layout.format, "conll");
    if (probe->typed_tags)
        return !is_conll || probe->outside_tags || base->records > 1;
    if (!probe_mostly(base, probe->with_word_lists))
        return false;
    if (is_conll && 2 * probe->numbered_tags > probe->words)
        return false;
    return base->labels.count <= MOST_PLAIN_TAGS &&
           FEWEST_WORDS_PER_TAG * base->labels.count <= probe->words;
}

static bool has_usual_records(TagProbe *probe, const InitRequest *request)
{
    reset_probe(probe);
    probe_read_usual(&probe->base, request);
    return has_tags(probe, request->is_named);
}

typedef struct Choice {
    Column *words, *tags;
} Choice;

static bool holds_typed_tags(const Column *column)
{
    size_t typed = 0, outside = 0;
    for (const Value *value = column->values; value < column->values + column->distinct; value++) {
        Slice text = {value->text, strlen(value->text)};
        typed += iob_is_typed(text);
        outside += iob_is_outside(text);
    }
    return outside && typed && typed + outside == column->distinct;
}

/* The sample leaves out words such as "null", so there may be a few more tags than words. */
static bool runs_beside(const Column *words, const Column *tags)
{
    return words != tags && words->most > 1 && words->total <= tags->total &&
           20 * words->total >= 19 * tags->total && 2 * words->numbers < words->total;
}

/* For two lists under other names than the usual ones, or for the tags that --label names. */
static bool choose_columns(const InitRequest *request, Choice *choice)
{
    const ColumnSample *sample = request->sample;
    Column *const end = sample->columns + sample->count;
    *choice = (Choice){NULL, request->label ? column_sample_find(sample, request->label) : NULL};
    for (Column *column = sample->columns; !request->label && column < end; column++)
        if (holds_typed_tags(column))
            choice->tags = column;
    if (!choice->tags || choice->tags->most < 2)
        return false;
    for (Column *column = sample->columns; column < end; column++)
        if (runs_beside(column, choice->tags) &&
            (!choice->words || column->distinct > choice->words->distinct))
            choice->words = column;
    if (!choice->words)
        return false;
    return request->is_named || holds_typed_tags(choice->tags) ||
           name_is(choice->words->bare_name, "tokens words ");
}

bool tag_recognises(const InitRequest *request)
{
    TagProbe probe = {0};
    Choice choice;
    bool found =
        (!request->label && has_usual_records(&probe, request)) || choose_columns(request, &choice);
    found &= !probe_mostly(&probe.base, probe.with_class);
    probe_free(&probe.base);
    return found;
}

static bool read_sample(TagProbe *probe, const InitRequest *request, Error *error)
{
    static const char WANTED[] = "words with a tag each, or a text with labelled spans";
    if (!request->label && has_usual_records(probe, request))
        return true;
    Choice choice;
    if (!choose_columns(request, &choice)) {
        if (request->label && has_usual_records(probe, request) &&
            !strcmp(probe->base.layout.format, "conll"))
            return error_usage(error, "CoNLL's columns have no names, so --label cannot choose "
                                      "one; set data.tag_column to its number");
        if (request->label && settings_given(request->config, "fields", request->label) &&
            has_usual_records(probe, request))
            return true;
        return text_refuse_sample(request, WANTED, error);
    }
    Column *id = column_sample_find(request->sample, "id");
    if (id)
        column_give_role(id, "id");
    column_give_role(choice.words, "words");
    column_give_role(choice.tags, "tags");
    reset_probe(probe);
    return probe_read_columns(&probe->base, request, error);
}

/* Capital letters mark most names, so English gets a cased model. */
static void append_model(const TagProbe *probe, ConfigGuess *guess)
{
    const Bytes *text = &probe->base.text;
    if (language_detect((Slice){text->data, text->size}) == TEXT_ENGLISH) {
        bytes_print(&guess->sections, "\n[model]\n");
        settings_append(&guess->sections, "init", "hf:distilbert/distilbert-base-cased",
                        "for English");
    } else {
        text_append_pretrained(&probe->base, guess);
    }
    if (probe->words && probe->numbered_tags == probe->words)
        settings_append_comment(&guess->sections,
                                "The tags are numbers. To find entities, list their names in "
                                "order: labels = O,B-PER,I-PER");
}

bool tag_guess(const InitRequest *request, ConfigGuess *guess, Error *error)
{
    TagProbe probe = {0};
    bool guessed = read_sample(&probe, request, error);
    if (guessed) {
        text_append_data(&probe.base, request, guess);
        append_model(&probe, guess);
        bytes_print(&guess->sections, "%s", TRAIN_SECTION);
    }
    probe_free(&probe.base);
    return guessed;
}
