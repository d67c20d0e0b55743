#include "trainer/tasks/text/embed_evaluator.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/model/text/embed_modules.h"
#include "trainer/model/text/embed_predictor.h"
#include "trainer/tasks/correlation.h"
#include "trainer/tasks/text/embed_retrieval.h"

#include <math.h>
#include <stdlib.h>

typedef struct EmbedEvaluator {
    Evaluator base;
    const Model *model;
    const EmbedPredictor *predictor;
    size_t scored;
    Correlation correlation;
    Retrieval retrieval;
} EmbedEvaluator;

bool embed_refuse_mixture(Error *error)
{
    error_usage(error, "some records have a score, and others have none");
    return error_hint(error, "List the columns under [fields]. With a label there, every record "
                             "needs a score; without one, scores are ignored.");
}

/* Texts with the same tokens are the same text. */
static void hash_texts(const Examples *records, size_t record, uint64_t *keys)
{
    size_t at = records->text.offsets[record];
    for (size_t text = 0; text < embed_text_count(records, record); text++) {
        keys[text] = 0;
        for (size_t end = embed_text_end(records, record, text, at); at < end; at++)
            keys[text] = random_at(keys[text], token_id(records->text.tokens[at]));
    }
}

static bool add_records(Evaluator *base, const Examples *records, const Predictions *predictions,
                        Error *error)
{
    (void)predictions;
    EmbedEvaluator *self = (EmbedEvaluator *)base;
    const EmbedPredictor *predictor = self->predictor;
    const float *embeddings = predictor->embeddings;
    for (size_t i = 0; i < records->count; i++) {
        size_t texts = embed_text_count(records, i);
        float score = records->text.examples[i].target, weight = records->contexts[i].weight;
        if (isnan(score)) {
            uint64_t keys[MOST_EMBEDDED_TEXTS];
            hash_texts(records, i, keys);
            if (!retrieval_add(&self->retrieval, keys, embeddings, texts, weight, error))
                return false;
        } else {
            double similarity = embed_similarity(predictor->similarity, predictor->dimension,
                                                 embeddings, embeddings + predictor->dimension);
            correlation_add(&self->correlation, (float)similarity, score, weight);
            self->scored++;
        }
        embeddings += texts * predictor->dimension;
    }
    if (self->scored && self->retrieval.count)
        return embed_refuse_mixture(error);
    return true;
}

static double mean_squared_error(const Correlation *all, double max_score)
{
    double sum = 0, weight = 0;
    for (size_t i = 0; i < all->count; i++) {
        ScorePair pair = all->pairs[i];
        sum += pair.weight * pow(pair.predicted - pair.actual / max_score, 2);
        weight += pair.weight;
    }
    return sum / weight;
}

static double log_add_exp(double a, double b)
{
    if (a == -INFINITY || b == -INFINITY)
        return a == -INFINITY ? b : a;
    return MAXIMUM(a, b) + log1p(exp(-fabs(a - b)));
}

static int compare_scores(const void *one, const void *other)
{
    const ScorePair *a = one, *b = other;
    return (a->actual > b->actual) - (a->actual < b->actual);
}

/* CoSENT over all pairs as one batch, which it sorts. The sums are kept as logarithms. `lower` is
 * that of weight * exp(similarity) over the pairs with lower scores, and `seen` over all so far. */
static double cosent_loss(Correlation *all, double scale)
{
    if (all->count)
        qsort(all->pairs, all->count, sizeof *all->pairs, compare_scores);
    double loss = 0, lower = -INFINITY, seen = -INFINITY;
    for (size_t i = 0; i < all->count; i++) {
        ScorePair pair = all->pairs[i];
        if (i && pair.actual > all->pairs[i - 1].actual)
            lower = seen;
        loss = log_add_exp(loss, lower + log((double)pair.weight) - scale * pair.predicted);
        seen = log_add_exp(seen, log((double)pair.weight) + scale * pair.predicted);
    }
    return loss;
}

static json_t *measure(Evaluator *base, Error *error)
{
    EmbedEvaluator *self = (EmbedEvaluator *)base;
    if (!self->scored)
        return retrieval_measure(&self->retrieval, self->model->collator.host, error);
    const Config *config = self->model->config;
    Correlation *all = &self->correlation;
    double spearman = correlation_spearman(all), pearson = correlation_pearson(all);
    double loss = config->embed.loss == SENTENCE_LOSS_MSE
                      ? mean_squared_error(all, config->embed.max_score)
                      : cosent_loss(all, self->retrieval.scale);
    return json_pack("{so so so}", "loss", json_measure(loss), "spearman", json_measure(spearman),
                     "pearson", json_measure(pearson));
}

static void close_evaluator(Evaluator *base)
{
    EmbedEvaluator *self = (EmbedEvaluator *)base;
    correlation_free(&self->correlation);
    retrieval_free(&self->retrieval);
    free(self);
}

Evaluator *embed_evaluator_open(const EvaluatorOptions *options, Error *error)
{
    (void)error;
    EmbedPredictor *predictor = (EmbedPredictor *)options->predictor;
    const Model *model = options->model;
    predictor->is_silent = true;
    EmbedEvaluator *self = memory_allocate(1, sizeof *self);
    self->base = (Evaluator){add_records, measure, close_evaluator};
    self->model = model;
    self->predictor = predictor;
    self->retrieval.dimension = predictor->dimension;
    self->retrieval.similarity = predictor->similarity;
    self->retrieval.scale = embed_loss_scale(sentence_model(text_model(model)), model->config);
    return &self->base;
}
