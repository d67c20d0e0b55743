#include "readers/formats/formats.h"

#include "pipeline/base/log.h"
#include "readers/formats/lines.h"
#include "readers/text/formats.h"

#define ADDRESS(name) &format_##name,
const Format *const FORMATS[] = {ALL_FORMATS(ADDRESS) NULL};

static const Format *find_format(const char *name)
{
    const Format *const *format = FORMATS;
    while (*format && !string_equals(name, (*format)->name))
        format++;
    return *format;
}

/* A few NULs may be a torn write in a text file. */
static bool is_binary(const Sample *sample)
{
    size_t odd = 0, lines = 0;
    for (size_t i = 0; i < sample->size; i++) {
        unsigned char byte = (unsigned char)sample->bytes[i];
        odd += byte < ' ' && byte != 1 && (byte < '\t' || byte > '\r');
        lines += byte == '\n';
    }
    return odd > lines && 20 * odd > sample->size;
}

static const Format *guess_format(const Decoding *decoding, const Sample *sample, Error *error)
{
    if (format_tensors.fit(decoding, sample))
        return &format_tensors;
    if (is_binary(sample)) {
        error_set(error, "%s is not text, nor a container or tensors that can be read",
                  sample->name);
        error_hint(error, "data.pipe_command can turn it into text.");
        return NULL;
    }
    const char *usual =
        string_equals(decoding->usual_format, "tsv") ? "csv" : decoding->usual_format;
    const Format *best = NULL, *rival = NULL;
    int best_score = 0;
    for (const Format *const *format = FORMATS; *format; format++) {
        Fit fit = (*format)->fit ? (*format)->fit(decoding, sample) : FIT_NO;
        int score = fit ? 2 * (int)fit + string_equals(usual, (*format)->name) : 0;
        if (score && score == best_score && fit < FIT_CERTAIN)
            rival = *format;
        if (score > best_score)
            best = *format, rival = NULL, best_score = score;
    }
    if (best && !rival)
        return best;
    if (best)
        error_set(error, "%s could be %s or %s", sample->name, best->name, rival->name);
    else
        error_set(error, "%s is in no known format", sample->name);
    error_hint(error, "Set data.format.");
    return NULL;
}

Decoder *formats_open(const Decoding *decoding, const Sample *sample, Error *error)
{
    if (decoding->codec)
        return text_formats_open(decoding, sample, error);

    /* What `convert` wrote is read by the config that wrote it, whatever format that names. */
    const Format *format = find_format(decoding->config->data.format);
    if (!format && decoding->config->data.format)
        log_once("warning: data.format = %s is for texts, so the format is guessed",
                 decoding->config->data.format);
    if (!format || format_tensors.fit(decoding, sample))
        format = guess_format(decoding, sample, error);
    return format ? format->open(decoding, sample, error) : NULL;
}
