#include "trainer/tasks/text/embed_guess.h"

#include "pipeline/base/memory.h"
#include "trainer/tasks/init/language.h"
#include "trainer/tasks/init/settings.h"
#include "trainer/tasks/init/words.h"
#include "trainer/tasks/text/guess.h"

#include <stdlib.h>

static const char QUERIES[] = "anchor query question ",
                  POSITIVES[] = "positive pos passage document doc answer ",
                  NEGATIVES[] = "negative negatives neg ";

static const char TRAIN_SECTION[] =
    "\n[train]\nbatch_size = 64\nepochs = 1\nlearning_rate = 2e-5\nwarmup = 10%\n"
    "schedule = linear\n";

typedef struct Choice {
    Column *query, *positive, *score;
    size_t negatives;
} Choice;

static bool is_text(const Column *column)
{
    if (name_has(column->bare_name, "id ids idx "))
        return false;
    return column_is_prose(column) || (column->distinct > 2 && column->words >= column->total &&
                                       2 * (column->numbers + column->dates) < column->total);
}

static bool is_negative(const Column *column)
{
    return name_has(column->bare_name, NEGATIVES) && is_text(column);
}

static bool is_free(const Choice *choice, const Column *column)
{
    return column != choice->query && column != choice->positive && column != choice->score &&
           !is_negative(column);
}

/* The first free text with one of these words in its name; or, with NULL, the first prose. */
static Column *find_text(const ColumnSample *sample, const Choice *choice, const char *words)
{
    for (Column *column = sample->columns; column < sample->columns + sample->count; column++) {
        bool fits = words ? name_has(column->bare_name, words) : column_is_prose(column);
        if (fits && is_text(column) && is_free(choice, column))
            return column;
    }
    return NULL;
}

static Column *find_score(const InitRequest *request)
{
    const ColumnSample *sample = request->sample;
    if (request->label)
        return column_sample_find(sample, request->label);
    for (Column *column = sample->columns; column < sample->columns + sample->count; column++) {
        bool is_named = column_label_rank(column) || column_is_named_rating(column) ||
                        name_has(column->bare_name,
                                 "score similarity relatedness relevance quality duplicate ");
        bool is_last = column == sample->columns + sample->count - 1;
        bool is_numeric = column->distinct > 1 && column->numbers == column->total;
        if (is_numeric && (is_named || (is_last && !column_sample_has_names(sample))))
            return column;
    }
    return NULL;
}

/* Chooses by name alone. */
static Choice choose_columns(const InitRequest *request)
{
    const ColumnSample *sample = request->sample;
    Choice choice = {.score = find_score(request)};
    choice.positive = find_text(sample, &choice, POSITIVES);
    choice.query = find_text(sample, &choice, QUERIES);
    for (size_t i = 0; i < sample->count; i++)
        choice.negatives += is_negative(&sample->columns[i]);
    return choice;
}

/* Scored pairs are left to classify, and unnamed pairs to translate. A further column that is not
 * idle may be a label, or the context of an answer. */
bool embed_recognises(const InitRequest *request)
{
    const ColumnSample *sample = request->sample;
    Choice choice = choose_columns(request);
    if (!choice.query || !choice.positive || choice.score)
        return false;
    if (choice.negatives || name_has(choice.positive->bare_name, "positive pos "))
        return true;
    for (const Column *column = sample->columns; column < sample->columns + sample->count; column++)
        if (is_free(&choice, column) && !text_column_is_idle(column))
            return false;
    return column_is_prose(choice.positive);
}

static int rank_of(const Choice *choice, const Column *column)
{
    if (column == choice->query)
        return 0;
    return column == choice->positive ? 1 : 2;
}

