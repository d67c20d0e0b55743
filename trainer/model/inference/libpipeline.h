/* libpipeline scores examples with a model that `pipeline` trained, inside your own process.
 * Build with `pkg-config --cflags --libs pipeline`.
 *
 * A function that can fail returns NULL or -1, and pipeline_error says why. A model too large for
 * memory is such a failure, but if the heap runs out in other work the process is aborted. */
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

/* Catches up with what the job has published or saved since. One thread may call it while others
 * score. After a failure the last good version stays in use. */
PIPELINE_API int pipeline_model_refresh(PipelineModel *model);

/* After all its scorers. */
PIPELINE_API void pipeline_model_close(PipelineModel *model);

/* A scorer is for one thread at a time. A model may have any number. */
PIPELINE_API PipelineScorer *pipeline_scorer_open(PipelineModel *model);
PIPELINE_API void pipeline_scorer_close(PipelineScorer *scorer);

/* Scores records in any text format that `pipeline predict` reads, and returns how many there were.
 * The probabilities last until the scorer's next use. `version` may be NULL. */
PIPELINE_API ptrdiff_t pipeline_score(PipelineScorer *scorer, const char *text, size_t size,
                                      const float **probabilities, uint64_t *version);

/* How many probabilities each record of the last call had, side by side: one for each label. */
PIPELINE_API size_t pipeline_scorer_labels(const PipelineScorer *scorer);

/* This thread's last failure. */
PIPELINE_API const char *pipeline_error(void);

#ifdef __cplusplus
}
#endif
#endif
