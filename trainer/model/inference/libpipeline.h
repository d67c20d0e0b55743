/* libpipeline scores examples with a model that `pipeline` trained, inside your own process.
 * Build with `pkg-config --cflags --libs pipeline`.
 *
 * A function that can fail returns NULL or -1, and pipeline_error says why. The library never ends
 * your process, writes to its stderr, starts a thread, or installs a signal handler or other hook.
 *
 * If an allocation fails, the call fails with a message that starts with "out of memory". The
 * library records what each call acquires, and releases it then, so nothing leaks and no lock stays
 * held. The model and its scorers remain usable, and the call can be repeated. */
#ifndef LIBPIPELINE_H
#define LIBPIPELINE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PIPELINE_API __attribute__((visibility("default")))

typedef struct PipelineModel PipelineModel;
typedef struct PipelineScorer PipelineScorer;

/* `path` is a job's output folder, its model/ or published/ folder, or a checkpoint. */
PIPELINE_API PipelineModel *pipeline_model_open(const char *path);

/* Loads what the job has published or saved since. One thread may call it while others score. Each
 * delta or base is applied entirely or not at all: after a failure, the last good version stays in
 * use. */
PIPELINE_API int pipeline_model_refresh(PipelineModel *model);

/* Close all of the model's scorers first. Both close functions accept NULL, and cannot fail. */
PIPELINE_API void pipeline_model_close(PipelineModel *model);

/* A scorer is for one thread at a time. A model may have any number. */
PIPELINE_API PipelineScorer *pipeline_scorer_open(PipelineModel *model);
PIPELINE_API void pipeline_scorer_close(PipelineScorer *scorer);

/* Scores records in any text format that `pipeline predict` reads, and returns how many there were.
 * The probabilities are valid until the scorer's next use. `version` may be NULL. */
PIPELINE_API ptrdiff_t pipeline_score(PipelineScorer *scorer, const char *text, size_t size,
                                      const float **probabilities, uint64_t *version);

/* Ranks candidates in one context. The request is the JSON that POST /rank takes:
 *
 *   {"context": {"user": 7}, "candidates": [{"item": 1}, {"item": 2}], "top": 10}
 *
 * Returns the number of results, which come best first. Result i is the candidate at (*indices)[i],
 * and its score is (*scores)[i * pipeline_scorer_labels(scorer)], followed by those of any further
 * labels. Both arrays are valid until the scorer's next use. `version` may be NULL. */
PIPELINE_API ptrdiff_t pipeline_rank(PipelineScorer *scorer, const char *request, size_t size,
                                     const uint32_t **indices, const float **scores,
                                     uint64_t *version);

/* The number of labels in the last call. Each record has that many consecutive probabilities. */
PIPELINE_API size_t pipeline_scorer_labels(const PipelineScorer *scorer);

/* The message of this thread's last failure. It is valid until the thread's next failure. If there
 * was no memory to store it, it is "out of memory". */
PIPELINE_API const char *pipeline_error(void);

#ifdef __cplusplus
}
#endif
#endif
