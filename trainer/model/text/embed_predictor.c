#include "trainer/model/text/embed_predictor.h"

#include "pipeline/base/memory.h"
#include "trainer/model/text/embed_modules.h"

#include <math.h>
#include <stdlib.h>

double embed_similarity(Similarity similarity, size_t dimension, const float *a, const float *b)
{
    double product = 0, a_squares = 0, b_squares = 0, squares = 0, distance = 0;
    for (size_t i = 0; i < dimension; i++) {
        double difference = (double)a[i] - b[i];
        product += (double)a[i] * b[i];
        a_squares += (double)a[i] * a[i];
        b_squares += (double)b[i] * b[i];
        squares += difference * difference;
        distance += fabs(difference);
    }
    switch (similarity) {
    case SIMILARITY_DOT: return product;
    case SIMILARITY_EUCLIDEAN: return -sqrt(squares);
    case SIMILARITY_MANHATTAN: return -distance;
    default: return product == 0 ? 0 : product / sqrt(a_squares * b_squares);
    }
}

/* The windows come in the order of their records, one for each. */
static void keep_embeddings(void *context, const TextPredictor *predictor, size_t window,
                            size_t record)
{
    (void)record;
    EmbedPredictor *self = context;
    size_t texts = embed_text_count(&predictor->windows, window);
    size_t stride = sentence_model(predictor->text)->dimension;
    if (!window)
        self->next_row = 0;
    ARRAY_RESERVE(self->embeddings, self->capacity, (self->count + texts) * self->dimension);
    for (size_t i = 0; i < texts; i++)
        memcpy(self->embeddings + self->count++ * self->dimension,
               predictor->logits + self->next_row++ * stride, self->dimension * sizeof(float));
}

/* Most of an embedding's numbers take the faster way of probability_append, without its newline. */
static void append_number(Bytes *out, float number)
{
    if (fabsf(number) >= 1e-4F && fabsf(number) < 1) {
        bytes_append(out, "-", number < 0);
        probability_append(out, fabsf(number));
        out->size--;
    } else if (isfinite(number)) {
        bytes_print(out, "%.9g", number);
    } else {
        bytes_print(out, "null");
    }
}

static void append_vector(Bytes *out, const float *vector, size_t dimension)
{
    bytes_append(out, "[", 1);
    for (size_t i = 0; i < dimension; i++) {
        bytes_append(out, ", ", i ? 2 : 0);
        append_number(out, vector[i]);
    }
    bytes_append(out, "]", 1);
}

static void append_embeddings(const EmbedPredictor *self, const float *first, size_t texts,
                              Bytes *out)
{
    size_t dimension = self->dimension;
    bytes_print(out, "\"embedding\": ");
    append_vector(out, first, dimension);
    if (texts == 1)
        return;
    bytes_print(out, ", \"other_embeddings\": [");
    for (size_t i = 1; i < texts; i++) {
        bytes_append(out, ", ", i > 1 ? 2 : 0);
        append_vector(out, first + i * dimension, dimension);
    }
    bytes_print(out, "], \"score\": ");
    append_number(out,
                  (float)embed_similarity(self->similarity, dimension, first, first + dimension));
}

static bool predict(Predictor *base, const Examples *records, Features *collated,
                    Predictions *predictions, Error *error)
{
    (void)collated;
    EmbedPredictor *self = (EmbedPredictor *)base;
    self->count = 0;
    if (!text_predictor_run(&self->base, records, keep_embeddings, self, error))
        return false;
    const float *embedding = self->embeddings;
    for (size_t i = 0; !self->is_silent && i < records->count; i++) {
        note_begin_line(records, i, &predictions->lines);
        append_embeddings(self, embedding, embed_text_count(records, i), &predictions->lines);
        bytes_print(&predictions->lines, "}\n");
        embedding += embed_text_count(records, i) * self->dimension;
    }
    predictions->count += records->count;
    return true;
}

static void close_predictor(Predictor *base)
{
    free(((EmbedPredictor *)base)->embeddings);
    text_predictor_close(base);
}

Predictor *embed_predictor_open(Model *model, Pass *pass, Error *error)
{
    Predictor base = {.predict = predict, .close = close_predictor};
    EmbedPredictor *self =
        (EmbedPredictor *)text_predictor_open(sizeof *self, base, model, pass->tape.device, error);
    if (!self)
        return NULL;
    const SentenceModel *sentence = sentence_model(text_model(model));
    self->dimension = sentence->kept_dimension;
    self->similarity = sentence->similarity;
    return &self->base.base;
}
