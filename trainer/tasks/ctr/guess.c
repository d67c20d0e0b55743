/* Guesses the config for a click log. It reads a sample twice through the ordinary data loader:
 * once with no fields, to learn the format and the names, and once with every name as a category,
 * to see the values. So it accepts every input that training does. */
#include "trainer/tasks/ctr/commands.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/tasks/ctr/column.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLE_ROWS = 50000, SAMPLE_IDS = 4 << 20, MOST_ALTERNATIVES = 12 };

/* Real features seldom reach this AUC alone. */
static const double SUSPICIOUS_AUC = 0.85;

typedef struct Sampled {
    const InitRequest *request;
    KeyNames key_names;
    char format[16];
    bool has_header;
    Examples sample;
    uint64_t rows, bad;
    Column *columns;
    size_t count;
    Bytes notes; /* comment lines that open [fields] */
} Sampled;

static bool is_format(const Sampled *sampled, const char *one, const char *other, const char *third)
{
    return string_equals(sampled->format, one) || string_equals(sampled->format, other) ||
           (third && string_equals(sampled->format, third));
}

static bool keep_batch(void *context, const Batch *batch, Error *error)
{
    (void)error;
    Sampled *sampled = context;
    sampled->bad += batch->gap_count;
    sampled->rows += batch->examples.count;
    if (sampled->sample.offsets)
        examples_append(&sampled->sample, &batch->examples, 0, batch->examples.count);
    return true;
}

static bool read_sample(Sampled *sampled, const Schema *schema, Error *error)
{
    Browsing browsing = {.decoding = {.config = sampled->request->config,
                                      .schema = schema,
                                      .observer = &sampled->key_names.observer},
                         .names = sampled->request->inputs,
                         .most = MINIMUM(SAMPLE_ROWS, SAMPLE_IDS / (schema->count + 1)),
                         .each = keep_batch,
                         .context = sampled};
    sampled->rows = sampled->bad = 0;
    bool read = browse(&browsing, error);
    memcpy(sampled->format, browsing.layout.format, sizeof sampled->format);
    sampled->has_header = browsing.layout.columns.count;
    browsing_free(&browsing);
    return read;
}

static void add_column(Sampled *sampled, const char *name)
{
    for (size_t i = 0; i < sampled->count; i++)
        if (!strcasecmp(sampled->columns[i].name, name))
            return;
    if (*name)
        sampled->columns[sampled->count++] = (Column){.name = name};
    else
        bytes_print(&sampled->notes, "# A column without a name is ignored.\n");
}

static int compare_names(const void *one, const void *other)
{
    return strverscmp(((const Column *)one)->name, ((const Column *)other)->name);
}

/* In vw, libsvm and libffm the format defines the label, and everything else is ids with
 * values. */
static void list_sparse_fields(Sampled *sampled)
{
    const Strings *names = &sampled->key_names.names;
    bool is_libsvm = string_equals(sampled->format, "libsvm");
    add_column(sampled,
               json_object_get(sampled->key_names.known_names, "label") ? "the label" : "label");
    column_decide(sampled->columns, "label", "what each line starts with");
    for (size_t i = 0; i < (is_libsvm ? 1 : names->count); i++)
        add_column(sampled, is_libsvm ? "features" : names->items[i]);
    qsort(sampled->columns + 1, sampled->count - 1, sizeof(Column), compare_names);
    for (size_t i = 1; i < sampled->count; i++)
        column_decide(&sampled->columns[i], "categories", "%s, scaled by their values",
                      is_libsvm                              ? "all the indices"
                      : string_equals(sampled->format, "vw") ? "a namespace's features"
                                                             : "a field's indices");
}

static bool measure_columns(Sampled *sampled, Error *error)
{
    Config listed = {0};
    Schema schema = {0};
    bool measured = true;
    for (size_t i = 0; i < sampled->key_names.names.count; i++)
        add_column(sampled, sampled->key_names.names.items[i]);
    for (size_t i = 0; measured && i < sampled->count; i++)
        measured =
            config_add(&listed, "fields", sampled->columns[i].name, "category", "init", error);
    measured = measured && schema_build(&schema, &listed, error);
    examples_init(&sampled->sample, &schema);
    measured = measured && read_sample(sampled, &schema, error);
    for (size_t i = 0; measured && i < sampled->count; i++)
        column_measure(&sampled->columns[i], &sampled->sample, (uint16_t)i, &sampled->key_names);
    schema_free(&schema);
    config_free(&listed);
    return measured;
}

