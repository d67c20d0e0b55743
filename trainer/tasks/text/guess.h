/* What the text tasks share in `init`: a probe that reads a sample as the task would, and the parts
 * of the config that follow from it. */
#pragma once

#include "readers/tokenizers/vocabulary.h"
#include "trainer/tasks/init/column_sample.h"
#include "trainer/tasks/training_task.h"

/* Start from a zeroed one. */
typedef struct Probe {
    Codec codec;
    Config config; /* borrows from the request's */
    Schema schema;
    InputLayout layout;

    /* If set, it is given each record of the sample, and fills in the counts below. */
    void (*count_record)(struct Probe *probe, const Encoding *encoding);

    size_t records;
    size_t with_text, with_two_texts, with_prose, with_answer, with_offset; /* records */
    size_t pairs; /* records that are two texts of prose, and nothing else */
    size_t with_label, with_several_labels;
    size_t all_labels, most_labels; /* of all records, and of any one */
    Vocabulary labels;              /* with their counts; the empty one is for a missing label */
    Vocabulary listed_labels;       /* the lists' items; `labels` has only the first of each list */
    Bytes text;                     /* the starts of some of the texts */
} Probe;

/* Reads a sample under the task's usual names, or the command line's fields. False if most records
 * have no text. Unless the user has named the task, the texts must be prose, among few columns. */
bool probe_read_usual(Probe *probe, const InitRequest *request);

/* Reads a sample with the roles that the request's columns have been given. Those without one are
 * set to ignore. */
bool probe_read_columns(Probe *probe, const InitRequest *request, Error *error);

/* Reads one input as lines of plain text. False if they are not prose. */
bool probe_read_lines(Probe *probe, const InitRequest *request, char *input);

void probe_free(Probe *probe);

/* Whether the count is of more than half of the records. */
bool probe_mostly(const Probe *probe, size_t count);

/* Whether a column only numbers the rows, or has nothing in it. */
bool text_column_is_idle(const Column *column);

/* Fails because the sample is not of the task that the user named. `wanted` is what it lacks. */
bool text_refuse_sample(const InitRequest *request, const char *wanted, Error *error);

/* Appends the layout and a dev set, and [fields] if the columns have been given roles. */
void text_append_data(const Probe *probe, const InitRequest *request, ConfigGuess *guess);

/* Appends [model], with a pretrained model for the language of the probe's texts. */
void text_append_pretrained(const Probe *probe, ConfigGuess *guess);
