#include "trainer/model/text/classify.h"

#include "pipeline/base/memory.h"
#include "readers/text/classify.h"
#include "readers/text/formats.h"
#include "readers/text/windows.h"
#include "trainer/model/text/classify_config.h"
#include "trainer/model/text/codec_setup.h"
#include "trainer/model/text/task.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool configure(TextCodec *codec, const ModelConfig *shape, const json_t *settings,
                      const Config *config, Error *error)
{
    if (!classify_config_read(settings, config, codec, error) ||
        !text_codec_set_length(codec, shape, config, SIZE_MAX, error))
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
 * memory. A head that takes the mean of the tokens needs only the dropout keys. */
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
    if (!packer->text->shape.pools_mean)
        batch->pooled_tokens = (RowSelection){packer->sizes.sequences, rows, NULL};
    batch->pooled_layout = (AttentionLayout){1, sequences->layout.most_keys, spans, row_keys};
}

static void collate(const Packer *packer, MicroBatch *batch)
{
    pack_pooled_tokens(packer, batch);
    size_t targets = packer->text->codec.targets;
    LabelWriter writer =
        packer_begin_labels(packer, batch, packer->sizes.sequences * MAXIMUM(targets, 1));
    for (size_t i = 0; i < packer->count; i++) {
        if (!targets)
            packer_add_label(&writer, i, packer_example(packer, i)->label);
        for (size_t output = 0; output < targets; output++) {
            WindowTarget target =
                classify_window_target(packer->windows, packer->members[i], output);
            packer_add_target(&writer, i, target.value);
            writer.weights[-1] *= target.weight;
        }
    }
}

/* The losses are those of transformers: the mean binary cross-entropy or squared error over all
 * outputs. The device's regression gives the gradient of half the squared error. */
static void add_target_loss(const Forward *forward, Tensor *logits, Softmax loss)
{
    if (forward->text->codec.objective == OBJECTIVE_REGRESSION)
        tape_regression_loss(forward->tape, logits,
                             (Regression){.targets = forward->batch.targets,
                                          .weights = loss.weights,
                                          .deviation = 1,
                                          .scale = 2 * loss.scale,
                                          .loss_scale = loss.loss_scale,
                                          .accumulator = loss.accumulator,
                                          .is_mean_by_weight = true});
    else
        tape_logistic_loss(forward->tape, logits,
                           (Logistic){.labels = forward->batch.targets,
                                      .weights = loss.weights,
                                      .scale = loss.scale,
                                      .loss_scale = loss.loss_scale,
                                      .accumulator = loss.accumulator,
                                      .is_mean_by_weight = true});
    tape_backward(forward->tape);
}

static Tensor *run(Forward *forward, Softmax loss)
{
    const TextModel *text = forward->text;
    const uint32_t *row_keys = forward->batch.pooled_layout.row_keys;
    float dropout = text->shape.sequence_head_dropout;
    Tensor *x = text->shape.family->encode(forward);
    if (text->shape.pools_mean)
        x = tape_pooling(forward->tape,
                         (TokenPooling){POOLING_MEAN, forward->batch.count,
                                        .offsets = forward->batch.sequences[0].offsets},
                         x);
    if (text->shape.has_pooler_dropout)
        x = forward_dropout(forward, text->pooler.weight, x, dropout, row_keys);
    x = forward_pooler(forward, x);
    x = forward_dropout(forward, text->head.weight, x, dropout, row_keys);
    Tensor *logits = forward_logits(forward, x);
    if (text->codec.targets)
        add_target_loss(forward, logits, loss);
    else
        tape_softmax_loss(forward->tape, logits, loss);
    return logits;
}

static void add_softmax(const float *logits, size_t classes, double *sums)
{
    double largest = -INFINITY, total = 0;
    for (size_t i = 0; i < classes; i++)
        largest = MAXIMUM(largest, logits[i]);
    for (size_t i = 0; i < classes; i++)
        total += exp(logits[i] - largest);
    for (size_t i = 0; i < classes; i++)
        sums[i] += exp(logits[i] - largest) / total;
}

