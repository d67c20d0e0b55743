/* What `init` learns from a sample of a file of texts. */
#pragma once

#include "readers/tokenizers/vocabulary.h"
#include "trainer/tasks/training_task.h"

enum { PROBE_RECORDS = 1000, PROBE_COLUMNS = 64 };

typedef struct FieldSample {
    size_t cells, prose; /* how many cells it had, and how many of those were prose */
    Vocabulary values;
} FieldSample;

/* Start from a zeroed one. */
typedef struct Probe {
    Codec codec;
    Schema schema;
    FieldSample fields[PROBE_COLUMNS];
    size_t records, columns;
    size_t pairs; /* records that are two texts of prose, and nothing else */
} Probe;

/* Reads a sample into a probe that has its schema. False if it finds no record. */
bool probe_read(Probe *probe, const InitRequest *request);
void probe_free(Probe *probe);

/* Whether most records have a field with this role. */
bool probe_has_role(const Probe *probe, Role role);

/* Whether the sample has texts under the task's usual names, and also passes the task's own test.
 * Unless the user has named the task, the texts must be prose, among few columns. */
bool text_has_usual_fields(const InitRequest *request,
                           bool (*fits)(const Probe *probe, const InitRequest *request));

/* Fails because the sample is not of the task that the user named. */
bool text_refuse_sample(const InitRequest *request, Error *error);

/* Holds out a dev set, and appends these sections. */
void text_complete_guess(const InitRequest *request, const char *sections, ConfigGuess *guess);

#define PRETRAINED_SECTION \
    "\n[model]\ninit = hf:distilbert/distilbert-base-uncased    # for English\n"
