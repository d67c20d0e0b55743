#include "trainer/tasks/text/classify_guess.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "readers/text/classify_targets.h"
#include "trainer/tasks/init/language.h"
#include "trainer/tasks/init/settings.h"
#include "trainer/tasks/init/words.h"
#include "trainer/tasks/text/classify_label_kinds.h"
#include "trainer/tasks/text/guess.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_CLASSES = 200, MOST_GRADES = 11, MOST_OTHERS_SHOWN = 8, FEWEST_LABEL_COLUMNS = 3 };

/* A table is a click log, and its prose a mere title, if it has more features than these. */
enum { MOST_BESIDE_SHORT_TEXT = 2, MOST_BESIDE_LONG_TEXT = 16, LONG_TEXT_WORDS = 7 };

static const char TRAIN_SECTION[] =
    "\n[train]\nbatch_size = 32\nepochs = 3\nlearning_rate = 5e-5\nwarmup = 10%\n"
    "schedule = linear\n";

/* The columns that make a job. The likelier text is first. */
typedef struct Choice {
    Column *label, *texts[2];
    bool has_label_columns; /* each column of 0 and 1 is a label, and `label` is one of them */
    bool is_doubtful;       /* another column could as well be the label */
} Choice;

static bool is_named_label(const Column *column)
{
    return column_label_rank(column) || column_is_named_rating(column);
}

static int label_score(const ColumnSample *sample, const Column *column)
{
    if (column->distinct < 2 || 2 * column->present < column->rows || column->dates)
        return 0;
    if (column_label_rank(column) >= RANK_OUTCOME && !column_is_prose(column))
        return 6 + (int)column_label_rank(column);
    if (column->distinct > MOST_CLASSES && column->numbers < column->total)
        return 0;
    if (is_named_label(column))
        return 6;
    if (name_has(column->bare_name, "category topic intent emotion toxic score similarity quality "
                                    "duplicate stance tags "))
        return 5;
    bool is_at_end = column == sample->columns || column == sample->columns + sample->count - 1;
    if (column_is_prose(column) || column_is_named_entity(column) || text_column_is_idle(column) ||
        (2 * column->distinct > column->rows && column->distinct > 2 &&
         (column->numbers == column->integers || !is_at_end)))
        return 0;
    if (column_is_named_attribute(column))
        return 1;
    return column->distinct <= MOST_GRADES ? 3 : 2;
}

static void choose_label(const InitRequest *request, Choice *choice)
{
    const ColumnSample *sample = request->sample;
    if (request->label) {
        choice->label = column_sample_find(sample, request->label);
        return;
    }
    int best = 0;
    for (Column *column = sample->columns; column < sample->columns + sample->count; column++) {
        int score = label_score(sample, column);
        if (!score || score < best)
            continue;
        choice->is_doubtful = score == best || (best && score <= 3) || score == 1;
        if (score > best || (score <= 3 && column->distinct < choice->label->distinct))
            choice->label = column;
        best = score;
    }
}

/* Whether it is made from the label, as label_text or an explanation is. */
static bool tells_label(const Column *column, const Column *label)
{
    if (name_has(column->bare_name, "label explanation rationale reason "))
        return true;
    if (!label || column->distinct != label->distinct || column->distinct > column->rows / 4)
        return false;
    const Value **partners = memory_allocate(label->distinct, sizeof(const Value *));
    bool follows = true;
    for (size_t row = 0; follows && row < column->rows; row++) {
        if (!label->firsts[row])
            continue;
        const Value **partner = &partners[label->firsts[row] - label->values];
        follows = !*partner || *partner == column->firsts[row];
        *partner = column->firsts[row];
    }
    free((void *)partners);
    return follows;
}

/* A name counts most, and then the length. A title or a query may be only a word or two. */
static double text_score(const Column *column, bool is_named_task)
{
    bool is_named = name_ends_with(column->bare_name,
                                   "text title subject headline query question sentence passage "
                                   "body content comment review message tweet premise hypothesis ");
    if (column_is_prose(column))
        return 2 + is_named - (double)column->rows / (double)(column->rows + column->words);
    bool has_words = column->most == 1 && !column->list_role && 2 * column->words >= column->total;
    return is_named && has_words && (is_named_task || column->distinct > 2);
}

