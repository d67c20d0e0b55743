#include "trainer/model/inference/scorer.h"

#include "pipeline/base/memory.h"
#include "readers/formats/flatten.h"
#include "readers/formats/formats.h"
#include "readers/formats/lines.h"
#include "readers/text/formats.h"
#include "trainer/model/text/predictor.h"

#include <math.h>
#include <stdlib.h>

/* A long request is scored in pieces of about this size, which bounds the memory that it takes. */
enum { PIECE_BYTES = 64 << 10, PIECE_ROWS = 1024 };

struct Scorer {
    HotReload *reload;
    Devices devices;
    Pass pass;
    Collator collator;
    Features features;
    float *probabilities;
    Bytes lines;
    size_t count, capacity, bad;

    /* These belong to one generation of the model. */
    uint64_t generation;
    Block block;
    Examples some;
    Answerer *answerer; /* for a text model */
    Decoder *decoder;   /* the last request's, which usually suits the next */
};

Scorer *scorer_create(HotReload *reload, Error *error)
{
    Scorer *scorer = memory_allocate(1, sizeof *scorer);
    scorer->reload = reload;
    if (!devices_open_single(&scorer->devices, error)) {
        free(scorer);
        return NULL;
    }
    scorer->collator.device = scorer->collator.host = scorer->devices.host;
    tape_init(&scorer->pass.tape, scorer->devices.host);
    return scorer;
}

static void forget_decoder(Scorer *scorer)
{
    if (scorer->decoder)
        scorer->decoder->format->close(scorer->decoder);
    scorer->decoder = NULL;
}

static void forget_model(Scorer *scorer)
{
    forget_decoder(scorer);
    answerer_destroy(scorer->answerer);
    scorer->answerer = NULL;
    block_free(&scorer->block);
    examples_free(&scorer->some);
}

void scorer_destroy(Scorer *scorer)
{
    if (!scorer)
        return;
    forget_model(scorer);
    features_free(&scorer->collator, &scorer->features);
    pass_free(&scorer->pass);
    devices_close(&scorer->devices);
    free(scorer->probabilities);
    bytes_free(&scorer->lines);
    free(scorer);
}

static bool score_clicks(Scorer *scorer, Model *model, const Examples *examples, Error *error)
{
    size_t labels = model->schema.labels, rows = examples->count;
    float logits[MOST_LABELS * PIECE_ROWS];
    features_prepare(&scorer->collator, examples, &scorer->features);
    if (!pass_score(&scorer->pass, model, &scorer->features, logits, error))
        return false;
    ARRAY_RESERVE(scorer->probabilities, scorer->capacity, (scorer->count + rows) * labels);
    for (size_t label = 0; label < labels; label++)
        for (size_t i = 0; i < rows; i++)
            scorer->probabilities[(scorer->count + i) * labels + label] =
                probability_of(logits[label * rows + i]);
    return true;
}

static bool answer(Scorer *scorer, Model *model, const Examples *records, Error *error)
{
    if (!scorer->answerer &&
        !(scorer->answerer = answerer_create(model, scorer->devices.host, error)))
        return false;
    scorer->answerer->count = scorer->count;
    if (!answerer_take(scorer->answerer, records, error))
        return false;
    bytes_append(&scorer->lines, scorer->answerer->lines.data, scorer->answerer->lines.size);
    return true;
}

static bool score_examples(Scorer *scorer, Model *model, size_t first, size_t end, Error *error)
{
    for (size_t count; (count = MINIMUM(end - first, PIECE_ROWS)); first += count) {
        const Examples *examples = &scorer->block.examples;
        if (count < examples->count) {
            scorer->some.count = 0;
            examples_append(&scorer->some, examples, first, count);
            examples = &scorer->some;
        }
        if (!(model->text ? answer : score_clicks)(scorer, model, examples, error))
            return false;
        scorer->count += count;
    }
    return true;
}

static bool score_block(Scorer *scorer, Model *model, size_t allowed, size_t lines_before,
                        Error *error)
{
    const Block *block = &scorer->block;
    size_t first = 0;
    for (size_t i = 0; i < block->reject_count; first = block->rejects[i++].before) {
        const Reject *reject = &block->rejects[i];
        if (scorer->bad++ == allowed)
            return error_usage(error, "line %zu: %s", lines_before + reject->start.lines + 1,
                               block->reasons.data + reject->reason);
        if (!score_examples(scorer, model, first, reject->before, error))
            return false;
        size_t labels = model_label_count(model), end = ++scorer->count * labels;
        ARRAY_RESERVE(scorer->probabilities, scorer->capacity, end);
        for (size_t at = end - labels; at < end; at++)
            scorer->probabilities[at] = NAN;
        if (model->text)
            bytes_print(&scorer->lines, "%s", answerer_gap(model->text));
    }
    return score_examples(scorer, model, first, block->examples.count, error);
}

static size_t count_lines(const char *text, size_t size)
{
    size_t lines = 0;
    for (size_t i = 0; i < size; i++)
        lines += text[i] == '\n';
    return lines;
}

