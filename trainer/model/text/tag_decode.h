/* The predictor of the task tag: a class for each word, and the entities that the classes mark. */
#pragma once

#include "readers/text/tag.h"
#include "trainer/model/text/predictor.h"

typedef struct PredictedWord {
    NotedWord actual;
    int32_t class;
    float probability;
} PredictedWord;

/* Its arrays hold the words of the last records that it has predicted, one record after another. */
typedef struct TagPredictor {
    TextPredictor base;
    IobTag *class_tags; /* by class */
    PredictedWord *words;
    IobTag *tags;   /* of each word's predicted class */
    size_t *firsts; /* each record's first word, and then the number of words */
    size_t word_capacity, tag_capacity, first_capacity;
} TagPredictor;

Predictor *tag_predictor_open(Model *model, Pass *pass, Error *error);
