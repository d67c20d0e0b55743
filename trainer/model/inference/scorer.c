#include "trainer/model/inference/scorer.h"

#include "pipeline/base/encoding.h"
#include "pipeline/base/memory.h"
#include "pipeline/features/enrich.h"
#include "readers/formats/flatten.h"
#include "readers/formats/formats.h"
#include "readers/formats/lines.h"
#include "trainer/model/inference/candidates.h"
#include "trainer/model/pass.h"

#include <stdlib.h>

/* A long request is scored in pieces of about this size, which bounds the memory that it takes. */
enum { PIECE_BYTES = 64 << 10, PIECE_ROWS = 1024 };

struct Scorer {
    HotReload *reload;
    Resources resources; /* everything that the fields below point to */

    Devices devices; /* not opened for a model on a GPU */
    Pass pass;
    Predictions predictions;
    size_t bad_records, ignored;
    Bytes converted; /* the request in UTF-8, if data.encoding is set */

    /* These belong to one generation of the model. */
    uint64_t generation;
    Block block;
    Examples piece; /* a copy of some of the block's examples */
    Enricher enricher;
    Predictor *predictor;
    Decoder *decoder; /* the last request's decoder, which usually suits the next request */
    RequestBatch batch;
    bool is_collecting; /* decoded records go to `batch`, and are not predicted yet */
    bool can_batch;     /* as the predictor says, even if a GPU's scorer has that predictor */
    CandidateScorer *candidates; /* NULL until it is needed */

    /* For ranking. The scorer of a GPU does not use these, but only scores the candidates. */
    uint64_t request_generation;
    RankRequest request;
    Ranking ranking;
};

Scorer *scorer_create(HotReload *reload, Error *error)
{
    Scorer *scorer = calloc(1, sizeof *scorer);
    if (!scorer) {
        error_out_of_memory(error, sizeof *scorer);
        return NULL;
    }
    scorer->reload = reload;
    return scorer;
}

static void close_decoder(Scorer *scorer)
{
    if (scorer->decoder)
        scorer->decoder->format->close(scorer->decoder);
    scorer->decoder = NULL;
}

static void close_model_state(Scorer *scorer)
{
    close_decoder(scorer);
    candidates_close(scorer->candidates);
    scorer->candidates = NULL;
    predictor_close(scorer->predictor);
    scorer->predictor = NULL;
    block_free(&scorer->block);
    examples_free(&scorer->piece);
    request_batch_free(&scorer->batch);
    enricher_free(&scorer->enricher);
    scorer->enricher = (Enricher){0};
}

static bool free_buffers(void *argument, Error *error)
{
    (void)error;
    Scorer *scorer = argument;
    close_model_state(scorer);
    pass_free(&scorer->pass);
    devices_close(&scorer->devices);
    predictions_free(&scorer->predictions);
    bytes_free(&scorer->converted);
    rank_request_free(&scorer->request);
    ranking_free(&scorer->ranking);
    return true;
}

void scorer_destroy(Scorer *scorer)
{
    if (!scorer)
        return;
    Error ignored;
    recovery_run(&scorer->resources, free_buffers, scorer, &ignored);
    resources_close(&scorer->resources);
    free(scorer);
}

