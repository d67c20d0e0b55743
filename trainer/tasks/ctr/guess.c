/* Guesses the config for a click log. */
#include "trainer/tasks/ctr/commands.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/sources/sources.h"
#include "trainer/tasks/ctr/guess_derived.h"
#include "trainer/tasks/ctr/guess_feature.h"
#include "trainer/tasks/ctr/guess_sparse.h"
#include "trainer/tasks/init/layout_settings.h"
#include "trainer/tasks/init/settings.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

/* Values above the first size train badly as they are. Those above the second are raw counts or
 * prices, whose buckets a linear model is slow to learn. */
static const float LARGE_VALUE = 10, RAW_VALUE = 1000;

/* With fewer rows, or fewer whose label is not the commonest, a tenth of them cannot tell the best
 * epoch. */
enum { FEWEST_ROWS_TO_STOP_EARLY = 1000, FEWEST_RARE_LABELS = 100 };

enum { FEWEST_ROWS_FOR_QUANTILES = 1000 };

static bool has_role(const Column *column, const char *role)
{
    return !strncmp(column->role, role, strlen(role));
}

/* A job has at most one time, one id and one weight. The column with the most distinct values
 * keeps the role, unless the user has given it to another. */
static void keep_one(const InitRequest *request, const char *role)
{
    ColumnSample *sample = request->sample;
    Column *kept = NULL;
    for (Column *column = sample->columns; column < sample->columns + sample->count; column++) {
        if (!has_role(column, role))
            continue;
        Column *dropped = column;
        if (!kept || settings_given(request->config, "fields", column->name) ||
            (column->distinct > kept->distinct &&
             !settings_given(request->config, "fields", kept->name))) {
            dropped = kept;
            kept = column;
        }
        if (dropped)
            column_decide(dropped, "ignore", "a second %s", role);
    }
}

static bool refuse_label(const Column *label, Error *error)
{
    if (label->most > 1) {
        error_usage(error, "%s has several values in a record, and a record is one example",
                    label->name);
        return error_hint(error, "data.explode makes an example of each.");
    }
    error_usage(error, "%s has %zu different values, and a click label has two", label->name,
                label->distinct);
    return error_hint(error,
                      "Say which are positive, as in 'fields.%s=label %s', or use --task classify "
                      "if there is a text to classify.",
                      label->name, label->numbers == label->total ? ">= NUMBER" : "VALUE");
}

static bool guess_roles(const InitRequest *request, LabelRule *rule, ConfigGuess *guess,
                        Error *error)
{
    ColumnSample *sample = request->sample;
    Column *label = guess_label_column(sample, request->label, error);
    if (!label)
        return false;
    const char *stated = settings_given(request->config, "fields", label->name);
    bool is_guessed = !stated || !strcasecmp(stated, "label");
    if (is_guessed && !guess_label_rule(label, true, rule))
        return refuse_label(label, error);

    float *labels = memory_allocate(sample->rows, sizeof *labels);
    size_t unlabelled = 0;
    for (size_t row = 0; row < sample->rows; row++) {
        labels[row] = is_guessed ? label_rule_apply(rule, label->firsts[row]) : NAN;
        unlabelled += !label->firsts[row] ||
                      (label->is_boolean && isnan(label_rule_apply(rule, label->firsts[row])));
    }
    for (Column *column = sample->columns; column < sample->columns + sample->count; column++) {
        if ((stated = settings_given(request->config, "fields", column->name)))
            column_decide(column, stated, "as it was given");
        else if (column != label)
            guess_feature(sample, column, labels);
    }
    free(labels);
    keep_one(request, "time");
    keep_one(request, "id");
    keep_one(request, "weight");

    if (sample->exploded)
        settings_append(&guess->data, "explode", sample->exploded,
                        "each element has a label, and is an example");
    if (sample->has_changes) {
        settings_append(&guess->data, "unlabelled", "skip", "a deletion has no values");
    } else if (unlabelled && !request->config->data.unlabelled) {
        log_warning("%zu of %zu records have no label in %s, so the config skips such records",
                    unlabelled, sample->rows, label->name);
        settings_append(&guess->data, "unlabelled", "skip", "some records have no label");
    }
    return true;
}

/* Whether the user has listed the columns of an input that has no names for them. */
static bool has_own_fields(const InitRequest *request)
{
    const ColumnSample *sample = request->sample;
    Schema schema = {0};
    bool has_own = !column_sample_has_names(sample) && !column_sample_is_sparse(sample) &&
                   schema_build(&schema, request->config, &(Error){0}) && schema.labels &&
                   !column_sample_find(sample, schema.fields[0].name);
    schema_free(&schema);
    return has_own;
}

static size_t count_rare_labels(const ColumnSample *sample)
{
    for (const Column *column = sample->columns; column < sample->columns + sample->count;
         column++) {
        if (!column->role || !(has_role(column, "label") || has_role(column, "target")))
            continue;
        size_t commonest = 0;
        for (size_t i = 0; i < column->distinct; i++)
            commonest = MAXIMUM(commonest, column->values[i].count);
        return column->total - commonest;
    }
    return 0;
}

