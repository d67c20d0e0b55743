/* The task mrc, machine reading comprehension: the span of a context that answers a question. */
#include "readers/text/mrc.h"

#include "readers/text/formats.h"
#include "readers/text/windows.h"
#include "trainer/model/text/codec_setup.h"
#include "trainer/model/text/mrc_decode.h"
#include "trainer/model/text/task.h"

enum { DEFAULT_WINDOW = 384 };

static bool configure(TextCodec *codec, const ModelConfig *shape, const json_t *settings,
                      const Config *config, Error *error)
{
    (void)settings;
    size_t fallback = shape->family == FAMILY_ERNIE_DOC ? SIZE_MAX : DEFAULT_WINDOW;
    if (codec->tokenizers[0]->has_no_pairs)
        return error_usage(error, "mrc reads pairs of texts, and " NO_PAIRS_MESSAGE);
    if (!text_codec_set_length(codec, shape, config, fallback, error))
        return false;
    size_t specials = windows_specials(codec, true);
    if (codec->longest_fixed < codec->longest - specials)
        return true;
    error_usage(error,
                "a question of %zu tokens and %zu special ones leave no room for its context in a "
                "window of %zu",
                codec->longest_fixed, specials, codec->longest);
    return error_hint(error, "Raise data.max_seq_len, or lower data.max_query_length.");
}

/* Each token gets a logit for starting the answer, and one for ending it. */
static void build(Builder *builder, TextModel *text)
{
    builder_add_token_features(builder, text);
    text->head = builder_add_linear(builder, PARAMETER_SPANS, text->shape.width, 2);
}

static void collate(const Packer *packer, MicroBatch *batch)
{
    LabelWriter writer = packer_begin_labels(packer, batch, 2 * packer->sizes.sequences);
    for (size_t i = 0; i < packer->count; i++) {
        packer_add_label(&writer, i, packer_example(packer, i)->label);
        packer_add_label(&writer, i, packer_example(packer, i)->label_end);
    }
}

static Tensor *run(Forward *forward, Softmax loss)
{
    const TextModel *text = forward->text;
    const PackedSequences *sequences = &forward->batch.sequences[0];
    Tensor *x = forward_token_features(forward, text->shape.family->encode(forward));
    x = forward_dropout(forward, text->head.weight, x, text->shape.token_head_dropout,
                        sequences->layout.row_keys);
    Tensor *logits = forward_logits(forward, x);
    loss.ways = 2;
    loss.rows *= 2;
    loss.offsets = sequences->offsets;
    tape_softmax_loss(forward->tape, logits, loss);
    return logits;
}

static const TextHead HEAD = {&MRC_RECORDS, false, configure, build, collate, .run = run};

const Task task_mrc = {.name = "mrc",
                       .model_types = ENCODER_TYPES,
                       .defaults = ENCODER_DEFAULTS,
                       .architecture = "ForQuestionAnswering",
                       .variant = &HEAD,
                       .build_schema = mrc_build_schema,
                       .formats = &TEXT_FORMATS,
                       .nested_records = &SQUAD_PARAGRAPHS,
                       TEXT_TASK_FUNCTIONS,
                       .open_predictor = mrc_predictor_open,
                       .missing_line = "null\n"};
