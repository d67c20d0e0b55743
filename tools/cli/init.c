/* Writes a config for a file. It reads a sample twice through the ordinary reader: once with no
 * fields, to learn the format and the names, and once with every name as a category, to see the
 * values. So it handles whatever training does. */
#include "tools/cli/command.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/sources/sources.h"
#include "trainer/tasks/ctr/column.h"
#include "tools/cli/texts.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLE_ROWS = 50000, SAMPLE_IDS = 4 << 20, COMMENT_COLUMN = 36, MOST_RIVALS_SHOWN = 12 };

/* Real features seldom reach this AUC alone. */
static const double SUSPICIOUS_POWER = 0.85;

typedef struct Survey {
    const Arguments *arguments;
    Config config;
    KeyNames key_names;
    const char *format;
    bool has_header;
    Examples sample;
    uint64_t rows, bad;
    Column *columns;
    size_t count;
    Bytes notes; /* comment lines that open [fields] */
} Survey;

static bool is_format(const Survey *survey, const char *one, const char *other, const char *third)
{
    return string_equals(survey->format, one) || string_equals(survey->format, other) ||
           (third && string_equals(survey->format, third));
}

static bool keep_batch(void *context, const Batch *batch, Error *error)
{
    (void)error;
    Survey *survey = context;
    survey->bad += batch->gap_count;
    survey->rows += batch->examples.count;
    if (survey->sample.offsets)
        examples_append(&survey->sample, &batch->examples, 0, batch->examples.count);
    return true;
}

static bool read_sample(Survey *survey, const Schema *schema, Error *error)
{
    Browsing browsing = {.decoding = {.config = &survey->config,
                                      .schema = schema,
                                      .observer = &survey->key_names.observer},
                         .names = &survey->arguments->operands,
                         .most = MINIMUM(SAMPLE_ROWS, SAMPLE_IDS / (schema->count + 1)),
                         .each = keep_batch,
                         .context = survey};
    survey->rows = survey->bad = 0;
    bool read = browse(&browsing, error);
    survey->format = browsing.format;
    survey->has_header = browsing.columns.count;
    strings_free(&browsing.columns);
    return read;
}

static void add_column(Survey *survey, const char *name)
{
    for (size_t i = 0; i < survey->count; i++)
        if (!strcasecmp(survey->columns[i].name, name))
            return;
    if (*name)
        survey->columns[survey->count++] = (Column){.name = name};
    else
        bytes_print(&survey->notes, "# A column without a name is ignored.\n");
}

static int compare_names(const void *one, const void *other)
{
    return strverscmp(((const Column *)one)->name, ((const Column *)other)->name);
}

/* These formats say for themselves what is the label, and all the rest are ids with values. */
static void list_sparse_fields(Survey *survey)
{
    const Strings *names = &survey->key_names.names;
    bool is_libsvm = string_equals(survey->format, "libsvm");
    add_column(survey,
               json_object_get(survey->key_names.known_names, "label") ? "the label" : "label");
    column_decide(survey->columns, "label", "what each line starts with");
    for (size_t i = 0; i < (is_libsvm ? 1 : names->count); i++)
        add_column(survey, is_libsvm ? "features" : names->items[i]);
    qsort(survey->columns + 1, survey->count - 1, sizeof(Column), compare_names);
    for (size_t i = 1; i < survey->count; i++)
        column_decide(&survey->columns[i], "categories", "%s, scaled by their values",
                      is_libsvm                             ? "all the indices"
                      : string_equals(survey->format, "vw") ? "a namespace's features"
                                                            : "a field's indices");
}

static bool measure_columns(Survey *survey, Error *error)
{
    Schema schema = {0};
    bool measured = true;
    for (size_t i = 0; i < survey->key_names.names.count; i++)
        add_column(survey, survey->key_names.names.items[i]);
    for (size_t i = 0; measured && i < survey->count; i++)
        measured = config_add(&survey->config, "fields", survey->columns[i].name, "category",
                              "init", error);
    measured = measured && schema_build(&schema, &survey->config, error);
    examples_init(&survey->sample, &schema);
    measured = measured && read_sample(survey, &schema, error);
    for (size_t i = 0; measured && i < survey->count; i++)
        column_measure(&survey->columns[i], &survey->sample, (uint16_t)i, &survey->key_names);
    schema_free(&schema);
    return measured;
}

/* By name; then yes-or-no values; then by standing first or last. */
static int label_merit(const Survey *survey, size_t index)
{
    const Column *column = &survey->columns[index];
    if (!column_could_be_label(column))
        return 0;
    return 1 + 8 * column_label_rank(column) + 4 * column->is_truth + 2 * (index == 0) +
           (index + 1 == survey->count);
}

