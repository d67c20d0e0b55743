#include "trainer/tasks/text/mrc_guess.h"

#include "pipeline/base/memory.h"
#include "trainer/tasks/init/settings.h"
#include "trainer/tasks/init/words.h"
#include "trainer/tasks/text/guess.h"

enum { MOST_ROWS_SEARCHED = 200 };

static const char TRAIN_SECTION[] =
    "\n[train]\nbatch_size = 16\nepochs = 2\nlearning_rate = 5e-5\nwarmup = 10%\n"
    "schedule = linear\n";

typedef struct Choice {
    Column *question, *context, *answer, *offset;
} Choice;

/* Only some of the records need an offset, since a question may have no answer. */
static bool has_usual_records(Probe *probe, const InitRequest *request)
{
    if (request->label || !probe_read_usual(probe, request))
        return false;
    if (request->is_named)
        return probe_mostly(probe, probe->with_two_texts);
    return 4 * probe->with_offset > probe->records;
}

/* Whether most of its values occur in the context of their row. */
static bool quotes_context(const Column *column, const Column *context)
{
    size_t rows = 0, found = 0;
    for (size_t row = 0; row < MINIMUM(column->rows, MOST_ROWS_SEARCHED); row++) {
        if (!column->firsts[row] || !context->firsts[row])
            continue;
        rows++;
        found += strstr(context->firsts[row]->text, column->firsts[row]->text) != NULL;
    }
    return 2 * found > rows;
}

/* For a table with other names than SQuAD's, or with no offsets. */
static bool choose_columns(const ColumnSample *sample, Choice *choice)
{
    Column *const end = sample->columns + sample->count;
    *choice = (Choice){0};
    for (Column *column = sample->columns; column < end; column++) {
        if (name_has(column->bare_name, "start offset ") && column->integers == column->total)
            choice->offset = column;
        else if (name_ends_with(column->bare_name, "question query q ") && column->most == 1)
            choice->question = column;
        else if (column_is_prose(column) &&
                 (!choice->context || column->words > choice->context->words))
            choice->context = column;
    }
    for (Column *column = sample->columns; choice->context && column < end; column++)
        if (column != choice->context && column != choice->offset && !choice->answer &&
            name_has(column->bare_name, "answer answers span ") &&
            quotes_context(column, choice->context))
            choice->answer = column;
    return choice->question && choice->answer;
}

bool mrc_recognises(const InitRequest *request)
{
    Probe probe = {0};
    Choice choice;
    bool found = has_usual_records(&probe, request) ||
                 (!request->label && choose_columns(request->sample, &choice));
    probe_free(&probe);
    return found;
}

/* [fields] has to list the question before the context. */
static void give_roles(Choice *choice)
{
    column_give_role(choice->question, "text");
    column_give_role(choice->context, "text");
    column_give_role(choice->answer, "answer");
    if (choice->offset)
        column_give_role(choice->offset, "offset");
    if (choice->question > choice->context) {
        Column context = *choice->context;
        *choice->context = *choice->question;
        *choice->question = context;
    }
}

static bool is_usual(const Probe *probe, const Column *column)
{
    return !column || schema_find(&probe->schema, column->name, strlen(column->name));
}

static bool read_sample(Probe *probe, const InitRequest *request, Error *error)
{
    bool has_usual = has_usual_records(probe, request);
    if (has_usual && probe->with_offset)
        return true;
    Choice choice;
    if (!choose_columns(request->sample, &choice))
        return has_usual ||
               text_refuse_sample(request, "a question, a context and an answer within it", error);
    if (probe->with_answer && is_usual(probe, choice.question) && is_usual(probe, choice.context) &&
        is_usual(probe, choice.offset))
        return true;
    probe_free(probe);
    Column *id = column_sample_find(request->sample, "id");
    if (id)
        column_give_role(id, "id");
    give_roles(&choice);
    return probe_read_columns(probe, request, error);
}

bool mrc_guess(const InitRequest *request, ConfigGuess *guess, Error *error)
{
    Probe probe = {0};
    bool guessed = read_sample(&probe, request, error);
    if (guessed) {
        text_append_data(&probe, request, guess);
        text_append_pretrained(&probe, guess);
        bytes_print(&guess->sections, "%s", TRAIN_SECTION);
    }
    if (guessed && probe.with_answer < probe.records) {
        bytes_print(&guess->sections, "\n[answer]\n");
        settings_append(&guess->sections, "null_threshold", "0", "some questions have no answer");
    }
    probe_free(&probe);
    return guessed;
}
