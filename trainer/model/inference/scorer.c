#include "trainer/model/inference/scorer.h"

#include "pipeline/base/encoding.h"
#include "pipeline/base/memory.h"
#include "readers/formats/flatten.h"
#include "readers/formats/formats.h"
#include "readers/formats/lines.h"
#include "trainer/model/pass.h"

#include <stdlib.h>

/* A long request is scored in pieces of about this size, which bounds the memory that it takes. */
enum { PIECE_BYTES = 64 << 10, PIECE_ROWS = 1024 };

struct Scorer {
    HotReload *reload;
    Devices devices;
    Pass pass;
    Predictions predictions;
    size_t bad;
    Bytes converted; /* the request in UTF-8, if data.encoding is set */

    /* These belong to one generation of the model. */
    uint64_t generation;
    Block block;
    Examples some;
    Predictor *predictor;
    Decoder *decoder; /* the last request's, which usually suits the next */
};

Scorer *scorer_create(HotReload *reload, Error *error)
{
    Scorer *scorer = memory_allocate(1, sizeof *scorer);
    scorer->reload = reload;
    if (!devices_open_single(&scorer->devices, error)) {
        free(scorer);
        return NULL;
    }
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
    predictor_close(scorer->predictor);
    scorer->predictor = NULL;
    block_free(&scorer->block);
    examples_free(&scorer->some);
}

void scorer_destroy(Scorer *scorer)
{
    if (!scorer)
        return;
    forget_model(scorer);
    pass_free(&scorer->pass);
    devices_close(&scorer->devices);
    predictions_free(&scorer->predictions);
    bytes_free(&scorer->converted);
    free(scorer);
}

static bool score_examples(Scorer *scorer, size_t first, size_t end, Error *error)
{
    for (size_t count; (count = MINIMUM(end - first, PIECE_ROWS)); first += count) {
        const Examples *examples = &scorer->block.examples;
        if (count < examples->count) {
            scorer->some.count = 0;
            examples_append(&scorer->some, examples, first, count);
            examples = &scorer->some;
        }
        Predictor *predictor = scorer->predictor;
        predictor->position = scorer->predictions.count;
        if (!predictor->predict(predictor, examples, NULL, &scorer->predictions, error))
            return false;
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
        if (!score_examples(scorer, first, reject->before, error))
            return false;
        predictions_add_missing(&scorer->predictions, model);
    }
    return score_examples(scorer, first, block->examples.count, error);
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
    scorer->bad = 0;
    predictions_reset(&scorer->predictions, model);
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
    if (last && !loaded->decoding.codec && last->format->suits &&
        last->format->suits(last, &sample) && score_text(scorer, loaded->model, text, 0, error))
        return true;

    forget_decoder(scorer);

    if (!(scorer->decoder = formats_open(&loaded->decoding, &sample, error)))
        return error->kind = ERROR_USAGE, false;
    Amount most = loaded->config.data.max_bad;
    size_t allowed =
        most.share > 0 ? (size_t)(most.share * (double)count_records(text)) : most.count;
    return score_text(scorer, loaded->model, text, allowed, error);
}

static bool score_any(Scorer *scorer, const Loaded *loaded, Slice text, Error *error)
{
    const Config *config = loaded->decoding.config;
    if (config->data.encoding) {
        scorer->converted.size = 0;
        if (!encoding_convert_strictly(config->data.encoding, text.text, text.size,
                                       &scorer->converted, error))
            return false;
        text = (Slice){scorer->converted.data, scorer->converted.size};
    }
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

static bool use_model(Scorer *scorer, const Loaded *loaded, uint64_t generation, Error *error)
{
    if (!loaded)
        return error_set(error, "there is no model yet");
    if (scorer->predictor && generation == scorer->generation)
        return true;
    Model *model = loaded->model;
    forget_model(scorer);
    block_init(&scorer->block, &model->schema);
    examples_init(&scorer->some, &model->schema);
    scorer->generation = generation;
    predictions_reset(&scorer->predictions, model);
    scorer->predictor = model->task->open_predictor(model, &scorer->pass, error);
    return scorer->predictor;
}

bool scorer_score(Scorer *scorer, const char *text, size_t size, Scores *scores, Error *error)
{
    uint64_t generation;
    const Loaded *loaded = hot_reload_acquire(scorer->reload, &generation);
    bool scored = use_model(scorer, loaded, generation, error) &&
                  score_any(scorer, loaded, (Slice){text, size}, error);
    *scores = (Scores){&scorer->predictions, loaded ? loaded->version : 0};
    hot_reload_release(scorer->reload);
    return scored;
}
