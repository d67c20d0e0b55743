/* The training half of the task translate. */
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/text/translate_tensors.h"
#include "readers/tokenizers/words.h"
#include "trainer/model/text/predictor.h"
#include "trainer/tasks/text/inspect.h"
#include "trainer/tasks/text/model_init.h"
#include "trainer/tasks/text/scores.h"
#include "trainer/tasks/text/training.h"
#include "trainer/tasks/text/translate_guess.h"

#include <stdlib.h>

static const MetricName METRICS[] = {TEXT_METRIC_NAMES, {"bleu", "bleu", "BLEU", 2}, {0}};

/* With model.parity, Adam adds epsilon as Paddle 1 does. */
static OptimizerHints optimizer_hints(const Config *config)
{
    OptimizerHints hints = text_optimizer_hints(config);
    hints.adds_epsilon_early = config->model.parity;
    return hints;
}

/* Records that come as ids have no words, so the dictionary then lists each id as its own word. */
static void add_dictionary(json_t *files, const char *name, const Vocabulary *counts,
                           const Bytes *codes, size_t size)
{
    Bytes text = {0};
    words_list(counts, (Slice){codes->size ? codes->data : "", codes->size}, size, &text);
    for (size_t id = SPECIAL_WORDS; !counts->count && id < size; id++)
        bytes_print(&text, "%zu\n", id);
    hf_files_set(files, name, text.data, text.size);
    bytes_free(&text);
}

static void learn_dictionaries(const ModelDraft *draft)
{
    const __typeof__(draft->config->model) *model = &draft->config->model;
    const Vocabulary *sides = draft->scan.words;
    Vocabulary both = data_scan_all_words(&draft->scan);
    Bytes codes = {0};
    if (model->merges && both.count) {
        words_learn_codes(&both, model->merges, &codes);
        hf_files_set(draft->files, "bpe.codes", codes.data, codes.size);
    }
    add_dictionary(draft->files, "source.dict", model->tied ? &both : &sides[0], &codes,
                   model->vocabulary);
    if (!model->tied)
        add_dictionary(draft->files, "target.dict", &sides[1], &codes, model->vocabulary);
    vocabulary_free(&both);
    bytes_free(&codes);
}

static bool check_dictionaries(ModelDraft *draft, Error *error)
{
    if (!draft->settings && draft->config->model.tied &&
        json_object_get(draft->files, "target.dict"))
        return error_usage(error, "model.tied needs one dictionary, and model.tokenizer has two");
    return true;
}

static json_t *model_files(const Config *config, const ModelDir *resumed, const char *folder,
                           Error *error)
{
    ModelInit init = {.learn_tokenizer = learn_dictionaries, .adjust = check_dictionaries};
    return model_init_files(&init, config, resumed, folder, error);
}

typedef struct BleuEvaluator {
    Evaluator base;
    TextPredictor *predictor;
    Bleu bleu;
} BleuEvaluator;

/* Beam search gives no loss, so the records are also run with their targets. */
static bool add_translations(Evaluator *base, const Examples *records,
                             const Predictions *predictions, Error *error)
{
    BleuEvaluator *self = (BleuEvaluator *)base;
    Slice lines = {predictions->lines.data, predictions->lines.size};
    for (size_t i = 0; i < records->count; i++) {
        Slice translation = slice_take(&lines, '\n'), note, reference;
        note.size = examples_note(records, i, &note.text);
        if (note_take(&note, &reference))
            bleu_add(&self->bleu, translation, reference);
    }
    return text_predictor_run(self->predictor, records, NULL, NULL, error);
}

static json_t *measure(Evaluator *base, Error *error)
{
    (void)error;
    const BleuEvaluator *self = (BleuEvaluator *)base;
    BleuTokenizer tokenizer = bleu_tokenizer(&self->bleu);
    if (self->bleu.stated == BLEU_TOKENIZER_AUTO && tokenizer != BLEU_TOKENIZER_13A)
        log_once("the references have no spaces between words, so BLEU uses the tokenizer %s",
                 CHOICE_NAME(BLEU_TOKENIZER_CHOICES, tokenizer));
    return json_pack("{so so}", "loss", json_measure(text_predictor_loss(self->predictor)), "bleu",
                     json_measure(bleu_score(&self->bleu)));
}

static void close_evaluator(Evaluator *base)
{
    free(base);
}

static Evaluator *open_evaluator(const EvaluatorOptions *options, Error *error)
{
    (void)error;
    BleuEvaluator *self = memory_allocate(1, sizeof *self);
    self->base = (Evaluator){add_translations, measure, close_evaluator};
    self->predictor = (TextPredictor *)options->predictor;
    self->bleu.stated = self->predictor->config->answer.bleu_tokenizer;
    return &self->base;
}

static bool inspect(const Config *config, uint64_t count, Printing *print, Error *error)
{
    return text_inspect(config, count, NULL, print, error);
}

typedef struct Conversion {
    WindowWalk walk;
    RecordWriter *writer;
    Bytes record;
} Conversion;

/* Paddle pads with the id after the dictionary's last. */
static bool write_tensors(void *context, const Batch *batch, Error *error)
{
    Conversion *conversion = context;
    RecordWriter *writer = conversion->writer;
    const ModelConfig *shape = &conversion->walk.shape;
    writer->examples += batch->examples.count;
    writer->bad += batch->gap_count;
    if (!batch->examples.count)
        return true;
    size_t padding = MAXIMUM(shape->words[0], shape->words[1]) - shape->is_original;
    conversion->record.size = 0;
    pair_tensors_encode(&conversion->record, &batch->examples, shape->heads, (uint32_t)padding);
    return writer->write(writer, &conversion->record, error);
}

static bool write_dictionaries(const WindowWalk *walk, const char *path, Error *error)
{
    char *folder = string_format("%s.tokenizer", path);
    json_object_del(walk->files, "config.json");
    bool written = folder_create(folder, error) && hf_files_write(walk->files, folder, error);
    if (written)
        log_info("to train on it, set model.tokenizer = %s", folder);
    free(folder);
    return written;
}

/* The records hold ids, so the dictionaries are written beside them. */
static bool convert(const Config *config, RecordWriter *writer, Error *error)
{
    Conversion conversion = {.writer = writer};
    bool done = window_walk_run(&conversion.walk, config, UINT64_MAX, write_tensors, error) &&
                write_dictionaries(&conversion.walk, writer->path, error);
    writer->is_synthetic = conversion.walk.is_synthetic;
    window_walk_free(&conversion.walk);
    bytes_free(&conversion.record);
    return done;
}

const TrainingTask training_translate = {TEXT_TRAINING_MEMBERS,
                                         .optimizer_hints = optimizer_hints,
                                         .model_files = model_files,
                                         .review = text_review,
                                         .metric_names = METRICS,
                                         .dev_metric = "bleu",
                                         .best_metric = "bleu",
                                         .open_evaluator = open_evaluator,
                                         .recognises = translate_recognises,
                                         .guess = translate_guess,
                                         .inspect = inspect,
                                         .convert = convert};