static bool score_examples(Scorer *scorer, size_t first, size_t end, Error *error)
{
    for (size_t count; (count = MINIMUM(end - first, PIECE_ROWS)); first += count) {
        const Examples *examples = &scorer->block.examples;
        if (scorer->enricher.store) {
            scorer->piece.count = 0;
            enrich(&scorer->enricher, examples, first, count, &scorer->piece);
            examples = &scorer->piece;
        } else if (count < examples->count) {
            scorer->piece.count = 0;
            examples_append(&scorer->piece, examples, first, count);
            examples = &scorer->piece;
        }
        if (scorer->is_collecting) {
            request_batch_add(&scorer->batch, examples, scorer->predictions.count);
            scorer->predictions.count += count;
            continue;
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
        if (scorer->bad_records++ == allowed)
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

/* A piece ends at a record's end. If the first record is longer than PIECE_BYTES, the limit grows
 * in small steps, so that the piece holds few other records. */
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
    scorer->bad_records = scorer->ignored = 0;
    predictions_reset(&scorer->predictions, model);
    for (size_t at = decoder->preamble, size; at < text.size;
         at += size, lines += scorer->block.lines) {
        size = piece_size(decoder, (Slice){text.text + at, text.size - at});
        block_reset(&scorer->block, text.text + at);
        decoder->format->decode(decoder, text.text + at, size, &scorer->block);
        scorer->ignored += scorer->block.unlisted;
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

static bool can_reuse_decoder(const Decoder *decoder, const LoadedModel *loaded,
                              const Sample *sample)
{
    if (!decoder || loaded->decoding.codec || !decoder->format->suits)
        return false;
    return decoder->format->suits(decoder, sample);
}

/* A line that starts with # is a comment, unless texts are being scored. */
static bool has_records(const LoadedModel *loaded, Slice text)
{
    return (loaded->decoding.codec && memchr(text.text, '#', text.size)) || lines_next(&text).size;
}

static bool score_request(Scorer *scorer, const LoadedModel *loaded, Slice text, Error *error)
{
    if (!has_records(loaded, text))
        return error_usage(error, "the request holds no records");
    Sample sample = {
        "the request", text.text, MINIMUM(text.size, SAMPLE_SIZE), text.size <= SAMPLE_SIZE, false,
        NULL,          NULL};
    if (can_reuse_decoder(scorer->decoder, loaded, &sample)) {
        if (score_text(scorer, loaded->model, text, 0, error))
            return true;
    }

    /* A request with a bad record may be in another format, so the format is detected again. */
    close_decoder(scorer);
    scorer->decoder = formats_open(&loaded->decoding, &sample, error);
    if (!scorer->decoder) {
        error->kind = ERROR_USAGE;
        return false;
    }
    Amount most = loaded->config.data.max_bad;
    size_t allowed =
        most.share > 0 ? (size_t)(most.share * (double)count_records(text)) : most.count;
    return score_text(scorer, loaded->model, text, allowed, error);
}

static bool convert_to_utf8(Scorer *scorer, const Config *config, Slice *text, Error *error)
{
    if (!config->data.encoding)
        return true;
    scorer->converted.size = 0;
    if (!encoding_convert_strictly(config->data.encoding, text->text, text->size,
                                   &scorer->converted, error))
        return false;
    *text = (Slice){scorer->converted.data, scorer->converted.size};
    return true;
}

static bool convert_and_score(Scorer *scorer, const LoadedModel *loaded, Slice text, Error *error)
{
    const Config *config = loaded->decoding.config;
    if (!convert_to_utf8(scorer, config, &text, error))
        return false;
    if (!flatten_is_needed(config, (Slice){text.text, MINIMUM(text.size, SAMPLE_SIZE)}))
        return score_request(scorer, loaded, text, error);
    Flattener flattener = flatten_begin(config, text.size);
    Bytes lines = {0};
    bytes_reserve(&lines, 0);
    bool scored = flatten_feed(&flattener, text, &lines, error) &&
                  flatten_feed(&flattener, (Slice){0}, &lines, error);
    if (scored)
        scored = score_request(scorer, loaded, (Slice){lines.data, lines.size}, error);
    else
        error->kind = ERROR_USAGE;
    flatten_free(&flattener);
    bytes_free(&lines);
    return scored;
}

static bool use_model(Scorer *scorer, const LoadedModel *loaded, uint64_t generation, Error *error)
{
    if (scorer->predictor && generation == scorer->generation)
        return true;
    Model *model = loaded->model;
    if (!scorer->pass.tape.device) {
        if (model->device->is_host && !devices_open_single(&scorer->devices, error))
            return false;
        tape_init(&scorer->pass.tape,
                  model->device->is_host ? scorer->devices.host : model->device);
    }
    close_model_state(scorer);
    block_init(&scorer->block, &model->schema);
    examples_init(&scorer->piece, &model->schema);
    scorer->enricher.store = model->store;
    scorer->generation = generation;
    predictions_reset(&scorer->predictions, model);
    scorer->predictor = model->task->open_predictor(model, &scorer->pass, error);
    return scorer->predictor;
}

typedef struct ScoreCall {
    Scorer *scorer;
    LoadedModel *loaded;
    uint64_t generation;
    Slice text;
    const RankRequest *request; /* if set, its candidates are scored in place of the text */
    BatchedRequest *batched;    /* if set, these are scored in place of the text */
    size_t batched_count;
} ScoreCall;

static bool score_batch(Scorer *scorer, const ScoreCall *call, Error *error)
{
    if (!scorer->can_batch)
        return error_set(error, "the model scores each request alone");
    RequestBatch *batch = &scorer->batch;
    request_batch_begin(batch, call->loaded->model);
    scorer->is_collecting = true;
    for (BatchedRequest *at = call->batched; at < call->batched + call->batched_count; at++) {
        size_t first = batch->examples.count;
        at->is_scored = convert_and_score(scorer, call->loaded, at->text, &(Error){0});
        if (!at->is_scored)
            batch->examples.count = first;
        at->records = scorer->predictions.count;
        at->good_records = batch->examples.count - first;
        at->ignored = scorer->ignored;
    }
    scorer->is_collecting = false;
    return request_batch_predict(batch, call->loaded->model, scorer->predictor, call->batched,
                                 call->batched_count, &scorer->predictions, error);
}

static bool score(void *argument, Error *error)
{
    const ScoreCall *call = argument;
    Scorer *scorer = call->scorer;
    if (!use_model(scorer, call->loaded, call->generation, error))
        return false;
    scorer->can_batch = scorer->predictor->can_batch_requests;
    if (call->batched)
        return score_batch(scorer, call, error);
    if (!call->request)
        return convert_and_score(scorer, call->loaded, call->text, error);
    if (!scorer->candidates)
        scorer->candidates = candidates_open(call->loaded->model, scorer->predictor);
    scorer->ignored = call->request->context_block.unlisted + call->request->block.unlisted;
    predictions_reset(&scorer->predictions, call->loaded->model);
    return candidates_score(scorer->candidates, call->request, &scorer->predictions, error);
}

/* After an interruption, the scorer's memory is released and it starts anew. */
static bool run_scorer(Scorer *scorer, Recoverable *function, void *argument, Error *error)
{
    RunResult result = recovery_run(&scorer->resources, function, argument, error);
    if (result == RUN_INTERRUPTED) {
        resources_close(&scorer->resources);
        *scorer = (Scorer){.reload = scorer->reload};
    }
    return result == RUN_SUCCEEDED;
}

static bool copy_predictions(void *argument, Error *error)
{
    (void)error;
    const ScoreCall *call = argument;
    const Predictions *from = &call->loaded->gpu_scorer->predictions;
    call->scorer->ignored = call->loaded->gpu_scorer->ignored;
    call->scorer->can_batch = call->loaded->gpu_scorer->can_batch;
    Predictions *to = &call->scorer->predictions;
    predictions_reset(to, call->loaded->model);
    float *probabilities = predictions_extend(to, from->count);
    if (from->count && from->width)
        memcpy(probabilities, from->probabilities, from->count * from->width * sizeof(float));
    if (from->lines.size)
        bytes_append(&to->lines, from->lines.data, from->lines.size);
    return true;
}

/* A tape that has failed, as when a request did not fit in the GPU's memory, stays failed. So the
 * next request gets a new scorer. */
static bool score_on_gpu(LoadedModel *loaded, ScoreCall call, Error *error)
{
    pthread_mutex_lock(&loaded->gpu_lock);
    if (!loaded->gpu_scorer)
        loaded->gpu_scorer = scorer_create(NULL, error);
    loaded->close_gpu_scorer = scorer_destroy;
    ScoreCall shared = call;
    shared.scorer = loaded->gpu_scorer;
    bool scored = shared.scorer && run_scorer(shared.scorer, score, &shared, error) &&
                  run_scorer(call.scorer, copy_predictions, &call, error);
    if (!scored && error->kind != ERROR_USAGE) {
        scorer_destroy(loaded->gpu_scorer);
        loaded->gpu_scorer = NULL;
    }
    pthread_mutex_unlock(&loaded->gpu_lock);
    return scored;
}

static bool score_on_device(ScoreCall *call, Error *error)
{
    if (call->loaded->model->device->is_host)
        return run_scorer(call->scorer, score, call, error);
    return score_on_gpu(call->loaded, *call, error);
}

static bool read_request(void *argument, Error *error)
{
    ScoreCall *call = argument;
    Scorer *scorer = call->scorer;
    const LoadedModel *loaded = call->loaded;
    if (loaded->model->task->missing_line)
        return error_usage(error, "ranking works only with click models, and this one's task is %s",
                           loaded->model->task->name);
    if (!scorer->request.decoding || scorer->request_generation != call->generation) {
        rank_request_free(&scorer->request);
        rank_request_init(&scorer->request, &loaded->decoding, &loaded->model->schema);
        scorer->request_generation = call->generation;
    }
    call->request = &scorer->request;
    return convert_to_utf8(scorer, loaded->decoding.config, &call->text, error) &&
           rank_request_read(&scorer->request, call->text, error);
}

static bool select_best(void *argument, Error *error)
{
    (void)error;
    Scorer *scorer = argument;
    ranking_select(&scorer->ranking, &scorer->request, &scorer->predictions);
    return true;
}

static bool rank(ScoreCall *call, Error *error)
{
    if (!run_scorer(call->scorer, read_request, call, error) || !score_on_device(call, error))
        return false;
    return run_scorer(call->scorer, select_best, call->scorer, error);
}

/* The model stays the same while `work` runs. */
static bool run_with_model(ScoreCall call, bool (*work)(ScoreCall *call, Error *error),
                           Scores *scores, Error *error)
{
    Scorer *scorer = call.scorer;
    HotReload *reload = scorer->reload;
    call.loaded = hot_reload_acquire(reload, &call.generation);
    bool scored = call.loaded ? work(&call, error) : error_set(error, "there is no model yet");
    *scores = (Scores){.predictions = &scorer->predictions,
                       .version = call.loaded ? call.loaded->version : 0,
                       .ignored = scorer->ignored,
                       .can_batch = scorer->can_batch,
                       .is_on_gpu = call.loaded && !call.loaded->model->device->is_host,
                       .request = &scorer->request,
                       .ranking = &scorer->ranking};
    hot_reload_release(reload);
    return scored;
}

bool scorer_score(Scorer *scorer, const char *text, size_t size, Scores *scores, Error *error)
{
    return run_with_model((ScoreCall){scorer, .text = {text, size}}, score_on_device, scores,
                          error);
}

bool scorer_score_batch(Scorer *scorer, BatchedRequest *requests, size_t count, Scores *scores,
                        Error *error)
{
    ScoreCall call = {scorer, .batched = requests, .batched_count = count};
    return run_with_model(call, score_on_device, scores, error);
}

bool scorer_rank(Scorer *scorer, const char *text, size_t size, Scores *scores, Error *error)
{
    return run_with_model((ScoreCall){scorer, .text = {text, size}}, rank, scores, error);
}