static Column *choose_label(Survey *survey, Error *error)
{
    const char *named = arguments_flag(survey->arguments, "--label");
    size_t best = 0, equals = 0, rival_count = 0;
    for (size_t i = 0; i < survey->count; i++)
        if (named ? !strcasecmp(survey->columns[i].name, named)
                  : label_merit(survey, i) > label_merit(survey, best))
            best = i;
    Bytes rivals = {0};
    for (size_t i = 0; i < survey->count; i++) {
        equals += i != best && label_merit(survey, i) == label_merit(survey, best);
        bool is_rival =
            label_merit(survey, i) && (column_sounds_like_outcome(&survey->columns[i]) ||
                                       !column_label_rank(&survey->columns[best]));
        if (i != best && is_rival && rival_count++ < MOST_RIVALS_SHOWN)
            bytes_print(&rivals, "%s%.60s", rivals.size ? ", " : "", survey->columns[i].name);
    }
    Column *label = &survey->columns[best];
    bool found = named ? !strcasecmp(label->name, named) : label_merit(survey, best) && !equals;
    if (!found && named)
        error_usage(error, "--label: there is no column \"%s\"", named);
    else if (!found)
        error_usage(error, label_merit(survey, best) ? "cannot tell which column is the label"
                                                     : "no column looks like a click label");
    if (!found)
        error_hint(error, "Name it with --label NAME.%s%s%s%s",
                   label_merit(survey, best) || rivals.size ? " These have two values: " : "",
                   label_merit(survey, best) ? label->name : "",
                   label_merit(survey, best) && rivals.size ? ", " : "",
                   rivals.size ? rivals.data : "");
    if (found && rivals.size) {
        log_warning("taking %s as the label, but it could also be: %s%s", label->name, rivals.data,
                    rival_count > MOST_RIVALS_SHOWN ? ", ..." : "");
        for (char *at = rivals.data; *at; at++)
            *at = (char)(iscntrl((unsigned char)*at) ? ' ' : *at);
        bytes_print(&survey->notes,
                    "# These could also be the label (--label NAME): %s\n"
                    "# Any that is known only after the event must be set to ignore.\n",
                    rivals.data);
    }
    bytes_free(&rivals);
    return found ? label : NULL;
}

/* A job has one time and one id. The finest keeps the role. */
static void keep_one(Survey *survey, const char *role)
{
    Column *kept = NULL;
    for (Column *column = survey->columns; column < survey->columns + survey->count; column++) {
        if (strncmp(column->role, role, strlen(role)) != 0)
            continue;
        Column *dropped = kept && kept->distinct >= column->distinct ? column : kept;
        kept = dropped == column ? kept : column;
        if (dropped)
            column_decide(dropped, "ignore", "a second %s", role);
    }
}

static bool guess_roles(Survey *survey, Error *error)
{
    Column *label =
        survey->count ? choose_label(survey, error) : (error_set(error, "it has no columns"), NULL);
    float *labels = memory_allocate(survey->sample.count, sizeof *labels);
    bool guessed = label && column_make_label(label, labels, error);
    for (Column *column = survey->columns; guessed && column < survey->columns + survey->count;
         column++) {
        if (column != label)
            column_guess(column, labels, is_format(survey, "slot", "multislot", "tensors"));
        if (column->power >= SUSPICIOUS_POWER)
            log_warning(
                "%s alone predicts the label suspiciously well (AUC %.3f); if it is known only "
                "after the event, set it to ignore",
                column->name, column->power);
    }
    free(labels);
    if (guessed) {
        survey->bad += label->rows - label->present;
        keep_one(survey, "time");
        keep_one(survey, "id");
        keep_one(survey, "weight");
    }
    return guessed;
}

/* The comment's text may come from the data, and must stay on its line. */
static void append_setting(Bytes *out, const char *key, const char *value, const char *comment)
{
    size_t start = out->size;
    config_append_quoted(out, key, true);
    bytes_print(out, " = ");
    config_append_quoted(out, value, false);
    if (comment)
        bytes_print(out, "%*s # ",
                    (int)(COMMENT_COLUMN - MINIMUM(out->size - start, COMMENT_COLUMN)), "");
    for (const char *at = comment; at && *at; at++)
        bytes_append(out, iscntrl((unsigned char)*at) ? " " : at, 1);
    bytes_print(out, "\n");
}

