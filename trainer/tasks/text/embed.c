/* The training half of the task embed. */
#include "trainer/model/text/embed_collate.h"
#include "trainer/model/text/embed_modules.h"
#include "trainer/tasks/text/convert.h"
#include "trainer/tasks/text/embed_evaluator.h"
#include "trainer/tasks/text/embed_guess.h"
#include "trainer/tasks/text/inspect.h"
#include "trainer/tasks/text/model_init.h"
#include "trainer/tasks/text/training.h"

#include <math.h>
#include <string.h>

static const MetricName METRICS[] = {TEXT_METRIC_NAMES,
                                     {"spearman", "spearman", "Spearman", 4},
                                     {"pearson", "pearson", NULL, 4},
                                     {"mrr", "mrr", NULL, 4},
                                     {.key = "recall_at_1"},
                                     {.key = "recall_at_5"},
                                     {"recall_at_10", "recall@10", NULL, 4},
                                     {.key = "recall_at_100"},
                                     {0}};

/* A restart may change the prompts and the longest text, so its files are written anew too. */
static json_t *model_files(const Config *config, const ModelDir *resumed, const char *folder,
                           Error *error)
{
    ModelInit init = {.learn_tokenizer = model_init_learn_wordpiece, .keeps_modules = true};
    json_t *given = model_init_files(&init, config, resumed, folder, error);
    json_t *files = json_copy(given);
    json_decref(given);
    if (!files || embed_modules_write(files, config, error))
        return files;
    json_decref(files);
    return NULL;
}

static bool check_loss(const Config *config, const EmbedBatch *batch, Error *error)
{
    SentenceLoss loss = config->embed.loss;
    if (batch->scored && batch->scored < batch->records)
        return embed_refuse_mixture(error);
    if (batch->scored && loss == SENTENCE_LOSS_IN_BATCH) {
        error_usage(error,
                    "embed.loss = in_batch takes every pair as a match, and these have scores");
        return error_hint(error, "Keep the matches with data.where, and list only the texts under "
                                 "[fields].");
    }
    if (batch->scored && config->train.smoothing > 0)
        return error_usage(error, "train.smoothing is for in-batch negatives, and not for scores");
    if (batch->records > batch->scored && loss && loss != SENTENCE_LOSS_IN_BATCH)
        return error_usage(error, "embed.loss = %s needs pairs with scores, and these have none",
                           CHOICE_NAME(SENTENCE_LOSS_CHOICES, loss));
    bool is_alone = batch->records == 1 && batch->texts == 2 && loss != SENTENCE_LOSS_MSE;
    if (is_alone && config->train.batch_size == 1 && !config->train.batch_tokens)
        return error_usage(error,
                           "train.batch_size is 1, and the loss needs other pairs to compare");
    return true;
}

static bool check_batch(Model *model, const Features *features, Error *error)
{
    if (!features_check(features, error))
        return false;
    const EmbedBatch *batch = features->head_inputs;
    Similarity similarity = sentence_model(text_model(model))->similarity;
    if (similarity != SIMILARITY_COSINE && similarity != SIMILARITY_DOT) {
        error_usage(error, "training with the similarity %s is not supported",
                    CHOICE_NAME(SIMILARITY_CHOICES, similarity));
        return error_hint(error, "Set embed.similarity to cosine or dot.");
    }
    if (batch->is_incomplete) {
        error_usage(error, "with data.shard = splits, a trainer cannot compare its records with "
                           "those of the others");
        return error_hint(error, "Set data.shard = rows, or embed.compare_within = trainer.");
    }
    return check_loss(model->config, batch, error) && text_check_batch(model, features, error);
}

static bool check_challenger(const Model *champion, const Model *challenger, Error *error)
{
    const EmbedReading *shared = &sentence_model(text_model(champion))->reading,
                       *own = &sentence_model(text_model(challenger))->reading;
    if (own->lowers != shared->lowers ||
        memcmp(own->prompts, shared->prompts, sizeof own->prompts) != 0)
        return error_usage(error, "its prompts or its do_lower_case are not the champion's, and "
                                  "all models share the batches");
    return text_check_challenger(champion, challenger, error);
}

static void describe_score(const TextCodec *codec, const Examples *windows, size_t row,
                           json_t *window)
{
    (void)codec;
    const TextExample *example = &windows->text.examples[row];
    if (!isnan(example->target))
        json_object_set_new(window, "score", json_measure(example->target));
}

static bool inspect(const Config *config, uint64_t count, Printing *print, Error *error)
{
    return text_inspect(config, count, describe_score, print, error);
}

const TrainingTask training_embed = {.check_settings = text_check_settings,
                                     .scan_data = text_scan_data,
                                     .initialise = text_initialise,
                                     .training_codec = text_training_codec,
                                     .summarise = text_summarise,
                                     .counts_tokens = true,
                                     .keeps_best = true,
                                     .skips_synthetic_dev = true,
                                     .running_metrics = metrics_loss_and_accuracy,
                                     .append_progress = metrics_append_recent,
                                     .running_metric = "accuracy",
                                     .optimizer_hints = text_optimizer_hints,
                                     .model_files = model_files,
                                     .check_challenger = check_challenger,
                                     .check_batch = check_batch,
                                     .review = text_review,
                                     .metric_names = METRICS,
                                     .dev_metric = "spearman",
                                     .best_metric = "spearman",
                                     .other_best_metric = "mrr",
                                     .open_evaluator = embed_evaluator_open,
                                     .recognises = embed_recognises,
                                     .guess = embed_guess,
                                     .inspect = inspect,
                                     .convert = text_convert_lists};
