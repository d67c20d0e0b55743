/* The task tag, token classification: a class for each word of a text. */
#include "readers/text/tag.h"

#include "readers/text/windows.h"
#include "trainer/model/text/class_weights.h"
#include "trainer/model/text/codec_setup.h"
#include "trainer/model/text/tag_decode.h"
#include "trainer/model/text/task.h"

static bool has_stride(const Config *config)
{
    bool is_set = false;
    for (const Setting *at = config->settings; at < config->settings + config->setting_count; at++)
        if (!strcmp(at->section, "data") && !strcmp(at->key, "doc_stride"))
            is_set = *at->value;
    return is_set;
}

static bool configure(TextCodec *codec, const ModelConfig *shape, const json_t *settings,
                      const Config *config, Error *error)
{
    model_config_labels(settings, &codec->labels);
    if (codec->labels.count < 2 || codec->labels.count > MOST_TAGS)
        return error_usage(error, "the model has %zu tags, and needs from 2 to %d",
                           codec->labels.count, MOST_TAGS);
    if (!text_codec_set_length(codec, shape, config, SIZE_MAX, error))
        return false;
    size_t room = codec->longest - windows_specials(codec, false);
    if (!has_stride(config))
        codec->stride = codec->memory ? room : room - room / 4;
    const char *weights = config->train.class_weights;
    if (string_equals(weights, "balanced")) {
        error_usage(error, "train.class_weights = balanced is only for the task classify");
        return error_hint(error, "List the weights of the tags, as in O:0.2.");
    }
    return !weights || class_weights_read(weights, codec, error) ||
           error_prefix(error, "train.class_weights");
}

static void build(Builder *builder, TextModel *text)
{
    builder_add_token_features(builder, text);
    text->head = builder_add_linear(builder, PARAMETER_TOKEN_CLASSES, text->shape.width,
                                    text->codec.labels.count);
}

static void collate(const Packer *packer, MicroBatch *batch)
{
    const TextColumns *text = &packer->windows->text;
    const float *weights = packer->text->codec.class_weights;
    LabelWriter writer = packer_begin_labels(packer, batch, batch->sequences[0].words.count);
    for (size_t i = 0; i < packer->count; i++) {
        TokenRange range = packer_token_range(packer, i, 0);
        for (size_t at = range.first; at < range.first + range.size; at++) {
            int32_t label = tag_token_class(text->tokens[at]);
            float factor = label >= 0 && text->marks[at] == TAG_WEIGHTED ? weights[label] : 1;
            packer_add_weighted_label(&writer, i, label, factor);
        }
    }
}

static Tensor *run(Forward *forward, Softmax loss)
{
    const TextModel *text = forward->text;
    Tensor *x = forward_token_features(forward, text->shape.family->encode(forward));
    x = forward_dropout(forward, text->head.weight, x, text->shape.token_class_dropout,
                        forward->batch.sequences[0].layout.row_keys);
    Tensor *logits = forward_logits(forward, x);
    loss.rows = forward->batch.sequences[0].words.count;
    tape_softmax_loss(forward->tape, logits, loss);
    return logits;
}

static const TextHead HEAD = {.records = &TAG_RECORDS,
                              .configure = configure,
                              .build = build,
                              .collate = collate,
                              .run = run};

const Task task_tag = {.name = "tag",
                       .model_types = ENCODER_TYPES,
                       .defaults = ENCODER_DEFAULTS,
                       .architecture = "ForTokenClassification",
                       .variant = &HEAD,
                       .build_schema = tag_build_schema,
                       .formats = &TAG_FORMATS,
                       TEXT_TASK_FUNCTIONS,
                       .open_predictor = tag_predictor_open,
                       .missing_line = "null\n"};