static Column *find_best_text(const InitRequest *request, const Choice *choice)
{
    const ColumnSample *sample = request->sample;
    Column *best = NULL;
    double best_score = 0;
    for (Column *column = sample->columns; column < sample->columns + sample->count; column++) {
        const char *stated = settings_given(request->config, "fields", column->name);
        double score = text_score(column, request->is_named);
        if (score > 0 && choice->texts[0] && tells_label(column, choice->label))
            score = 0;
        if (stated)
            score = strcasecmp(stated, "text") ? 0 : INFINITY;
        if (column != choice->label && column != choice->texts[0] && score > best_score &&
            2 * column->present > column->rows) {
            best = column;
            best_score = score;
        }
    }
    return best;
}

static bool is_label_column(const Column *column)
{
    return column->is_boolean && column->most == 1 && column->present == column->rows;
}

/* Whether the table has only its texts, and several columns of 0 and 1 of which none is named as
 * the label, as Jigsaw's toxic comments have. */
static bool has_label_columns(const InitRequest *request, const Choice *choice)
{
    const ColumnSample *sample = request->sample;
    if (request->label || !choice->label || !is_label_column(choice->label) ||
        column_label_rank(choice->label) >= RANK_LABEL || !column_sample_has_names(sample))
        return false;
    size_t count = 0;
    for (const Column *column = sample->columns; column < sample->columns + sample->count;
         column++) {
        if (is_label_column(column))
            count++;
        else if (column != choice->texts[0] && column != choice->texts[1] &&
                 !text_column_is_idle(column))
            return false;
    }
    Objective stated = request->config->model.objective;
    return stated ? stated == OBJECTIVE_MULTI_LABEL && count > 1 : count >= FEWEST_LABEL_COLUMNS;
}

/* A query comes before its passage, as a reranker takes them. */
static bool is_query_and_passage(const Column *query, const Column *passage)
{
    return query && passage && query < passage && name_ends_with(query->bare_name, "query ") &&
           name_ends_with(passage->bare_name, "passage document doc text answer ");
}

static Choice choose_columns(const InitRequest *request)
{
    Choice choice = {0};
    choose_label(request, &choice);
    choice.texts[0] = find_best_text(request, &choice);
    choice.texts[1] = find_best_text(request, &choice);
    choice.has_label_columns = has_label_columns(request, &choice);
    return choice;
}

/* Whether the table is about its text, and not a click log that has a title among its features. */
static bool is_about_text(const ColumnSample *sample, const Choice *choice)
{
    const Column *text = choice->texts[0];
    if (!choice->label || !text || !column_is_prose(text))
        return false;
    size_t features = 0, entities = 0;
    for (const Column *column = sample->columns; column < sample->columns + sample->count;
         column++) {
        if (column == choice->label || column == text || column == choice->texts[1] ||
            text_column_is_idle(column) || column->dates || choice->has_label_columns)
            continue;
        features++;
        entities += column_is_named_entity(column) && !column_is_named_attribute(column);
    }
    if (column_label_rank(choice->label) == RANK_CLICK)
        return !features;
    if (text->words >= LONG_TEXT_WORDS * text->total && 2 * text->distinct > text->rows)
        return features <= MOST_BESIDE_LONG_TEXT;
    return features <= MOST_BESIDE_SHORT_TEXT && !entities;
}

static bool is_usual(const Probe *probe, const Column *column, Role role)
{
    const Field *field = schema_find(&probe->schema, column->name, strlen(column->name));
    return field && (field->roles & role);
}

/* Whether the usual names find the chosen columns, and no others. */
static bool suits_usual_names(const Probe *probe, const InitRequest *request, const Choice *choice)
{
    const ColumnSample *sample = request->sample;
    if (probe->schema.has_default_names && choice->has_label_columns)
        return false;
    if (!probe->schema.has_default_names || !column_sample_has_names(sample) || !choice->label ||
        !choice->texts[0])
        return !request->label || !probe->schema.has_default_names;
    for (const Column *column = sample->columns; column < sample->columns + sample->count;
         column++) {
        bool is_text = column == choice->texts[0] || column == choice->texts[1];
        if (is_usual(probe, column, ROLE_LABEL) != (column == choice->label) ||
            (is_text && !is_usual(probe, column, ROLE_TEXT) &&
             !probe_mostly(probe, probe->with_two_texts)))
            return false;
    }
    return true;
}

