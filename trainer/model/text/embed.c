/* The task embed: one vector for each text, such that texts that mean the same lie close together
 * (Reimers and Gurevych, 2019). */
#include "readers/text/embed.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/text/windows.h"
#include "trainer/model/io/metadata.h"
#include "trainer/model/text/codec_setup.h"
#include "trainer/model/text/embed_collate.h"
#include "trainer/model/text/embed_loss.h"
#include "trainer/model/text/embed_modules.h"
#include "trainer/model/text/embed_predictor.h"
#include "trainer/model/text/task.h"

#include <string.h>

static bool read_files(TextCodec *codec, const ModelConfig *shape, const json_t *files,
                       const Config *config, Error *error)
{
    if (shape->family == FAMILY_ERNIE_DOC)
        return error_usage(error, "the task embed cannot use ernie_doc, which has a memory");
    if (!json_object_get(files, MODULE_LIST) && !config->model.pooling)
        log_once("the model has no " MODULE_LIST ", so an embedding is the mean of its tokens");
    codec->settings = memory_allocate(1, sizeof(SentenceModel));
    return embed_modules_read(codec->settings, files, shape, config, error);
}

/* A prompt that is not pooled takes the opening token with it. */
static bool configure(TextCodec *codec, const ModelConfig *shape, const json_t *settings,
                      const Config *config, Error *error)
{
    (void)settings;
    SentenceModel *model = codec->settings;
    codec->tokenizers[0]->longest = 0; /* model->longest has taken it into account */
    if (!text_codec_set_length(codec, shape, config, model->longest, error))
        return false;
    codec->longest = model->longest; /* max_seq_length overrules the tokenizer's limit */
    for (TextUse use = 0; use < TEXT_USES; use++) {
        size_t tokens = embed_prompt_tokens(codec, use);
        if (tokens + windows_specials(codec, false) >= codec->longest) {
            error_usage(error,
                        "a prompt of %zu tokens leaves no room for a text in a window of %zu",
                        tokens, codec->longest);
            return error_hint(error, "Raise data.max_seq_len.");
        }
        if (!model->pools_prompt && *model->reading.prompts[use])
            model->unpooled[use] = (uint32_t)tokens + 1;
    }
    return true;
}

static void build(Builder *builder, TextModel *text)
{
    SentenceModel *model = sentence_model(text);
    for (uint32_t i = 0; i < model->module_count; i++) {
        SentenceModule *module = &model->modules[i];
        if (module->is_dense)
            module->layer = builder_add_dense_module(
                builder, FIRST_LATER_MODULE + i, module->inputs, module->outputs, module->has_bias);
    }
}

/* Returns the embeddings. Their loss is in embed_loss.c. */
static Tensor *run(Forward *forward, Softmax loss)
{
    (void)loss;
    const SentenceModel *model = sentence_model(forward->text);
    Tensor *tokens = forward->text->shape.family->encode(forward), *pooled[POOLING_MODES] = {0};
    for (size_t i = 0; i < model->mode_count; i++)
        pooled[i] = tape_pooling(forward->tape,
                                 (TokenPooling){model->modes[i], forward->batch.count,
                                                .offsets = forward->batch.sequences[0].offsets,
                                                .skipped = forward->batch.unpooled},
                                 tokens);
    Tensor *x = pooled[0];
    if (model->mode_count > 1)
        x = tape_concatenate(forward->tape, pooled, model->mode_count);
    for (const SentenceModule *at = model->modules; at < model->modules + model->module_count;
         at++) {
        if (at->is_dense)
            x = forward_linear(forward, at->layer, x, at->activation);
        else
            x = tape_unit_rows(forward->tape, x);
    }
    return x;
}

/* The other settings of [embed] are saved in sentence-transformers' own files. */
static void describe(const Model *model, json_t *metadata)
{
    metadata_add_given(json_object_get(metadata, "model"), model->config, "model",
                       "pooling,normalize");
    json_object_set_new(metadata, "embed",
                        metadata_add_given(json_array(), model->config, "embed",
                                           "loss,scale,max_score,query_prompt,document_prompt"));
}

/* Whether the model is a bare encoder, or has only the heads of its pretraining. */
static bool is_plain_encoder(const json_t *files)
{
    json_t *settings = model_config_parse(files, &(Error){0});
    const char *class =
        json_string_value(json_array_get(json_object_get(settings, "architectures"), 0));
    const char *head = class ? strstr(class, "For") : NULL;
    bool is_plain = !head || !strcmp(head, "ForMaskedLM") || !strcmp(head, "ForPreTraining");
    json_decref(settings);
    return is_plain;
}

/* sentence-transformers also saves rerankers, whose modules have no pooling. */
static bool claims_files(const json_t *files, bool has_head)
{
    if (!json_object_get(files, MODULE_LIST))
        return is_plain_encoder(files);
    return !has_head || json_object_get(files, MODULE_POOLING_SETTINGS);
}

static const TextHead HEAD = {.records = &EMBED_RECORDS,
                              .configure = configure,
                              .build = build,
                              .collate = embed_pack_unpooled,
                              .run = run,
                              .read_files = read_files,
                              .collate_batch = embed_collate,
                              .loss = embed_loss,
                              .describe = describe};

const Task task_embed = {.name = "embed",
                         .model_types = "bert mpnet modernbert ",
                         .defaults = ENCODER_DEFAULTS,
                         .architecture = "Model",
                         .claims_files = claims_files,
                         .variant = &HEAD,
                         .build_schema = embed_build_schema,
                         .formats = &EMBED_FORMATS,
                         TEXT_TASK_FUNCTIONS,
                         .open_predictor = embed_predictor_open,
                         .missing_line = "null\n"};