/* How likely the column is to be the label. Its name counts most, then having yes-or-no values,
 * then being the first or last column. */
static int label_score(const Sampled *sampled, size_t index)
{
    const Column *column = &sampled->columns[index];
    if (!column_could_be_label(column))
        return 0;
    return 1 + 8 * column_label_rank(column) + 4 * column->is_boolean + 2 * (index == 0) +
           (index + 1 == sampled->count);
}

static Column *choose_label(Sampled *sampled, Error *error)
{
    const char *named = sampled->request->label;
    size_t best = 0, equals = 0, alternative_count = 0;
    for (size_t i = 0; i < sampled->count; i++)
        if (named ? !strcasecmp(sampled->columns[i].name, named)
                  : label_score(sampled, i) > label_score(sampled, best))
            best = i;
    Bytes alternatives = {0};
    for (size_t i = 0; i < sampled->count; i++) {
        equals += i != best && label_score(sampled, i) == label_score(sampled, best);
        bool is_alternative =
            label_score(sampled, i) && (column_sounds_like_outcome(&sampled->columns[i]) ||
                                        !column_label_rank(&sampled->columns[best]));
        if (i != best && is_alternative && alternative_count++ < MOST_ALTERNATIVES)
            bytes_print(&alternatives, "%s%.60s", alternatives.size ? ", " : "",
                        sampled->columns[i].name);
    }
    Column *label = &sampled->columns[best];
    bool found = named ? !strcasecmp(label->name, named) : label_score(sampled, best) && !equals;
    if (!found && named)
        error_usage(error, "--label: there is no column \"%s\"", named);
    else if (!found)
        error_usage(error, label_score(sampled, best) ? "cannot tell which column is the label"
                                                      : "no column looks like a click label");
    if (!found)
        error_hint(error, "Name it with --label NAME.%s%s%s%s",
                   label_score(sampled, best) || alternatives.size ? " These have two values: "
                                                                   : "",
                   label_score(sampled, best) ? label->name : "",
                   label_score(sampled, best) && alternatives.size ? ", " : "",
                   alternatives.size ? alternatives.data : "");
    if (found && alternatives.size) {
        log_warning("taking %s as the label, but it could also be: %s%s", label->name,
                    alternatives.data, alternative_count > MOST_ALTERNATIVES ? ", ..." : "");
        for (char *at = alternatives.data; *at; at++)
            *at = (char)(iscntrl((unsigned char)*at) ? ' ' : *at);
        bytes_print(&sampled->notes,
                    "# These could also be the label (--label NAME): %s\n"
                    "# Any that is known only after the event must be set to ignore.\n",
                    alternatives.data);
    }
    bytes_free(&alternatives);
    return found ? label : NULL;
}

/* A job has at most one time, one id and one weight. The column with the most distinct values
 * keeps the role. */
static void keep_one(Sampled *sampled, const char *role)
{
    Column *kept = NULL;
    for (Column *column = sampled->columns; column < sampled->columns + sampled->count; column++) {
        if (strncmp(column->role, role, strlen(role)) != 0)
            continue;
        Column *dropped = kept && kept->distinct >= column->distinct ? column : kept;
        kept = dropped == column ? kept : column;
        if (dropped)
            column_decide(dropped, "ignore", "a second %s", role);
    }
}

static bool guess_roles(Sampled *sampled, Error *error)
{
    if (!sampled->count)
        return error_set(error, "it has no columns");
    Column *label = choose_label(sampled, error);
    float *labels = memory_allocate(sampled->sample.count, sizeof *labels);
    bool guessed = label && column_make_label(label, labels, error);
    for (Column *column = sampled->columns; guessed && column < sampled->columns + sampled->count;
         column++) {
        if (column != label)
            column_guess(column, labels, is_format(sampled, "slot", "multislot", "tensors"));
        if (column->auc >= SUSPICIOUS_AUC)
            log_warning(
                "%s alone predicts the label suspiciously well (AUC %.3f); if it is known only "
                "after the event, set it to ignore",
                column->name, column->auc);
    }
    free(labels);
    if (guessed) {
        sampled->bad += label->rows - label->present;
        keep_one(sampled, "time");
        keep_one(sampled, "id");
        keep_one(sampled, "weight");
    }
    return guessed;
}

