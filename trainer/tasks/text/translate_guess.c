#include "trainer/tasks/text/translate_guess.h"

#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/tasks/init/settings.h"
#include "trainer/tasks/init/words.h"
#include "trainer/tasks/text/guess.h"

#include <stdlib.h>

static const char SECTIONS[] =
    "\n[model]\nlayers = 4\nwidth = 128\nfeed_forward = 256\nnorm = pre\nmerges = 4000\n"
    "dropout = 0.2\n"
    "\n[train]\nbatch_tokens = 2048\nepochs = 30\nlearning_rate = 0.004\nbeta2 = 0.98\n"
    "warmup = 10%\nschedule = linear\nsmoothing = 0.1\n";

/* What the suffixes of aligned files, and the names of columns, call the two sides. */
static const char SIDES[] = "en de fr es it pt nl cs ru zh ja ko ar hi tr pl ro fi sv vi uk et "
                            "src tgt trg source target ";

static bool has_usual_records(Probe *probe, const InitRequest *request)
{
    bool has_label =
        request->label || (!request->is_named && column_sample_find(request->sample, "label"));
    return !has_label && probe_read_usual(probe, request) &&
           probe_mostly(probe, request->is_named ? probe->with_two_texts : probe->pairs);
}

static bool is_named_side(const Column *column)
{
    const char *name = column->bare_name, *dot = strrchr(name, '.');
    return name_is(dot ? dot + 1 : name, SIDES) || !strncmp(name, "translation.", 12);
}

/* Unless the user has named the task, a few sentences that repeat are taken for labels. */
static bool may_be_side(const Column *column, bool is_named_task)
{
    bool varies = is_named_task || 2 * column->distinct > column->rows;
    if (!is_named_side(column))
        return column_is_prose(column) && varies;
    return column_is_prose(column) ||
           (column->most == 1 && column->words >= column->total && varies);
}

/* Two columns of text, and beside them nothing that could be a label. */
static bool choose_columns(const InitRequest *request, Column *sides[2])
{
    const ColumnSample *sample = request->sample;
    size_t count = 0;
    for (Column *column = sample->columns; column < sample->columns + sample->count; column++) {
        bool is_side = may_be_side(column, request->is_named);
        if (is_side && count < 2)
            sides[count++] = column;
        else if (!text_column_is_idle(column) && !request->is_named &&
                 !(is_side && is_named_side(column)))
            return false;
    }
    if (count < 2 || request->label)
        return false;
    return request->is_named || is_named_side(sides[1]) ||
           !(column_label_rank(sides[0]) || column_label_rank(sides[1]));
}

/* The one file whose name differs from this one's only in its language, as train.de.gz does from
 * train.en.gz. NULL if there is none, or more than one. The caller frees it. */
static char *find_sibling(const char *path)
{
    const char *slash = strrchr(path, '/'), *suffix = NULL;
    for (const char *dot = slash ? slash : path; (dot = strchr(dot, '.')); dot++)
        if (words_include(SIDES, (Slice){dot + 1, strcspn(dot + 1, ".")}))
            suffix = dot + 1;
    char *found = NULL;
    size_t count = 0;
    for (Slice rest = {SIDES, strlen(SIDES)}; suffix && rest.size;) {
        Slice side = slice_take(&rest, ' ');
        char *other = string_format("%.*s%.*s%s", (int)(suffix - path), path, (int)side.size,
                                    side.text, strchrnul(suffix, '.'));
        if (strcmp(other, path) != 0 && file_exists(other) && !count++)
            found = other;
        else
            free(other);
    }
    if (count == 1)
        return found;
    free(found);
    return NULL;
}

static bool has_plain_lines(Probe *probe, const InitRequest *request, char *input)
{
    return probe_read_lines(probe, request, input) && !probe_mostly(probe, probe->with_two_texts) &&
           !strstr(probe->text.data, "__label__");
}

/* Plain sentences also split at spaces or commas, but not evenly. */
static bool is_table(const ColumnSample *sample)
{
    if (column_sample_is_sparse(sample))
        return true;
    return sample->count > 1 && 10 * sample->bad < sample->rows &&
           !separator_is(sample->layout.separator, ' ');
}

/* The file of translations for an input of plain lines: data.train_target, the second of two
 * inputs, or the first input's sibling. NULL if there is none. The caller frees it. */
static char *find_target(Probe *probe, const InitRequest *request)
{
    const Strings *inputs = request->inputs, *stated = &request->config->data.train_target;
    char *target = NULL;
    if (request->label || (!stated->count && is_table(request->sample)))
        return NULL;
    if (stated->count)
        target = string_copy(stated->items[0]);
    else if (inputs->count == 1)
        target = find_sibling(inputs->items[0]);
    else if (inputs->count == 2)
        target = string_copy(inputs->items[1]);
    Probe other = {0};
    bool is_aligned = target && has_plain_lines(probe, request, inputs->items[0]) &&
                      (stated->count || (has_plain_lines(&other, request, target) &&
                                         other.records == probe->records));
    probe_free(&other);
    if (is_aligned)
        return target;
    probe_free(probe);
    free(target);
    return NULL;
}

bool translate_recognises(const InitRequest *request)
{
    Probe probe = {0};
    Column *sides[2];
    char *target = find_target(&probe, request);
    bool found = target || choose_columns(request, sides) || has_usual_records(&probe, request);
    probe_free(&probe);
    free(target);
    return found;
}

static void append_target(const InitRequest *request, const char *target, ConfigGuess *guess)
{
    if (request->config->data.train_target.count)
        return;
    log_info("taking %s for the translations of %s", target, request->inputs->items[0]);
    guess->train_count = 1;
    settings_append(&guess->data, "train_target", target, "line by line, the translations");
}

/* A file of pairs between tabs needs no [fields], unless a header names its languages. */
static bool read_pairs(Probe *probe, const InitRequest *request, Error *error)
{
    Column *sides[2];
    bool has_columns = choose_columns(request, sides);
    if (has_usual_records(probe, request)) {
        bool misreads_table = has_columns && !strcmp(probe->layout.format, "parallel") &&
                              (request->sample->count > 2 || is_named_side(sides[0]));
        if (!misreads_table)
            return true;
    }
    probe_free(probe);
    if (!has_columns)
        return text_refuse_sample(request, "a text and its translation, or two aligned files",
                                  error);
    column_decide(sides[0], "text", "the source");
    column_decide(sides[1], "text", "its translation");
    return probe_read_columns(probe, request, error);
}

bool translate_guess(const InitRequest *request, ConfigGuess *guess, Error *error)
{
    Probe probe = {0};
    char *target = find_target(&probe, request);
    bool guessed = target || read_pairs(&probe, request, error);
    if (target)
        append_target(request, target, guess);
    if (guessed) {
        text_append_data(&probe, request, guess);
        bytes_print(&guess->sections, "%s", SECTIONS);
    }
    probe_free(&probe);
    free(target);
    return guessed;
}
