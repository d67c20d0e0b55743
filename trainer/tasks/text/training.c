#include "trainer/tasks/text/training.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/text/windows.h"
#include "trainer/model/io/module_files.h"
#include "trainer/model/text/init.h"
#include "trainer/model/text/pretrained.h"
#include "trainer/model/text/text.h"
#include "trainer/tasks/text/model_init.h"

#include <inttypes.h>
#include <math.h>

static const double FINETUNING_RATE = 5e-5, LORA_RATE = 5e-4;

/* Real peak memory is about four times the activations' lower bound. */
static const double PEAK_OVER_LEAST = 4;

bool text_check_settings(const Config *config, Error *error)
{
    if (config->publish.every > 0)
        return error_usage(
            error,
            "publish.every is for click models; `serve` follows a text job's model/ by itself");
    return true;
}

OptimizerHints text_optimizer_hints(const Config *config)
{
    double rate = config->model.lora_rank ? LORA_RATE : FINETUNING_RATE;
    return (OptimizerHints){.adam_rate = config->model.init ? rate : 0};
}

bool text_scan_data(const Model *model, uint64_t *steps, Error *error)
{
    Decoding decoding = model_decoding(model);
    if (steps && !data_scan_count_steps(&decoding, steps, error))
        return false;
    return data_scan_check_held_out(&decoding, error);
}

bool text_initialise(Model *model, const Devices *devices, Error *error)
{
    (void)devices;
    if (!model->config->model.init) {
        if (model->config->model.lora_rank)
            log_warning("without model.init, LoRA leaves the frozen weights at random values");
        for (size_t i = 0; i < model->parameter_count; i++)
            text_model_initialise(model, &model->parameters[i]);
        return true;
    }
    ModelDir dir = {0};
    Path folder;
    bool started = model_init_open(model->config, model->files, &dir, &folder, error);
    if (started && !pretrained_import(model, &dir, folder.text, true, error))
        started = error_prefix(error, "model.init");
    model_dir_close(&dir);
    if (started)
        log_info("starting from the weights of %s", model->config->model.init);
    return started;
}

const Codec *text_training_codec(Model *model, bool has_own_inputs)
{
    TextModel *text = text_model(model);
    text->training_codec = text->codec;
    text->training_codec.counts = text->counts;
    if (has_own_inputs)
        text->training_codec.lanes = text->lanes;
    return &text->training_codec.codec;
}

static bool have_same_tokenizer(const json_t *files, const json_t *others)
{
    for (size_t i = 0; hf_file_name(i); i++) {
        const json_t *one = json_object_get(files, hf_file_name(i));
        const json_t *other = json_object_get(others, hf_file_name(i));
        bool is_tokenizers =
            strcmp(hf_file_name(i), "config.json") != 0 && !module_file_is_listed(hf_file_name(i));
        if (is_tokenizers && one != other && !json_equal(one, other))
            return false;
    }
    return true;
}

static bool have_same_labels(const Strings *labels, const Strings *others)
{
    bool are_same = labels->count == others->count;
    for (size_t i = 0; are_same && i < labels->count; i++)
        are_same = !strcmp(labels->items[i], others->items[i]);
    return are_same;
}

static bool have_same_class_weights(const TextCodec *one, const TextCodec *other)
{
    if (!one->class_weights || !other->class_weights)
        return one->class_weights == other->class_weights;
    bool are_same = one->labels.count == other->labels.count;
    for (size_t i = 0; are_same && i < one->labels.count; i++)
        are_same = one->class_weights[i] == other->class_weights[i];
    return are_same;
}

bool text_check_challenger(const Model *champion, const Model *challenger, Error *error)
{
    const TextCodec *shared = &text_model(champion)->codec, *own = &text_model(challenger)->codec;
    if (!have_same_tokenizer(champion->files, challenger->files)) {
        error_usage(error, "its tokenizer is not the champion's, and all models share the batches");
        return error_hint(error, "Set its model.tokenizer to the job's model/ folder.");
    }
    if (shared->objective != own->objective || !have_same_class_weights(shared, own) ||
        (shared->targets && shared->smoothing != own->smoothing)) {
        error_usage(error, "its targets are not the champion's, and all models share the batches");
        return error_hint(error, "Set model.objective, train.class_weights and train.smoothing for "
                                 "the whole job.");
    }
    if (!have_same_labels(&shared->labels, &own->labels)) {
        error_usage(error, "its classes are not the champion's, and all models share the batches");
        return error_hint(error, "Set model.labels for the whole job.");
    }
    if (shared->codec.shape == own->codec.shape && shared->memory == own->memory &&
        shared->is_original == own->is_original)
        return true;
    error_usage(error, "it would cut texts into other windows than the champion, and all models "
                       "share the batches");
    return error_hint(error, "Set data.max_seq_len, model.memory and model.parity for the whole "
                             "job, and keep to one model.type.");
}

/* Linux overcommits memory, and kills a process that then touches too much. So each batch that is
 * the largest so far is first checked against a lower bound on the size of its activations. */
bool text_check_batch(Model *model, const Features *features, Error *error)
{
    const __typeof__(model->config->train) *train = &model->config->train;
    TextModel *text = text_model(model);
    Device *device = model->device;
    size_t tokens = features->tokens / MAXIMUM(features->micro_batch_count, 1);
    if (!device->is_host || tokens <= text->most_tokens)
        return true;
    text->most_tokens = tokens;

    size_t layer = 6 * text->shape.width + text->shape.feed_forward;
    size_t floats = train->recompute || train->freeze.count ? layer : text->shape.layers * layer;
    double needed = (double)tokens * (double)floats * sizeof(float);
    double available = model_memory_left(model);
    if (needed <= available)
        return true;
    error_usage(error, "a batch of %zu tokens needs over %.0f MB, and the model leaves %.0f",
                features->tokens, needed / 1e6, available / 1e6);
    double size = (double)(train->batch_tokens ? train->batch_tokens : train->batch_size);
    return error_hint(error, "Lower train.%s to about %.0f, or keep it and raise train.accumulate.",
                      train->batch_tokens ? "batch_tokens" : "batch_size",
                      ceil(size * available / needed / PEAK_OVER_LEAST));
}

void text_review(const Model *model, const MetricAccumulator *totals, bool is_finished)
{
    (void)totals;
    const _Atomic uint64_t *counts = text_model(model)->counts;
    if (is_finished && (counts[COUNT_TRUNCATED] || counts[COUNT_DROPPED]))
        log_info("of %" PRIu64 " records read, %" PRIu64 " were truncated and %" PRIu64 " dropped",
                 counts[COUNT_RECORDS], counts[COUNT_TRUNCATED], counts[COUNT_DROPPED]);
}

void text_summarise(const Model *model, json_t *summary)
{
    json_object_set_new(summary, "read",
                        windows_describe_counts(&text_model(model)->training_codec));
}