static void append_sections(Bytes *out, const Sampled *sampled)
{
    bool has_time = false, is_small = sampled->rows < SAMPLE_ROWS / 10;
    bytes_print(out, "\n[fields]\n%s", sampled->notes.size ? sampled->notes.data : "");
    for (const Column *column = sampled->columns; column < sampled->columns + sampled->count;
         column++) {
        if (column->auc >= SUSPICIOUS_AUC)
            bytes_print(out,
                        "# WARNING: the next field alone predicts the label suspiciously well (AUC "
                        "%.3f). Is it a leak?\n",
                        column->auc);
        guess_append_setting(out, column->name, column->role, column->reason);
        has_time |= !strncmp(column->role, "time", 4);
    }
    bytes_print(out, "\n[model]\n");
    guess_append_setting(out, "type", string_equals(sampled->format, "vw") ? "linear" : "wide_deep",
                         string_equals(sampled->format, "vw") ? "or wide_deep" : "or linear");
    bytes_print(out, "\n[train]\n");
    guess_append_setting(out, "batch_size", is_small ? "32" : "256",
                         is_small ? "small, as the data are" : NULL);
    guess_append_setting(out, "epochs", is_small ? "3" : "1", "more passes soon overfit ids");
    guess_append_setting(out, "shuffle", has_time ? "false" : "true",
                         has_time ? "the rows have times, so their order may matter"
                                  : "in case the rows are sorted");
}

static void append_data(Bytes *out, const Sampled *sampled)
{
    const Config *config = sampled->request->config;
    bytes_print(
        out,
        "# test = FILE, or dev_share = 0.1, measures the model on data that it has not seen.\n");
    if (!config->data.format) {
        const char *header =
            sampled->has_header ? " with a header" : " with no header, so fields match by order";
        char *found = string_format("this input is %s%s", sampled->format,
                                    is_format(sampled, "csv", "tsv", NULL) ? header : "");
        guess_append_setting(out, "format", "auto", found);
        free(found);
    }
    bool has_limit = false;
    for (const Setting *at = config->settings; at < config->settings + config->setting_count; at++)
        has_limit |= !strcmp(at->section, "data") && !strcmp(at->key, "max_bad");
    if (sampled->bad && !has_limit)
        bytes_print(out, "# %zu records of the sample are bad. To skip them, set max_bad = 1%%\n",
                    (size_t)sampled->bad);
}

/* A folder with the name of the input, up to its first dot. */
static char *name_output(const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash && slash[1] ? slash + 1 : path;
    int stem = 0;
    while (isalnum((unsigned char)name[stem]) || name[stem] == '_' || name[stem] == '-')
        stem++;
    return stem ? string_format("out/%.*s", stem, name) : string_copy("out/job");
}

static bool guess_columns(Sampled *sampled, Error *error)
{
    if (!read_sample(sampled, &(Schema){0}, error))
        return false;
    sampled->columns = memory_allocate(sampled->key_names.names.count + 2, sizeof(Column));
    if (!is_format(sampled, "vw", "libsvm", "libffm"))
        return measure_columns(sampled, error) && guess_roles(sampled, error);
    list_sparse_fields(sampled);
    return true;
}

bool ctr_guess(const InitRequest *request, ConfigGuess *guess, Error *error)
{
    Sampled sampled = {.request = request};
    key_names_init(&sampled.key_names, true);
    bool guessed = guess_columns(&sampled, error);
    if (guessed) {
        guess->records = sampled.rows;
        guess->output = name_output(request->inputs->items[0]);
        append_data(&guess->data, &sampled);
        append_sections(&guess->sections, &sampled);
    }
    for (size_t i = 0; i < sampled.count; i++)
        column_free(&sampled.columns[i]);
    free(sampled.columns);
    bytes_free(&sampled.notes);
    examples_free(&sampled.sample);
    key_names_free(&sampled.key_names);
    return guessed;
}
