#include "readers/formats/formats.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/config/scope.h"
#include "readers/formats/columnar.h"
#include "readers/formats/lines.h"

#define ADDRESS(name) &format_##name,
const Format *const FORMATS[] = {ALL_FORMATS(ADDRESS) NULL};

#define DEFINE_FIT(name)                                                         \
    static Fit fit_##name(const Decoding *decoding, const Sample *sample)        \
    {                                                                            \
        return format_##name.fit ? format_##name.fit(decoding, sample) : FIT_NO; \
    }
ALL_FORMATS(DEFINE_FIT)

static const Format *find_tensors(const Decoding *decoding, const Sample *sample)
{
    return fit_tensors(decoding, sample) ? &format_tensors : NULL;
}

#define OPTION(name) {#name, &format_##name, fit_##name},
static const FormatOption OPTIONS[] = {ALL_FORMATS(OPTION){.name = "squad"},
                                       {.name = "parallel"},
                                       {.name = "fasttext"},
                                       {.name = "lines"},
                                       {.name = "conll"}};
static const FormatList ALL = {OPTIONS, COUNT_OF(OPTIONS), find_tensors, .refuses_binary = true};

/* A few NULs may be a torn write in a text file. Hive separates with the bytes 1 to 3. */
static bool is_binary(const Sample *sample)
{
    size_t odd = 0, lines = 0;
    for (size_t i = 0; i < sample->size; i++) {
        unsigned char byte = (unsigned char)sample->bytes[i];
        odd += byte < ' ' && (!byte || byte > 3) && (byte < '\t' || byte > '\r');
        lines += byte == '\n';
    }
    return odd > lines && 20 * odd > sample->size;
}

/* The best fit wins. Between equal fits, the format that the model was trained from wins. */
static const Format *guess_format(const FormatList *list, const Decoding *decoding,
                                  const Sample *sample, Error *error)
{
    if (list->refuses_binary && !decoding->config->data.separator && is_binary(sample)) {
        error_set(error, "%s is not text, nor a container or tensors that can be read",
                  sample->name);
        error_hint(error, "Avro or Protobuf messages need data.schema or data.registry. Otherwise, "
                          "data.pipe_command can turn it into text.");
        return NULL;
    }
    const char *usual = decoding->trained ? decoding->trained->format : NULL;
    usual = string_equals(usual, "tsv") ? "csv" : usual;
    const Format *best = NULL, *rival = NULL;
    int best_score = 0;
    for (const FormatOption *option = list->options; option < list->options + list->count;
         option++) {
        Fit fit = option->fit ? option->fit(decoding, sample) : FIT_NO;
        if (fit == FIT_NO)
            continue;
        int score = 2 * (int)fit + string_equals(usual, option->format->name);
        if (score == best_score && fit < FIT_CERTAIN)
            rival = option->format;
        if (score > best_score) {
            best = option->format;
            rival = NULL;
            best_score = score;
        }
    }
    if (best && !rival)
        return best;
    Slice line = lines_next(&(Slice){sample->bytes, sample->size});
    if (best)
        error_set(error, "%s could be %s or %s", sample->name, best->name, rival->name);
    else
        error_set(error, "%s is in no known format", sample->name);
    error_hint(error, "Set data.format. The input starts with: %.*s", (int)MINIMUM(line.size, 100),
               line.text);
    return NULL;
}

static const Format *pick_format(const Decoding *decoding, const Sample *sample, Error *error)
{
    const FormatList *list = decoding->formats ? decoding->formats : &ALL;
    const Format *evident = list->evident(decoding, sample);
    const char *stated = decoding->config->data.format;
    if (evident)
        return evident;
    for (size_t i = 0; sample->saved && i < list->count; i++)
        if (list->options[i].format && !strcmp(list->options[i].format->name, sample->saved->name))
            return list->options[i].format;
    if (!stated)
        return guess_format(list, decoding, sample, error);

    for (const FormatOption *option = list->options; option < list->options + list->count;
         option++) {
        if (!string_equals(option->name, stated))
            continue;
        if (option->format)
            return option->format;
        if (!decoding->is_quiet)
            log_once("warning: data.format = %s is for texts, so the format is guessed", stated);
        return guess_format(list, decoding, sample, error);
    }
    error_usage(error, "%s cannot be read as %s for the task %s", sample->name, stated,
                decoding->config->job.task);
    return NULL;
}

Decoder *formats_open(const Decoding *decoding, const Sample *sample, Error *error)
{
    if (!lines_prepare_conversion(sample, error))
        return NULL;
    if (sample->table)
        return columnar_open(decoding, sample, error);
    const Format *format = pick_format(decoding, sample, error);
    if (!format)
        return NULL;
    if (decoding->keeps_ids && format == &format_tensors) {
        error_usage(error, "%s holds tensors, which lack the texts of the ids", sample->name);
        return NULL;
    }
    if (!decoding->is_quiet)
        scope_warn_format(decoding->config, format->name, decoding->labels_optional);
    return format->open(decoding, sample, error);
}
