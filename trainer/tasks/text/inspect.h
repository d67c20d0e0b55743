/* Reads a text job's training data as windows, without a model, for `inspect` and `convert`. */
#pragma once

#include "trainer/model/text/text.h"
#include "trainer/tasks/browse.h"
#include "trainer/tasks/training_task.h"

/* The caller's own struct has a zeroed WindowWalk as its first member. */
typedef struct WindowWalk {
    Config config; /* a shallow copy */
    json_t *files;
    Schema schema;
    ModelConfig shape;
    TextCodec codec;
    _Atomic uint64_t counts[TEXT_COUNTS];
    json_t *account; /* of browsing_account, if all the data were read */
    bool is_synthetic;
} WindowWalk;

/* Reads about `most` windows of one epoch, in order, cut as for training. `each` is given the walk.
 * Free the walk even if this fails. */
bool window_walk_run(WindowWalk *walk, const Config *config, uint64_t most,
                     bool (*each)(void *walk, const Batch *batch, Error *error), Error *error);
void window_walk_free(WindowWalk *walk);

/* Adds a window's labels to its JSON. */
typedef void LabelDescriber(const TextCodec *codec, const Examples *windows, size_t row,
                            json_t *window);

/* As TrainingTask.inspect. `describe` may be NULL. */
bool text_inspect(const Config *config, uint64_t count, LabelDescriber *describe, Printing *print,
                  Error *error);
