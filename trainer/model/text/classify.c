#include "trainer/model/text/classify.h"

#include "pipeline/base/memory.h"
#include "readers/text/classify.h"
#include "readers/text/formats.h"
#include "readers/text/windows.h"
#include "trainer/model/text/codec_setup.h"
#include "trainer/model/text/task.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool configure(TextCodec *codec, const ModelConfig *shape, const json_t *settings,
                      const Config *config, Error *error)
{
    model_config_labels(settings, &codec->labels);
    if (shape->pools_mean)
        return error_usage(error, "config.json: the classifier_pooling mean is not supported");
    if (shape->problem == PROBLEM_UNKNOWN)
        return error_usage(error, "config.json: the problem_type %.80s is not supported",
                           json_get_string(settings, "problem_type"));
    if (shape->problem == PROBLEM_REGRESSION || !codec->labels.count)
        return error_usage(
            error, "the model gives scores and not classes, and regression is not supported");
    if (!text_codec_set_length(codec, shape, config, SIZE_MAX, error))
        return false;
    size_t room = codec->longest - windows_specials(codec, true);
    codec->longest_fixed = MINIMUM(codec->longest_fixed, room / 2);
    return true;
}

static void build(Builder *builder, TextModel *text)
{
    size_t width = text->shape.width;
    builder_add_pooler(builder, text);
    text->head = builder_add_linear(builder, PARAMETER_CLASSES, width, text->codec.labels.count);
}

/* The head pools each window's [CLS] token. That is the first token, or the last in a model with a
 * memory. */
static void pack_pooled_tokens(const Packer *packer, MicroBatch *batch)
{
    const PackedSequences *sequences = &batch->sequences[0];
    uint32_t *rows = packer_take_rows(packer, packer->sizes.sequences),
             *row_keys = packer_take(packer, packer->sizes.sequences);
    SequenceSpan *spans = packer_take_spans(packer);
    for (uint32_t i = 0; i < packer->count; i++) {
        rows[i] =
            packer->text->codec.memory ? sequences->offsets[i + 1] - 1 : sequences->offsets[i];
        row_keys[i] = sequences->layout.row_keys[rows[i]];
        spans[i] = (SequenceSpan){i, 1, sequences->layout.spans[i].key,
                                  sequences->layout.spans[i].keys, 0};
    }
    packer_pad_spans(packer, spans);
    batch->pooled_tokens = (RowSelection){packer->sizes.sequences, rows, NULL};
    batch->pooled_layout = (AttentionLayout){1, sequences->layout.most_keys, spans, row_keys};
}

static void collate(const Packer *packer, MicroBatch *batch)
{
    pack_pooled_tokens(packer, batch);
    LabelWriter writer = packer_begin_labels(packer, batch, packer->sizes.sequences);
    for (size_t i = 0; i < packer->count; i++)
        packer_add_label(&writer, i, packer_example(packer, i)->label);
}

static Tensor *run(Forward *forward, Softmax loss)
{
    const TextModel *text = forward->text;
    const uint32_t *row_keys = forward->batch.pooled_layout.row_keys;
    float dropout = text->shape.sequence_head_dropout;
    Tensor *x = text->shape.family->encode(forward);
    if (text->shape.has_pooler_dropout)
        x = forward_dropout(forward, text->pooler.weight, x, dropout, row_keys);
    x = forward_pooler(forward, x);
    x = forward_dropout(forward, text->head.weight, x, dropout, row_keys);
    Tensor *logits = forward_logits(forward, x);
    tape_softmax_loss(forward->tape, logits, loss);
    return logits;
}

static void add_window(void *sums, const TextPredictor *predictor, size_t window, size_t record)
{
    size_t classes = predictor->codec.labels.count;
    const float *logits = predictor->logits + window * classes;
    double largest = -INFINITY, total = 0;
    for (size_t i = 0; i < classes; i++)
        largest = MAXIMUM(largest, logits[i]);
    for (size_t i = 0; i < classes; i++)
        total += exp(logits[i] - largest);
    for (size_t i = 0; i < classes; i++)
        ((double *)sums)[record * classes + i] += exp(logits[i] - largest) / total;
}

/* Each label has a probability of its own, so the windows are counted too. */
static void add_multi_label_window(void *context, const TextPredictor *predictor, size_t window,
                                   size_t record)
{
    ClassPredictor *self = context;
    size_t classes = predictor->codec.labels.count;
    const float *logits = predictor->logits + window * classes;
    for (size_t i = 0; i < classes; i++)
        self->sums[record * classes + i] += 1 / (1 + exp(-(double)logits[i]));
    self->windows[record]++;
}

