/* Finds the answer to a question: the best spans of all its windows, as slices of the context. */
#pragma once

#include "trainer/model/text/predictor.h"

/* A span of the context. An empty one says that there is no answer. */
typedef struct Candidate {
    size_t start, end; /* in bytes */
    float logits[2];
} Candidate;

typedef struct Question {
    Candidate *best; /* by descending score, with no two of the same text */
    size_t count;
    Candidate none, chosen;
    uint64_t number; /* among the records */
    bool has_windows;
    Slice id, context, answers;
} Question;

typedef struct SpanPredictor {
    TextPredictor base;
    Question *questions; /* of the last records */
    Candidate *candidates;
    size_t question_capacity, candidate_capacity;
} SpanPredictor;

Predictor *mrc_predictor_open(Model *model, Pass *pass, Error *error);

Slice question_text(const Question *question, Candidate candidate);

/* Appends the question's id as a JSON string. A question without an id is known by its number. */
void question_append_id(Bytes *out, const Question *question);

/* Appends the members of a JSON object: the span's text, its probability, its start and its end. */
void question_append_span(Bytes *out, const Question *question, Candidate candidate,
                          const char *probability_name);
