#include "trainer/model/text/codec_setup.h"

#include "pipeline/base/memory.h"
#include "readers/text/windows.h"

#include <math.h>
#include <stdlib.h>

/* With model.parity, scoring allocates a memory for each lane that model.json says training had. */
enum { MOST_PARITY_LANES = 1024 };

static bool open_tokenizers(TextCodec *codec, const ModelConfig *shape, const json_t *files,
                            bool has_decoder, Error *error)
{
    if (!(codec->tokenizers[0] = tokenizer_open(files, false, error)))
        return false;
    codec->tokenizers[1] = json_object_get(files, "target.dict")
                               ? tokenizer_open(files, true, error)
                               : codec->tokenizers[0];
    if (has_decoder != (json_object_get(files, "source.dict") != NULL))
        return error_usage(error, "the tokenizer is %s translator's", has_decoder ? "not a" : "a");
    for (size_t side = 0; codec->tokenizers[1] && side < 2; side++)
        if (codec->tokenizers[side]->spellings.count > shape->words[side])
            return error_usage(error, "the tokenizer has %zu tokens, and the model only %zu",
                               codec->tokenizers[side]->spellings.count, shape->words[side]);
    return codec->tokenizers[1];
}

static bool configure_memory(TextCodec *codec, const ModelConfig *shape, const Config *config,
                             Error *error)
{
    bool has_memory = shape->family == FAMILY_ERNIE_DOC;
    codec->memory =
        has_memory && !isnan(config->model.memory) ? (size_t)config->model.memory : shape->memory;
    codec->lanes = codec->memory ? config->train.batch_size : 0;
    codec->repeats = config->train.repeat_input && codec->memory;
    codec->counts_both_readings = config->train.train_all;
    codec->is_original = has_memory && config->model.parity;
    if (codec->memory > shape->memory)
        return error_usage(error, "model.memory is %zu, and the model was made for %zu",
                           codec->memory, shape->memory);
    if (codec->is_original && codec->lanes > MOST_PARITY_LANES)
        return error_usage(error,
                           "with model.parity, ernie_doc takes a train.batch_size of up to %d",
                           MOST_PARITY_LANES);
    if (config->train.repeat_input && !has_memory)
        return error_usage(error, "train.repeat_input needs model.type = ernie_doc");
    if (codec->memory && config->train.batch_tokens)
        return error_usage(error,
                           "ernie_doc reads train.batch_size documents side by side, so it cannot "
                           "take train.batch_tokens");
    return true;
}

bool text_codec_set_length(TextCodec *codec, const ModelConfig *shape, const Config *config,
                           size_t fallback, Error *error)
{
    size_t limit = shape->positions - shape->first_position;
    if (codec->tokenizers[0]->longest)
        fallback = MINIMUM(fallback, codec->tokenizers[0]->longest);
    codec->longest = config->data.max_seq_len ? config->data.max_seq_len : MINIMUM(fallback, limit);
    codec->stride = config->data.doc_stride;
    codec->longest_fixed = config->data.max_query_length;
    if (codec->longest > limit)
        return error_usage(error, "data.max_seq_len is %zu, and the model has only %zu positions",
                           codec->longest, limit);
    return true;
}

static bool check_head(const json_t *settings, const ModelConfig *shape, const Task *task,
                       Error *error)
{
    const TextHead *head = task->variant;
    if ((head->read_files || model_config_has_head(settings, task)) &&
        (shape->family == FAMILY_TRANSLATOR) == head->has_decoder)
        return true;
    return error_usage(error, "the model has no head for the task %s", task->name);
}

/* model.dropout does not add dropout to a head that has none. */
static void override_dropout(ModelConfig *shape, const Config *config)
{
    if (!isnan(config->model.dropout)) {
        shape->dropout = shape->attention_dropout = (float)config->model.dropout;
        shape->embedding_dropout = shape->dropout;
        if (shape->sequence_head_dropout > 0)
            shape->sequence_head_dropout = shape->dropout;
        if (shape->token_head_dropout > 0)
            shape->token_head_dropout = shape->dropout;
        if (shape->token_class_dropout > 0)
            shape->token_class_dropout = shape->dropout;
    }
    if (!isnan(config->model.attention_dropout))
        shape->attention_dropout = (float)config->model.attention_dropout;
}

static bool configure_codec(TextCodec *codec, ModelConfig *shape, const json_t *settings,
                            const json_t *files, const Config *config, Error *error)
{
    const Task *task = task_of(config);
    const TextHead *head = task->variant;
    codec->records = head->records;
    if (!model_config_read(settings, shape, error) || !check_head(settings, shape, task, error))
        return false;
    if (!open_tokenizers(codec, shape, files, head->has_decoder, error))
        return false;

    /* The first release gave the padding token a position like any other. */
    shape->skips_padding_positions &= !codec->tokenizers[0]->has_first_rules;
    if (!configure_memory(codec, shape, config, error))
        return false;
    if (head->read_files && !head->read_files(codec, shape, files, config, error))
        return false;
    return head->configure(codec, shape, settings, config, error);
}

bool text_codec_open(TextCodec *codec, ModelConfig *shape, Schema *schema, const json_t *files,
                     const Config *config, Error *error)
{
    codec->answerless_share = config->data.answerless;
    codec->groups_by_length = config->train.group_by_length;
    json_t *settings = model_config_parse(files, error);
    bool opened = settings && configure_codec(codec, shape, settings, files, config, error);
    json_decref(settings);
    if (!opened)
        return false;
    override_dropout(shape, config);
    text_codec_finish(codec);
    const TextRecords *records = codec->records;
    return !records->adapt_schema || records->adapt_schema(codec, config, schema, error);
}

void text_codec_close(TextCodec *codec)
{
    if (codec->tokenizers[1] != codec->tokenizers[0])
        tokenizer_close(codec->tokenizers[1]);
    tokenizer_close(codec->tokenizers[0]);
    free(codec->settings);
    strings_free(&codec->labels);
    free(codec->class_weights);
}