/* A record that is longer than a piece takes few others with it. */
static size_t piece_size(const Decoder *decoder, Slice rest)
{
    size_t size = 0;
    for (size_t most = PIECE_BYTES; !size && most < rest.size; most += most / 4)
        size = decoder->format->boundary(decoder, rest.text, most);
    return size ? size : rest.size;
}

static bool score_text(Scorer *scorer, Model *model, Slice text, size_t allowed, Error *error)
{
    const Decoder *decoder = scorer->decoder;
    size_t lines = count_lines(text.text, decoder->preamble);
    scorer->count = scorer->bad = scorer->lines.size = 0;
    for (size_t at = decoder->preamble, size; at < text.size;
         at += size, lines += scorer->block.lines) {
        size = piece_size(decoder, (Slice){text.text + at, text.size - at});
        block_reset(&scorer->block, text.text + at);
        decoder->format->decode(decoder, text.text + at, size, &scorer->block);
        if (!score_block(scorer, model, allowed, lines, error))
            return false;
    }
    return true;
}

static size_t count_records(Slice text)
{
    size_t count = 0;
    while (lines_next(&text).size)
        count++;
    return count;
}

static bool score_request(Scorer *scorer, const Loaded *loaded, Slice text, Error *error)
{
    if (!lines_next(&(Slice){text.text, text.size}).size)
        return error_usage(error, "the request holds no records");
    Sample sample = {"the request", text.text, MINIMUM(text.size, SAMPLE_SIZE),
                     text.size <= SAMPLE_SIZE, false};
    const Decoder *last = scorer->decoder;
    if (last && !loaded->model->text && last->format->suits && last->format->suits(last, &sample) &&
        score_text(scorer, loaded->model, text, 0, error))
        return true;

    forget_decoder(scorer);

    if (!(scorer->decoder = (loaded->model->text ? text_formats_open : formats_open)(
              &loaded->decoding, &sample, error)))
        return error->kind = ERROR_USAGE, false;
    Amount most = loaded->config.data.max_bad;
    size_t allowed =
        most.share > 0 ? (size_t)(most.share * (double)count_records(text)) : most.count;
    return score_text(scorer, loaded->model, text, allowed, error);
}

static bool score_any(Scorer *scorer, const Loaded *loaded, Slice text, Error *error)
{
    const Config *config = loaded->decoding.config;
    if (!flatten_is_needed(config, (Slice){text.text, MINIMUM(text.size, SAMPLE_SIZE)}))
        return score_request(scorer, loaded, text, error);
    Flattener flattener = flatten_begin(config, text.size);
    Bytes lines = {0};
    bytes_reserve(&lines, 0);
    bool scored = flatten_feed(&flattener, text, &lines, error) &&
                          flatten_feed(&flattener, (Slice){0}, &lines, error)
                      ? score_request(scorer, loaded, (Slice){lines.data, lines.size}, error)
                      : (error->kind = ERROR_USAGE, false);
    flatten_free(&flattener);
    bytes_free(&lines);
    return scored;
}

bool scorer_score(Scorer *scorer, const char *text, size_t size, Scores *scores, Error *error)
{
    uint64_t generation;
    const Loaded *loaded = hot_reload_acquire(scorer->reload, &generation);
    if (loaded && generation != scorer->generation) {
        forget_model(scorer);
        block_init(&scorer->block, &loaded->model->schema);
        examples_init(&scorer->some, &loaded->model->schema);
        scorer->collator.spec = &loaded->model->spec;
        scorer->generation = generation;
    }
    bool scored = loaded ? score_any(scorer, loaded, (Slice){text, size}, error)
                         : error_set(error, "there is no model yet");
    *scores = (Scores){scorer->probabilities, loaded && loaded->model->text ? &scorer->lines : NULL,
                       scored ? scorer->count : 0, loaded ? model_label_count(loaded->model) : 0,
                       loaded ? loaded->version : 0};
    hot_reload_release(scorer->reload);
    return scored;
}

/* printf would take as long as a linear model does. */
void probability_append(Bytes *out, float probability)
{
    if (!(probability >= 1e-4F && probability < 1)) {
        bytes_print(out, isnan(probability) ? "nan\n" : "%#.9g\n", probability);
        return;
    }
    static const double SCALES[] = {1e9, 1e10, 1e11, 1e12, 1e13};
    double exact = probability;
    size_t zeros = (size_t)(exact < 0.1) + (exact < 0.01) + (exact < 0.001) + (exact < 0.0001),
           size = 12 + zeros;
    char *line = bytes_reserve(out, size);
    uint64_t digits = (uint64_t)(exact * SCALES[zeros] + 0.5);
    for (size_t at = size - 2; at > 1; at--, digits /= 10)
        line[at] = (char)('0' + digits % 10);
    line[0] = '0';
    line[1] = '.';
    line[size - 1] = '\n';
    out->size += size;
}
