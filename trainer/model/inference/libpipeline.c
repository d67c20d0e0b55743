/* The exported functions. hot_reload.c, loaded.c and scorer.c set the recovery points
 * (pipeline/base/recovery.h). The allocations in this file are outside them, and are checked. */
#include "trainer/model/inference/libpipeline.h"

#include "trainer/model/inference/scorer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct PipelineScorer {
    Scorer *scorer;
    Bytes request; /* a copy with the padding that the parsers need */
    size_t labels;
};

enum { MESSAGE_SIZE = sizeof((Error){0}.message) };

/* Static thread-local storage needs no allocation, but is scarce in a library that dlopen loads. So
 * it holds only a pointer, and a thread's buffer is allocated at the thread's first failure. */
static _Thread_local const char *last_message __attribute__((tls_model("initial-exec"))) = "";
static pthread_key_t buffer_key;
static bool has_buffer_key;

static void free_buffer(void *buffer)
{
    last_message = "";
    free(buffer);
}

/* Jansson must not be interrupted while it seeds its hash function, or later calls would wait for
 * the seed forever. */
static void initialise(void)
{
    has_buffer_key = pthread_key_create(&buffer_key, free_buffer) == 0;
    json_object_seed(0);
}

static void remember(const Error *error)
{
    if (!has_buffer_key) {
        last_message = "the cause is unknown, because the process has no pthread key left";
        return;
    }
    char *buffer = pthread_getspecific(buffer_key);
    if (!buffer) {
        buffer = malloc(MESSAGE_SIZE);
        if (!buffer || pthread_setspecific(buffer_key, buffer) != 0) {
            free(buffer);
            last_message = "out of memory";
            return;
        }
    }
    last_message = memcpy(buffer, error->message, MESSAGE_SIZE);
}

PipelineModel *pipeline_model_open(const char *path)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise);
    Error error;
    HotReload *reload = hot_reload_try_create(path, (LoadOptions){.single_thread = true}, &error);
    if (reload && hot_reload_poll(reload, true, &error))
        return (PipelineModel *)reload;
    hot_reload_destroy(reload);
    remember(&error);
    return NULL;
}

int pipeline_model_refresh(PipelineModel *model)
{
    Error error;
    if (hot_reload_poll((HotReload *)model, true, &error))
        return 0;
    remember(&error);
    return -1;
}

void pipeline_model_close(PipelineModel *model)
{
    hot_reload_destroy((HotReload *)model);
}

PipelineScorer *pipeline_scorer_open(PipelineModel *model)
{
    Error error;
    PipelineScorer *scorer = calloc(1, sizeof *scorer);
    if (scorer) {
        scorer->scorer = scorer_create((HotReload *)model, &error);
        if (scorer->scorer)
            return scorer;
    } else {
        error_out_of_memory(&error, sizeof *scorer);
    }
    free(scorer);
    remember(&error);
    return NULL;
}

void pipeline_scorer_close(PipelineScorer *scorer)
{
    if (!scorer)
        return;
    scorer_destroy(scorer->scorer);
    bytes_free(&scorer->request);
    free(scorer);
}

static bool score(PipelineScorer *scorer, ScoreFunction *function, Slice text, Scores *scores,
                  Error *error)
{
    scorer->request.size = 0;
    if (!bytes_try_append(&scorer->request, text.text, text.size))
        return error_out_of_memory(error, text.size);
    if (!function(scorer->scorer, scorer->request.data, text.size, scores, error))
        return false;
    if (!scores->predictions->width)
        return error_usage(error, "the library scores only with click models");
    return true;
}

static bool call_scorer(PipelineScorer *scorer, ScoreFunction *function, Slice text, Scores *scores,
                        uint64_t *version)
{
    Error error;
    *scores = (Scores){0};
    bool scored = score(scorer, function, text, scores, &error);
    scorer->labels = scores->predictions ? scores->predictions->width : 0;
    if (version)
        *version = scores->version;
    if (!scored) {
        bytes_free(&scorer->request);
        remember(&error);
    }
    return scored;
}

ptrdiff_t pipeline_score(PipelineScorer *scorer, const char *text, size_t size,
                         const float **probabilities, uint64_t *version)
{
    Scores scores;
    *probabilities = NULL;
    if (!call_scorer(scorer, scorer_score, (Slice){text, size}, &scores, version))
        return -1;
    *probabilities = scores.predictions->probabilities;
    return (ptrdiff_t)scores.predictions->count;
}

ptrdiff_t pipeline_rank(PipelineScorer *scorer, const char *request, size_t size,
                        const uint32_t **indices, const float **scores, uint64_t *version)
{
    Scores ranked;
    *indices = NULL;
    *scores = NULL;
    if (!call_scorer(scorer, scorer_rank, (Slice){request, size}, &ranked, version))
        return -1;
    *indices = ranked.ranking->indices;
    *scores = ranked.ranking->scores;
    return (ptrdiff_t)ranked.ranking->count;
}

size_t pipeline_scorer_labels(const PipelineScorer *scorer)
{
    return scorer->labels;
}

const char *pipeline_error(void)
{
    return last_message;
}
