/* What Python can have a runner do. The argument of each call is a Request. */
#pragma once

#include "bindings/python/native/runner.h"
#include "readers/formats/arrow_c_data.h"

/* A frame, or else an input by its name. */
typedef struct RequestInput {
    const char *key;  /* for training: data.train, data.dev or data.test */
    const char *name; /* for a frame, what messages call it */
    ArrowArrayStream *stream;
} RequestInput;

/* Python owns it, and keeps it until the call has ended. A list of texts ends with NULL. */
typedef struct Request {
    const char *path;             /* of the config or the model */
    const char *text;             /* of the config */
    const char *const *settings;  /* of the config: section, key, value, section, ... */
    const char *const *overrides; /* section.key=value */
    const char *from;
    bool fresh, may_continue;
    const RequestInput *inputs;
    size_t input_count;

    /* The answer, which Python frees with request_free_answer. */
    void *answer;
    size_t answer_size;
} Request;

EXPORTED void request_free_answer(Request *request);

/* The answer is the path of the output folder. */
EXPORTED RunnerCall call_train;

/* The runner keeps the model until call_unload, which must follow even a failure. The answer is
 * JSON: the `task`, the `labels` of a model that gives numbers, and whether its lines are JSON. */
EXPORTED RunnerCall call_load, call_unload;

/* The answer is a float for each example and label, or a line for each example. */
EXPORTED RunnerCall call_predict;

/* The answer is JSON. */
EXPORTED RunnerCall call_evaluate;

/* Call it before the process exits, once no call is running. */
EXPORTED void calls_shut_down(void);