/* The order of [fields] says which text is which, so named columns are put in that order. */
static void put_texts_first(ColumnSample *sample, const Choice *choice)
{
    Column *sorted = memory_allocate(sample->count, sizeof *sorted), *next = sorted;
    for (int rank = 0; rank <= 2; rank++)
        for (size_t i = 0; i < sample->count; i++)
            if (rank_of(choice, &sample->columns[i]) == rank)
                *next++ = sample->columns[i];
    memcpy(sample->columns, sorted, sample->count * sizeof *sorted);
    free(sorted);
}

static void give_roles(ColumnSample *sample, const Choice *choice)
{
    bool has_names = column_sample_has_names(sample);
    column_decide(choice->query, "text", choice->score ? "the first text" : "the anchor");
    column_decide(choice->positive, "text", choice->score ? "the second text" : "its positive");
    if (choice->score)
        column_decide(choice->score, "label", "how alike the texts are");
    for (Column *column = sample->columns; column < sample->columns + sample->count; column++) {
        if (column->role)
            continue;
        if (!choice->score && (has_names ? is_negative(column) : column_is_prose(column)))
            column_decide(column, "text", "a negative");
        else if (!choice->score && column_label_rank(column))
            column_warn(column,
                        "%s is not a score, so every pair is taken as a match; data.where can keep "
                        "only the matches",
                        column->name);
        else if (column_is_prose(column))
            column_warn(column, "%s is prose too, but it is ignored", column->name);
    }
    if (has_names)
        put_texts_first(sample, choice);
}

/* Whether the usual names find the chosen columns and no others. A model without [fields] can also
 * embed files that have other usual names. */
static bool suits_usual_names(const Probe *probe, const ColumnSample *sample, const Choice *choice)
{
    if (!probe->schema.has_default_names)
        return true;
    if (!column_sample_has_names(sample))
        return probe_mostly(probe, probe->with_label) == (choice->score != NULL);
    for (const Column *column = sample->columns; column < sample->columns + sample->count;
         column++) {
        const Field *field = schema_find(&probe->schema, column->name, strlen(column->name));
        bool is_read = field && (field->roles & (ROLE_TEXT | ROLE_LABEL));
        if (is_read == is_free(choice, column))
            return false;
    }
    return true;
}

static bool read_sample(Probe *probe, const InitRequest *request, Error *error)
{
    ColumnSample *sample = request->sample;
    Choice choice = choose_columns(request);
    if (!choice.query)
        choice.query = find_text(sample, &choice, NULL);
    if (!choice.positive)
        choice.positive = find_text(sample, &choice, NULL);
    if (probe_read_usual(probe, request) && probe_mostly(probe, probe->with_two_texts) &&
        (!choice.positive || !choice.query || suits_usual_names(probe, sample, &choice)))
        return true;
    probe_free(probe);
    if (!choice.query || !choice.positive)
        return text_refuse_sample(request, "a text and its positive, or two texts and a score",
                                  error);
    give_roles(sample, &choice);
    return probe_read_columns(probe, request, error);
}

static void append_pretrained(const Probe *probe, Bytes *out)
{
    bytes_print(out, "\n[model]\n");
    if (language_detect((Slice){probe->text.data, probe->text.size}) == TEXT_ENGLISH)
        settings_append(out, "init", "hf:sentence-transformers/all-MiniLM-L6-v2", "for English");
    else
        settings_append(out, "init",
                        "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
                        "the texts are not all English");
}

bool embed_guess(const InitRequest *request, ConfigGuess *guess, Error *error)
{
    Probe probe = {0};
    bool guessed = read_sample(&probe, request, error);
    if (guessed) {
        text_append_data(&probe, request, guess);
        append_pretrained(&probe, &guess->sections);
        bytes_print(&guess->sections, "\n[embed]\n");
        if (probe_mostly(&probe, probe.with_label))
            settings_append(&guess->sections, "loss", "cosent", "orders pairs as their scores do");
        else
            settings_append(&guess->sections, "loss", "in_batch",
                            "the batch's other texts are negatives");
        bytes_print(&guess->sections, "%s", TRAIN_SECTION);
    }
    probe_free(&probe);
    return guessed;
}