static bool has_usual_records(Probe *probe, const InitRequest *request)
{
    return probe_read_usual(probe, request) && probe_mostly(probe, probe->with_label);
}

bool classify_recognises(const InitRequest *request)
{
    Choice choice = choose_columns(request);
    if (is_about_text(request->sample, &choice))
        return true;
    Probe probe = {0};
    bool found = !request->label && has_usual_records(&probe, request) &&
                 !(choice.label && column_label_rank(choice.label) == RANK_CLICK);
    probe_free(&probe);
    return found;
}

static void give_roles(const ColumnSample *sample, const Choice *choice)
{
    column_give_role(choice->label, "label");
    for (size_t i = 0; i < 2 && choice->texts[i]; i++)
        column_give_role(choice->texts[i], "text");
    for (Column *column = sample->columns; column < sample->columns + sample->count; column++)
        if (choice->has_label_columns && is_label_column(column))
            column_give_role(column, "label");
    Bytes others = {0};
    size_t count = 0;
    for (Column *column = sample->columns; column < sample->columns + sample->count; column++) {
        if (!column->role && column_is_prose(column) && !tells_label(column, choice->label))
            column_warn(column,
                        "%s is prose too, but it is ignored, since a job has at most two texts",
                        column->name);
        else if (!column->role && label_score(sample, column) && count++ < MOST_OTHERS_SHOWN)
            bytes_print(&others, "%s%.40s",
                        others.size ? ", " : ", but it could also be: ", column->name);
    }
    if (choice->has_label_columns)
        column_warn(choice->label,
                    "taking each column of 0 and 1 as a label; --label NAME takes one");
    else if (choice->is_doubtful)
        column_warn(choice->label, "taking %s as the label%s; --label NAME chooses",
                    choice->label->name, others.size ? others.data : "");
    bytes_free(&others);
}

/* Beside only 0 and 1, -1 is a class unless it is rare. */
static void guess_unlabelled(const Probe *probe, const Strings *classes, ConfigGuess *guess)
{
    size_t marked = 0, empty = 0, others = 0;
    for (size_t i = 0; i < classes->count; i++) {
        const char *class = classes->items[i];
        if (label_is_marker((Slice){class, strlen(class)}))
            marked += vocabulary_find_string(&probe->labels, class);
        else
            others++;
    }
    if (vocabulary_find_string(&probe->labels, "") != NO_TOKEN)
        empty = vocabulary_find_string(&probe->labels, "");
    bool may_be_class = marked && !classes_find_marker(classes);
    if (may_be_class && others == 2 && 10 * marked > probe->records)
        log_warning("-1 is taken as a class; if it means that a record has no label, set "
                    "data.unlabelled = skip");
    if (!(marked + empty) || (may_be_class && (others != 2 || 10 * marked > probe->records)))
        return;
    log_warning("%zu of %zu records have no label, or a mark such as -1 or - in its place, so the "
                "config skips such records",
                marked + empty, probe->records);
    settings_append(&guess->data, "unlabelled", "skip", "-1, - and ? are no classes");
}

static bool is_reranking(const Choice *choice, const Strings *classes)
{
    bool are_shares;
    return (is_query_and_passage(choice->texts[0], choice->texts[1]) ||
            is_query_and_passage(choice->texts[1], choice->texts[0])) &&
           classes_are_numbers(classes, &are_shares) && are_shares;
}

/* Returns the labels by falling count, without the empty one. */
static Strings list_labels(const Vocabulary *labels)
{
    Strings names = {0};
    Entry *entries = vocabulary_rank(labels);
    for (size_t i = 0; i < labels->count; i++) {
        Slice name = vocabulary_text(labels, &entries[i]);
        if (name.size)
            strings_add_slice(&names, name.text, name.size);
    }
    free(entries);
    return names;
}

/* Whether each record lists equally many scores. Numbers from 0 to 1 are soft labels instead. */
static bool has_lists_of_scores(const Probe *probe)
{
    if (probe->most_labels < 2 || probe->all_labels != probe->most_labels * probe->with_label)
        return false;
    Strings items = list_labels(&probe->listed_labels);
    bool are_shares;
    classes_are_numbers(&items, &are_shares);
    bool are_scores = classes_look_like_scores(&items) && !are_shares;
    strings_free(&items);
    return are_scores;
}

