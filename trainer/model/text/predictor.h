/* Puts records to a text model: for each a line as `predict` prints it, and for all of them the
 * task's metrics. It has a tape and a memory of its own, so it never disturbs training. */
#pragma once

#include "trainer/tasks/text/scores.h"
#include "trainer/model/text/text.h"

typedef struct Answerer {
    Bytes lines;   /* for the last records */
    bool measures; /* set this if they are labelled, */
    bool lists;    /* and this to gather the members of SQuAD's two files of answers */
    Bytes predictions, n_best;

    const TextModel *text;
    const Config *config;
    Pass pass;
    Tape steps[2]; /* a translator's, in turn, since each reads what the last has cached */
    Collator collator;
    Features features;
    TextCodec codec;
    Items items;
    Examples windows;
    MetricAccumulator *accumulator;
    float *memory, *logits;
    size_t logit_capacity;

    uint64_t count; /* of the records so far */
    struct ClassCounts *classes;
    Overlap overlap;
    Bleu bleu;
} Answerer;

/* The device is the model's, or another CPU. */
Answerer *answerer_create(Model *model, Device *device, Error *error);
void answerer_destroy(Answerer *answerer); /* which may be NULL */

bool answerer_take(Answerer *answerer, const Examples *records, Error *error);
json_t *answerer_metrics(Answerer *answerer);

/* The name of the metric by which one model is better than another. */
const char *answerer_merit(const TextModel *text);

/* The line that stands for a record which could not be read. */
const char *answerer_gap(const TextModel *text);

/* The rest is for the tasks. This runs all the records' windows, and shows each that counts to
 * `read`. */
typedef void WindowReader(void *context, const Answerer *answerer, size_t window, size_t record,
                          const float *logits);
bool answerer_run(Answerer *answerer, const Examples *records, WindowReader *read, void *context,
                  Error *error);

bool classes_answer(Answerer *answerer, const Examples *records, Error *error);
void classes_measure(const Answerer *answerer, json_t *metrics);
bool spans_answer(Answerer *answerer, const Examples *records, Error *error);
void spans_measure(const Answerer *answerer, json_t *metrics);
bool beam_answer(Answerer *answerer, const Examples *records, Error *error);
void beam_measure(const Answerer *answerer, json_t *metrics);
