/* The task translate: an encoder reads the source, and a decoder writes the target. */
#include "readers/text/translate.h"

#include "trainer/model/text/codec_setup.h"
#include "trainer/model/text/task.h"
#include "trainer/model/text/translate_beam.h"

enum { DEFAULT_SENTENCE = 256 };

static const KeyDefault DEFAULTS[] = {{"model", "type", "transformer"}, TEXT_DEFAULTS, {0}};

static bool configure(TextCodec *codec, const ModelConfig *shape, const json_t *settings,
                      const Config *config, Error *error)
{
    (void)settings;
    return text_codec_set_length(codec, shape, config, DEFAULT_SENTENCE, error);
}

static void build(Builder *builder, TextModel *text)
{
    const ModelConfig *shape = &text->shape;
    builder_add_decoder(builder, text);
    if (shape->is_tied)
        text->head = (Layer){text->stacks[0].words, NULL};
    else
        text->head = builder_add_linear(builder, PARAMETER_OUTPUT, shape->width, shape->words[1]);

    /* Beam search multiplies by the int8 copy. A single model's loss and the embeddings read the
     * fp32 one. */
    if (text->head.weight)
        text->head.weight->int8_use = INT8_BESIDE_FP32;
}

/* Each target attends to its own source. */
static void pack_cross_attention(const Packer *packer, MicroBatch *batch)
{
    const AttentionLayout *source = &batch->sequences[0].layout,
                          *target = &batch->sequences[1].layout;
    SequenceSpan *spans = packer_take_spans(packer);
    for (size_t i = 0; i < packer->sizes.sequences; i++)
        spans[i] = (SequenceSpan){target->spans[i].query, target->spans[i].queries,
                                  source->spans[i].key, source->spans[i].keys, 0};
    batch->cross =
        (AttentionLayout){target->most_queries, source->most_keys, spans, target->row_keys};
}

/* The label of each target token is the token after it. */
static void collate(const Packer *packer, MicroBatch *batch)
{
    batch->sequences[1] = packer_sequences(packer, 1);
    pack_cross_attention(packer, batch);
    LabelWriter writer = packer_begin_labels(packer, batch, batch->sequences[1].words.count);
    for (size_t i = 0; i < packer->count; i++) {
        TokenRange target = packer_token_range(packer, i, 1);
        const uint64_t *next = packer->windows->text.tokens + target.first + 1;
        for (size_t j = 0; j < target.size; j++)
            packer_add_label(&writer, i, (int32_t)token_id(next[j]));
    }
}

static Tensor *encode_and_decode(Forward *forward)
{
    forward->shared_input = translator_encode(forward);
    return translator_decode(forward);
}

/* The loss of the mean of the members' logits. The first member's pass is open. */
static void run_ensemble(const Forward *first, Softmax loss)
{
    size_t members = 0;
    for (const Pass *pass = first->pass; pass; pass = pass->next_member)
        members++;
    Tensor *mean = NULL;
    for (Pass *pass = first->pass; pass; pass = pass->next_member) {
        if (pass != first->pass)
            pass_open(pass, false);
        Forward forward = {&pass->tape, pass, text_model(pass->model), .batch = first->batch};
        mean = forward_mean_logits(&forward, encode_and_decode(&forward), mean, members);
        if (!tape_is_healthy(&pass->tape))
            return;
        loss.rows = mean->rows;
        if (!pass->next_member)
            tape_softmax_loss(&pass->tape, mean, loss);
    }
}

static Tensor *run(Forward *forward, Softmax loss)
{
    if (forward->pass->next_member)
        run_ensemble(forward, loss);
    else
        tape_projected_loss(forward->tape, encode_and_decode(forward),
                            forward_tensor(forward, forward->text->head.weight), loss);
    return NULL;
}

static const TextHead HEAD = {&TRANSLATE_RECORDS, true, configure, build, collate, .run = run};

const Task task_translate = {.name = "translate",
                             .model_types = "transformer ",
                             .defaults = DEFAULTS,
                             .architecture = "ForTranslation",
                             .variant = &HEAD,
                             .build_schema = translate_build_schema,
                             .formats = &TRANSLATE_FORMATS,
                             TEXT_TASK_FUNCTIONS,
                             .open_predictor = beam_predictor_open,
                             .missing_line = "\n",
                             .scores_ensembles = true};