static Objective review_labels(const Probe *probe, const Choice *choice, ConfigGuess *guess)
{
    Strings classes = list_labels(&probe->labels);
    Objective objective = probe->config.model.objective;
    if (!objective && (probe->schema.targets || has_lists_of_scores(probe)))
        objective = OBJECTIVE_REGRESSION;
    else if (!objective && classify_label_columns(&probe->schema))
        objective = OBJECTIVE_MULTI_LABEL;
    else if (!objective && is_reranking(choice, &classes) && !probe->with_several_labels)
        objective = OBJECTIVE_RERANKER;
    else if (!objective)
        objective = classes_suggest_objective(&classes, probe->with_several_labels);
    if (objective == OBJECTIVE_SINGLE_LABEL && !probe->config.model.objective)
        classes_warn_of_lists(&classes);
    if (objective == OBJECTIVE_REGRESSION) /* where -1 is a number like any other */
        strings_free(&classes);
    if (objective != OBJECTIVE_MULTI_LABEL && !probe->config.data.unlabelled)
        guess_unlabelled(probe, &classes, guess);
    strings_free(&classes);
    return objective;
}

static bool read_sample(Probe *probe, const InitRequest *request, const Choice *choice,
                        Error *error)
{
    if (has_usual_records(probe, request) && suits_usual_names(probe, request, choice))
        return true;
    probe_free(probe);
    if (!choice->label || !choice->texts[0])
        return text_refuse_sample(request, "a text and its label", error);
    give_roles(request->sample, choice);
    return probe_read_columns(probe, request, error);
}

/* So that each prediction has its record's id. */
static void keep_id(const InitRequest *request, const Probe *probe)
{
    Column *id = column_sample_find(request->sample, "id");
    if (id && string_equals(id->role, "ignore") && !(probe->schema.roles & ROLE_ID) &&
        !settings_given(request->config, "fields", id->name))
        column_give_role(id, "id");
}

static void append_score_names(size_t count, ConfigGuess *guess)
{
    Bytes names = {0};
    for (size_t i = 1; i <= count; i++)
        bytes_print(&names, "%sscore_%zu", i > 1 ? "," : "", i);
    settings_append(&guess->sections, "labels", names.data, "a name for each score of the list");
    bytes_free(&names);
}

static void append_model(const Probe *probe, Objective objective, ConfigGuess *guess)
{
    static const char *const REASONS[] = {
        [OBJECTIVE_MULTI_LABEL] = "a text may have several labels, or none",
        [OBJECTIVE_REGRESSION] = "the labels are scores",
        [OBJECTIVE_RERANKER] = "each passage is labelled with its relevance to a query"};
    if (objective == OBJECTIVE_RERANKER &&
        language_detect((Slice){probe->text.data, probe->text.size}) == TEXT_ENGLISH) {
        bytes_print(&guess->sections, "\n[model]\n");
        settings_append(&guess->sections, "init", "hf:cross-encoder/ms-marco-MiniLM-L6-v2",
                        "a reranker for English");
    } else {
        text_append_pretrained(probe, guess);
    }
    if (objective != OBJECTIVE_SINGLE_LABEL)
        settings_append(&guess->sections, "objective", CHOICE_NAME(OBJECTIVE_CHOICES, objective),
                        REASONS[objective]);
    if (objective == OBJECTIVE_REGRESSION && probe->most_labels > 1 && !probe->config.model.labels)
        append_score_names(probe->most_labels, guess);
}

bool classify_guess(const InitRequest *request, ConfigGuess *guess, Error *error)
{
    Probe probe = {0};
    Choice choice = choose_columns(request);
    bool guessed = read_sample(&probe, request, &choice, error);
    if (guessed) {
        Objective objective = review_labels(&probe, &choice, guess);
        if (objective != OBJECTIVE_SINGLE_LABEL)
            keep_id(request, &probe);
        text_append_data(&probe, request, guess);
        append_model(&probe, objective, guess);
        bytes_print(&guess->sections, "%s", TRAIN_SECTION);
    }
    probe_free(&probe);
    return guessed;
}
