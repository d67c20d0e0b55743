/* synth:ROWS is the generator's log. An anchor is a row's number, so a resume costs nothing. */
#include "readers/sources/sources.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/sources/synthetic_texts.h"

#include <string.h>

enum { CHUNK_ROWS = 512, SAMPLE_ROWS = 64 };

static bool expand_synth(const char *name, const Config *config, bool training, Inputs *inputs,
                         Error *error)
{
    (void)training;
    Generator generator;
    if (!generator_parse(name + strlen(source_synth.prefix), &generator, error))
        return false;
    Input *input = inputs_add_by_name(inputs, &source_synth, name);
    input->size = generator.rows;
    input->synthetic = true;
    if (string_equals(config->job.task, "ctr"))
        log_once("%s is synthetic data; the best possible AUC on it is about %.3f", name,
                 generator_best_auc(&generator));
    else
        log_once("%s is synthetic data", name);
    return true;
}

static void append_rows(const Generator *generator, const Sink *sink, uint64_t first,
                        uint64_t count, Bytes *out)
{
    if (string_equals(sink->config->job.task, "ctr"))
        generator_append(generator, first, count, out);
    else
        sentences_append(generator, sink->config->job.task, first, count, out);
}

static bool learn(const Generator *generator, Sink *sink, Part *part, Error *error)
{
    Bytes rows = {0};
    append_rows(generator, sink, 0, SAMPLE_ROWS, &rows);
    Sample sample = {.name = part->label, .bytes = rows.data, .size = rows.size, .whole = true};
    bool learned = sink->learn(sink, part, &sample, error);
    bytes_free(&rows);
    return learned;
}

static bool read_synth(const Input *input, Sink *sink, Error *error)
{
    Generator generator;
    Part *part = sink->begin(sink, "", input->name);
    if (!generator_parse(input->name + strlen(source_synth.prefix), &generator, error) ||
        !learn(&generator, sink, part, error))
        return false;
    uint64_t row = part->resume.anchor, within = part->resume.within;
    for (Chunk *chunk; (chunk = sink->claim(sink)); within = 0) {
        uint64_t count = MINIMUM(CHUNK_ROWS, generator.rows - row);
        Bytes *bytes = &chunk->bytes;
        append_rows(&generator, sink, row, count, bytes);
        if (within)
            memmove(bytes->data, bytes->data + within, bytes->size -= within);
        Span *span = chunk_add_span(chunk, part, count ? SPAN_RECORDS : SPAN_END);
        span->anchor = row;
        span->within = within;
        span->next_anchor = chunk->progress = row += count;
        sink->submit(sink, chunk);
        if (!count)
            break;
    }
    return true;
}

const Source source_synth = {.prefix = "synth:", .expand = expand_synth, .read = read_synth};
