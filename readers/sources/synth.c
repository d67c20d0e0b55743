/* The source synth:ROWS, which generates the task's synthetic data. A span's anchor is a row's
 * number, so a resumed job starts at that row without generating the earlier ones. */
#include "readers/sources/sources.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/sources/synthetic_texts.h"

#include <string.h>

enum { CHUNK_ROWS = 512, SAMPLE_ROWS = 64 };

/* The table of generators. A task that is not in it has no synthetic data. */
typedef struct SyntheticData {
    const char *task;
    void (*append)(const Generator *generator, uint64_t first, uint64_t count, Bytes *out);
    double (*best_auc)(const Generator *generator); /* may be NULL */
} SyntheticData;

static const SyntheticData GENERATORS[] = {{"ctr", generator_append, generator_best_auc},
                                           {"classify", synthetic_opinions, NULL},
                                           {"embed", synthetic_matches, NULL},
                                           {"mrc", synthetic_questions, NULL},
                                           {"tag", synthetic_entities, NULL},
                                           {"translate", synthetic_pairs, NULL}};

static const SyntheticData *find_data(const Config *config, Error *error)
{
    for (size_t i = 0; i < COUNT_OF(GENERATORS); i++)
        if (string_equals(config->job.task, GENERATORS[i].task))
            return &GENERATORS[i];
    error_usage(error, "there are no synthetic data for the task %s", config->job.task);
    return NULL;
}

static bool expand_synth(const char *name, const Config *config, bool training, Inputs *inputs,
                         Error *error)
{
    (void)training;
    Generator generator;
    const SyntheticData *data = find_data(config, error);
    if (!data || !generator_parse(name + strlen(source_synth.prefix), &generator, error))
        return false;
    Input *input = inputs_add_by_name(inputs, &source_synth, name);
    input->size = generator.rows;
    input->synthetic = true;
    if (data->best_auc)
        log_once("%s is synthetic data; the best possible AUC on it is about %.3f", name,
                 data->best_auc(&generator));
    else
        log_once("%s is synthetic data", name);
    return true;
}

static bool learn(const SyntheticData *data, const Generator *generator, Sink *sink, Part *part,
                  Error *error)
{
    Bytes rows = {0};
    data->append(generator, 0, SAMPLE_ROWS, &rows);
    Sample sample = {.name = part->label, .bytes = rows.data, .size = rows.size, .whole = true};
    bool learned = sink->learn(sink, part, &sample, error);
    bytes_free(&rows);
    return learned;
}

static bool read_synth(const Input *input, Sink *sink, Error *error)
{
    Generator generator;
    Part *part = sink->begin(sink, "", input->name);
    const SyntheticData *data = find_data(sink->config, error);
    if (!data || !generator_parse(input->name + strlen(source_synth.prefix), &generator, error) ||
        !learn(data, &generator, sink, part, error))
        return false;
    uint64_t row = part->resume.anchor, within = part->resume.within;
    for (Chunk *chunk; (chunk = sink->claim(sink)); within = 0) {
        uint64_t count = MINIMUM(CHUNK_ROWS, generator.rows - row);
        Bytes *bytes = &chunk->bytes;
        data->append(&generator, row, count, bytes);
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