static bool has_endless_input(const InitRequest *request)
{
    Inputs inputs = {0};
    bool is_endless = request->config->data.follow;
    if (sources_expand(request->inputs, request->config, true, &inputs, &(Error){0}))
        is_endless |= inputs_have_endless(&inputs);
    inputs_free(&inputs);
    return is_endless;
}

/* One pass over a small table is too few steps, and how many more it takes depends on the table. */
static bool stops_early(const InitRequest *request)
{
    const Config *config = request->config;
    const ColumnSample *sample = request->sample;
    if (settings_given(config, "train", "epochs") || settings_given(config, "train", "max_steps") ||
        config->data.train.count || config->data.clicks.count || config->data.follow)
        return false;
    return sample->is_whole && sample->rows >= FEWEST_ROWS_TO_STOP_EARLY &&
           count_rare_labels(sample) >= FEWEST_RARE_LABELS;
}

static void append_layout(Bytes *out, const InitRequest *request)
{
    const ColumnSample *sample = request->sample;
    bool holds_out = stops_early(request) && !request->config->data.dev.count;
    if (holds_out)
        settings_append(out, "dev_share", "0.1", "held out to find the best epoch; or dev = FILE");
    settings_append_comment(out, "test = FILE%s measures the model on data that it has not seen.",
                            holds_out ? "" : ", or dev_share = 0.1,");
    KeyNames unused;
    key_names_init(&unused, true);
    Decoding decoding = {request->config, &(Schema){0}, .observer = &unused.observer,
                         .is_quiet = true};
    layout_settings_append(out, &sample->layout, &decoding, request->inputs);
    key_names_free(&unused);
    if (sample->bad && !settings_given(request->config, "data", "max_bad")) {
        log_warning("%zu records of the sample are bad, and training will stop at the first; "
                    "data.max_bad skips them",
                    sample->bad);
        settings_append_comment(
            out, "%zu records of the sample are bad. To skip them, set max_bad = 1%%", sample->bad);
    }
}

/* Quantiles would also apply to rates, which change too much with time to be told apart finely. */
static void append_sections(Bytes *out, const InitRequest *request, float largest_value)
{
    const ColumnSample *sample = request->sample;
    bool has_time = false, has_numbers = false, is_small = sample->rows < SAMPLE_ROWS / 10;
    bool is_linear = column_sample_has_format(sample, "vw ") && largest_value <= RAW_VALUE;
    for (const Column *column = sample->columns; column < sample->columns + sample->count;
         column++) {
        has_time |= column->role && has_role(column, "time");
        has_numbers |= string_equals(column->role, "number");
    }
    bool has_rates = guess_derived_append(out, request);
    bytes_print(out, "\n[model]\n");
    settings_append(out, "type", is_linear ? "linear" : "wide_deep",
                    is_linear ? "or wide_deep" : "or linear");
    if (has_numbers && !has_rates && sample->rows >= FEWEST_ROWS_FOR_QUANTILES)
        settings_append(out, "quantiles", "32",
                        "tells a number's values apart as finely as trees do");
    if (largest_value > LARGE_VALUE) {
        char *reason = string_format("the values are not scaled, and reach %g", largest_value);
        settings_append(out, "bucket_values", "true", reason);
        free(reason);
    }
    bytes_print(out, "\n[train]\n");
    settings_append(out, "batch_size", is_small ? "32" : "256",
                    is_small ? "small, as the data are" : NULL);
    if (stops_early(request)) {
        settings_append(out, "epochs", "30", "at most; a small table needs several passes");
        settings_append(out, "patience", "3", "stops once dev has not improved for so many");
    } else {
        settings_append(out, "epochs", is_small ? "3" : "1", "more passes soon overfit ids");
    }
    if (has_time)
        settings_append(out, "shuffle", "false", "the rows have times, so their order may matter");
    else if (has_endless_input(request))
        settings_append(out, "shuffle", "false", "a shuffle would hide a fault from the guard");
    else
        settings_append(out, "shuffle", "true", "in case the rows are sorted");
}

static void append_guard(Bytes *out, const InitRequest *request)
{
    if (!has_endless_input(request))
        return;
    bytes_print(out, "\n[guard]\n");
    settings_append(out, "enabled", "true", "the input never ends, and may break one day");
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

bool ctr_guess(const InitRequest *request, ConfigGuess *guess, Error *error)
{
    const ColumnSample *sample = request->sample;
    if (sample->error.kind) {
        *error = sample->error;
        return false;
    }
    SparseGuess sparse = {0};
    LabelRule rule = {0};
    bool guessed = true, lists_fields = !has_own_fields(request);
    if (column_sample_is_sparse(sample))
        guessed = guess_sparse(request, &rule, &sparse, error);
    else if (lists_fields)
        guessed = guess_roles(request, &rule, guess, error);
    if (guessed) {
        guess->records = sample->rows;
        guess->output = name_output(request->inputs->items[0]);
        if (rule.negative)
            settings_append(&guess->data, "negative_label", rule.negative->text,
                            "any third value of the label is an error");
        append_layout(&guess->data, request);
        if (lists_fields)
            column_sample_append_fields(sample, &guess->sections);
        append_sections(&guess->sections, request, sparse.largest);
        append_guard(&guess->sections, request);
    }
    value_counts_free(&sparse.counts);
    return guessed;
}