static void add_window(void *context, const TextPredictor *predictor, size_t window, size_t record)
{
    ClassPredictor *self = context;
    Objective objective = predictor->codec.objective;
    size_t outputs = predictor->codec.labels.count;
    const float *logits = predictor->logits + window * outputs;
    double *sums = self->results + record * outputs;
    self->windows[record]++;
    if (objective == OBJECTIVE_SINGLE_LABEL) {
        add_softmax(logits, outputs, sums);
        return;
    }
    for (size_t i = 0; i < outputs; i++)
        sums[i] +=
            objective == OBJECTIVE_MULTI_LABEL ? 1 / (1 + exp(-(double)logits[i])) : logits[i];
}

size_t classify_likeliest(const double *results, size_t count)
{
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = results[i] > results[best] ? i : best;
    return best;
}

static void append_number(Bytes *out, double number)
{
    bytes_print(out, isfinite((float)number) ? "%.9g" : "null", (float)number);
}

static void append_label(Bytes *out, const Strings *labels, size_t index)
{
    bytes_append_json(out, labels->items[index], strlen(labels->items[index]));
}

static void append_by_label(Bytes *out, const char *key, const Strings *labels,
                            const double *results)
{
    bytes_print(out, "\"%s\": {", key);
    for (size_t i = 0; i < labels->count; i++) {
        bytes_print(out, "%s", i ? ", " : "");
        append_label(out, labels, i);
        bytes_print(out, ": ");
        append_number(out, results[i]);
    }
    bytes_print(out, "}");
}

static void append_result(Bytes *out, const TextCodec *codec, const double *results)
{
    const Strings *labels = &codec->labels;
    if (codec->objective == OBJECTIVE_SINGLE_LABEL) {
        bytes_print(out, "\"label\": ");
        append_label(out, labels, classify_likeliest(results, labels->count));
        bytes_print(out, ", ");
        append_by_label(out, "probabilities", labels, results);
    } else if (codec->objective == OBJECTIVE_MULTI_LABEL) {
        bytes_print(out, "\"labels\": [");
        for (size_t i = 0, listed = 0; i < labels->count; i++)
            if (results[i] > LABEL_THRESHOLD) {
                bytes_print(out, "%s", listed++ ? ", " : "");
                append_label(out, labels, i);
            }
        bytes_print(out, "], ");
        append_by_label(out, "probabilities", labels, results);
    } else if (labels->count == 1) {
        bytes_print(out, "\"score\": ");
        append_number(out, *results);
    } else {
        append_by_label(out, "scores", labels, results);
    }
}

static bool predict(Predictor *base, const Examples *records, Features *collated,
                    Predictions *predictions, Error *error)
{
    (void)collated;
    ClassPredictor *self = (ClassPredictor *)base;
    size_t outputs = self->base.codec.labels.count;
    ARRAY_RESERVE(self->results, self->result_capacity, records->count * outputs);
    ARRAY_RESERVE(self->windows, self->window_capacity, records->count);
    memset(self->results, 0, records->count * outputs * sizeof *self->results);
    memset(self->windows, 0, records->count * sizeof *self->windows);
    if (!text_predictor_run(&self->base, records, add_window, self, error))
        return false;
    for (size_t record = 0; record < records->count; record++) {
        double *results = self->results + record * outputs;
        for (size_t i = 0; i < outputs; i++)
            results[i] /= self->windows[record];
        if (self->base.codec.objective == OBJECTIVE_SINGLE_LABEL)
            bytes_print(&predictions->lines, "{");
        else
            note_begin_line(records, record, &predictions->lines);
        append_result(&predictions->lines, &self->base.codec, results);
        bytes_print(&predictions->lines, "}\n");
    }
    predictions->count += records->count;
    return true;
}

static void close_predictor(Predictor *base)
{
    ClassPredictor *self = (ClassPredictor *)base;
    free(self->results);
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
