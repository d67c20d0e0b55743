#include "trainer/model/inference/libpipeline.h"

#include "pipeline/base/memory.h"
#include "trainer/model/inference/scorer.h"

#include <stdlib.h>

struct PipelineScorer {
    Scorer *scorer;
    Bytes padded;
    size_t labels;
};

static _Thread_local Error last_error;

PipelineModel *pipeline_model_open(const char *path)
{
    HotReload *reload = hot_reload_create(path, (Loading){.single_thread = true}, true, 0);
    if (hot_reload_poll(reload, true, &last_error))
        return (PipelineModel *)reload;
    hot_reload_destroy(reload);
    return NULL;
}

int pipeline_model_refresh(PipelineModel *model)
{
    return hot_reload_poll((HotReload *)model, true, &last_error) ? 0 : -1;
}

void pipeline_model_close(PipelineModel *model)
{
    hot_reload_destroy((HotReload *)model);
}

PipelineScorer *pipeline_scorer_open(PipelineModel *model)
{
    Scorer *inner = scorer_create((HotReload *)model, &last_error);
    PipelineScorer *scorer = inner ? memory_allocate(1, sizeof *scorer) : NULL;
    if (scorer)
        scorer->scorer = inner;
    return scorer;
}

void pipeline_scorer_close(PipelineScorer *scorer)
{
    if (!scorer)
        return;
    scorer_destroy(scorer->scorer);
    bytes_free(&scorer->padded);
    free(scorer);
}

ptrdiff_t pipeline_score(PipelineScorer *scorer, const char *text, size_t size,
                         const float **probabilities, uint64_t *version)
{
    Scores scores;
    scorer->padded.size = 0;
    bytes_append(&scorer->padded, text, size);
    bool scored = scorer_score(scorer->scorer, scorer->padded.data, size, &scores, &last_error);
    if (scored && !scores.predictions->width)
        scored = error_usage(&last_error, "the library scores only with click models");
    *probabilities = scores.predictions->probabilities;
    scorer->labels = scores.predictions->width;
    if (version)
        *version = scores.version;
    return scored ? (ptrdiff_t)scores.predictions->count : -1;
}

size_t pipeline_scorer_labels(const PipelineScorer *scorer)
{
    return scorer->labels;
}

const char *pipeline_error(void)
{
    return last_error.message;
}