static void append_data(Bytes *out, const Survey *survey)
{
    const Arguments *arguments = survey->arguments;
    const char *path = arguments->operands.items[0], *slash = strrchr(path, '/'),
               *name = slash && slash[1] ? slash + 1 : path;
    size_t stem = 0;
    while (isalnum((unsigned char)name[stem]) || name[stem] == '_' || name[stem] == '-')
        stem++;
    char *output = string_format("out/%.*s", stem ? (int)stem : 3, stem ? name : "job");
    char *found = string_format("this input is %s%s", survey->format,
                                !is_format(survey, "csv", "tsv", NULL) ? ""
                                : survey->has_header                   ? " with a header"
                                                     : " with no header, so fields match by order");
    bytes_print(out, "\n[job]\ntask = ctr\n");
    append_setting(out, "output", output, NULL);
    bytes_print(out, "\n[data]\n");
    for (size_t i = 0; i < arguments->operands.count; i++)
        append_setting(out, "train", arguments->operands.items[i], NULL);
    bytes_print(
        out,
        "# test = FILE, or dev_share = 0.1, measures the model on data that it has not seen.\n");
    if (!survey->config.data.format)
        append_setting(out, "format", "auto", found);
    free(output);
    free(found);

    bool has_limit = false;
    for (const Setting *at = survey->config.settings;
         at < survey->config.settings + survey->config.setting_count; at++)
        if (at->overriding && !strcmp(at->section, "data")) {
            append_setting(out, at->key, at->value, NULL);
            has_limit |= !strcmp(at->key, "max_bad");
        }
    if (survey->bad && !has_limit)
        bytes_print(out, "# %zu records of the sample are bad. To skip them, set max_bad = 1%%\n",
                    (size_t)survey->bad);
}

static void append_config(Bytes *out, const Survey *survey)
{
    bool has_time = false, is_small = survey->rows < SAMPLE_ROWS / 10;
    bytes_print(out,
                "# Written by `pipeline init` from %zu records. Every role is a guess, so read "
                "them over.\n",
                (size_t)survey->rows);
    append_data(out, survey);
    bytes_print(out, "\n[fields]\n%s", survey->notes.size ? survey->notes.data : "");
    for (const Column *column = survey->columns; column < survey->columns + survey->count;
         column++) {
        if (column->power >= SUSPICIOUS_POWER)
            bytes_print(out,
                        "# WARNING: the next field alone predicts the label suspiciously well (AUC "
                        "%.3f). Is it a leak?\n",
                        column->power);
        append_setting(out, column->name, column->role, column->reason);
        has_time |= !strncmp(column->role, "time", 4);
    }
    bytes_print(out, "\n[model]\n");
    append_setting(out, "type", string_equals(survey->format, "vw") ? "linear" : "wide_deep",
                   string_equals(survey->format, "vw") ? "or wide_deep" : "or linear");
    bytes_print(out, "\n[train]\n");
    append_setting(out, "batch_size", is_small ? "32" : "256",
                   is_small ? "small, as the data are" : NULL);
    append_setting(out, "epochs", is_small ? "3" : "1", "more passes soon overfit ids");
    append_setting(out, "shuffle", has_time ? "false" : "true",
                   has_time ? "the rows have times, so their order may matter"
                            : "in case the rows are sorted");
}

static bool check_request(const Arguments *arguments, Config *config, Error *error)
{
    const char *task = arguments_flag(arguments, "--task");
    Inputs inputs = {0};
    bool valid = (!task || config_add(config, "job", "task", task, "--task", error)) &&
                 arguments_config(arguments, config, error) &&
                 sources_expand(&arguments->operands, config, false, &inputs, error);
    for (size_t i = 0; valid && i < inputs.count; i++)
        valid = !inputs.items[i].once ||
                error_usage(error, "%s can be read only once; save some of it to a file",
                            inputs.items[i].name);
    inputs_free(&inputs);
    config->data.max_bad = (Amount){.count = UINT64_MAX};
    config->data.readers = 1;
    return valid;
}

static bool describe_clicks(Survey *survey, Bytes *text, Error *error)
{
    if (!read_sample(survey, &(Schema){0}, error))
        return false;
    survey->columns = memory_allocate(survey->key_names.names.count + 2, sizeof(Column));
    if (is_format(survey, "vw", "libsvm", "libffm"))
        list_sparse_fields(survey);
    else if (!measure_columns(survey, error) || !guess_roles(survey, error))
        return false;
    append_config(text, survey);
    return true;
}

static bool run(const Arguments *arguments, Error *error)
{
    Survey survey = {.arguments = arguments};
    Bytes text = {0};
    key_names_init(&survey.key_names, true);
    bool done = check_request(arguments, &survey.config, error) &&
                texts_init(arguments, &survey.config, &text, error) &&
                (text.size || describe_clicks(&survey, &text, error));
    done = done && command_print(text.data, text.size, error);
    bytes_free(&text);
    for (size_t i = 0; i < survey.count; i++)
        column_free(&survey.columns[i]);
    free(survey.columns);
    bytes_free(&survey.notes);
    examples_free(&survey.sample);
    key_names_free(&survey.key_names);
    config_free(&survey.config);
    return done;
}

const Command command_init = {"init",
                              "DATA [--label NAME] [--task TASK]",
                              "Looks at a file, and prints a commented config that trains on it.",
                              {"--label=", "--task="},
                              1,
                              SIZE_MAX,
                              run};