/* Ends a line with each sum over `total`. */
static void append_probabilities(Bytes *out, const Strings *labels, const double *sums,
                                 double total)
{
    for (size_t i = 0; i < labels->count; i++) {
        bytes_print(out, i ? ", " : ", \"probabilities\": {");
        bytes_append_json(out, labels->items[i], strlen(labels->items[i]));
        bytes_print(out, isnan(sums[i] / total) ? ": null" : ": %.9g", (float)(sums[i] / total));
    }
    bytes_print(out, "}}\n");
}

static void append_multi_label_line(Bytes *out, const Strings *labels, const double *sums,
                                    double windows)
{
    bytes_print(out, "{\"labels\": [");
    for (size_t i = 0, listed = 0; i < labels->count; i++)
        if (sums[i] / windows > 0.5) {
            bytes_print(out, "%s", listed++ ? ", " : "");
            bytes_append_json(out, labels->items[i], strlen(labels->items[i]));
        }
    bytes_print(out, "]");
    append_probabilities(out, labels, sums, windows);
}

/* Returns the likeliest class. */
static size_t append_line(Bytes *out, const Strings *labels, const double *sums)
{
    size_t best = 0;
    double total = 0;
    for (size_t i = 0; i < labels->count; i++) {
        total += sums[i];
        best = sums[i] > sums[best] ? i : best;
    }
    bytes_print(out, "{\"label\": ");
    bytes_append_json(out, labels->items[best], strlen(labels->items[best]));
    append_probabilities(out, labels, sums, total);
    return best;
}

static bool predict_multi_label(ClassPredictor *self, const Examples *records, Bytes *lines,
                                Error *error)
{
    const Strings *labels = &self->base.codec.labels;
    ARRAY_RESERVE(self->windows, self->window_capacity, records->count);
    memset(self->windows, 0, records->count * sizeof *self->windows);
    if (!text_predictor_run(&self->base, records, add_multi_label_window, self, error))
        return false;
    for (size_t i = 0; i < records->count; i++)
        append_multi_label_line(lines, labels, self->sums + i * labels->count, self->windows[i]);
    return true;
}

static bool predict_single_label(ClassPredictor *self, const Examples *records, Bytes *lines,
                                 Error *error)
{
    const Strings *labels = &self->base.codec.labels;
    ARRAY_RESERVE(self->classes, self->class_capacity, records->count);
    if (!text_predictor_run(&self->base, records, add_window, self->sums, error))
        return false;
    for (size_t i = 0; i < records->count; i++)
        self->classes[i] = append_line(lines, labels, self->sums + i * labels->count);
    return true;
}

static bool predict(Predictor *base, const Examples *records, Features *collated,
                    Predictions *predictions, Error *error)
{
    (void)collated;
    ClassPredictor *self = (ClassPredictor *)base;
    const Strings *labels = &self->base.codec.labels;
    ARRAY_RESERVE(self->sums, self->sum_capacity, records->count * labels->count);
    memset(self->sums, 0, records->count * labels->count * sizeof *self->sums);
    bool is_multi_label = self->base.text->shape.problem == PROBLEM_MULTI_LABEL;
    if (!(is_multi_label ? predict_multi_label : predict_single_label)(self, records,
                                                                       &predictions->lines, error))
        return false;
    predictions->count += records->count;
    return true;
}

static void close_predictor(Predictor *base)
{
    ClassPredictor *self = (ClassPredictor *)base;
    free(self->classes);
    free(self->sums);
    free(self->windows);
    text_predictor_close(base);
}

static Predictor *open_predictor(Model *model, Pass *pass, Error *error)
{
    Predictor base = {.predict = predict, .close = close_predictor};
    return text_predictor_open(sizeof(ClassPredictor), base, model, pass->tape.device, error);
}

static const TextHead HEAD = {&CLASSIFY_RECORDS, false, configure, build, collate, .run = run};

const Task task_classify = {.name = "classify",
                            .model_types = ENCODER_TYPES,
                            .defaults = ENCODER_DEFAULTS,
                            .architecture = "ForSequenceClassification",
                            .variant = &HEAD,
                            .build_schema = classify_build_schema,
                            .formats = &TEXT_FORMATS,
                            TEXT_TASK_FUNCTIONS,
                            .open_predictor = open_predictor,
                            .missing_line = "null\n"};
