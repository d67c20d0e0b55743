/* Settles how a model's texts are cut, from its files and the config. */
#include "trainer/model/text/text.h"

#include "pipeline/base/memory.h"

#include <math.h>

enum { USUAL_PASSAGE = 384, USUAL_SENTENCE = 256 };

/* With parity, scoring keeps a memory for as many lanes as model.json says that training had. */
enum { MOST_ORIGINAL_LANES = 1024 };

static bool open_tokenizers(TextCodec *codec, const ModelConfig *shape, const json_t *files,
                            Error *error)
{
    if (!(codec->tokenizers[0] = tokenizer_open(files, false, error)))
        return false;
    codec->tokenizers[1] = json_object_get(files, "target.dict")
                               ? tokenizer_open(files, true, error)
                               : codec->tokenizers[0];
    if ((codec->kind == TEXT_TRANSLATE) != (json_object_get(files, "source.dict") != NULL))
        return error_usage(error, "the tokenizer is %s translator's",
                           codec->kind == TEXT_TRANSLATE ? "not a" : "a");
    for (size_t side = 0; codec->tokenizers[1] && side < 2; side++)
        if (codec->tokenizers[side]->spellings.count > shape->words[side])
            return error_usage(error, "the tokenizer has %zu tokens, and the model only %zu",
                               codec->tokenizers[side]->spellings.count, shape->words[side]);
    return codec->tokenizers[1];
}

static bool settle_windows(TextCodec *codec, const ModelConfig *shape, const Config *config,
                           Error *error)
{
    size_t limit = shape->positions - shape->first_position;
    size_t usual = codec->kind == TEXT_TRANSLATE                                  ? USUAL_SENTENCE
                   : codec->kind == TEXT_MRC && shape->family != FAMILY_ERNIE_DOC ? USUAL_PASSAGE
                                                                                  : limit;
    codec->longest = config->data.max_seq_len ? config->data.max_seq_len : MINIMUM(usual, limit);
    codec->stride = config->data.doc_stride;
    codec->longest_question = config->data.max_query_length;
    if (codec->longest > limit)
        return error_usage(error, "data.max_seq_len is %zu, and the model has only %zu positions",
                           codec->longest, limit);
    size_t specials = windows_specials(codec, true);
    if (codec->kind == TEXT_CLASSIFY)
        codec->longest_question = MINIMUM(codec->longest_question, (codec->longest - specials) / 2);
    if (codec->kind != TEXT_MRC || codec->longest_question < codec->longest - specials)
        return true;
    error_usage(error,
                "a question of %zu tokens and %zu special ones leave no room for its context in a "
                "window of %zu",
                codec->longest_question, specials, codec->longest);
    return error_hint(error, "Raise data.max_seq_len, or lower data.max_query_length.");
}

static bool settle_memory(TextCodec *codec, const ModelConfig *shape, const Config *config,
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
    if (codec->is_original && codec->lanes > MOST_ORIGINAL_LANES)
        return error_usage(error,
                           "with model.parity, ernie_doc takes a train.batch_size of up to %d",
                           MOST_ORIGINAL_LANES);
    if (config->train.repeat_input && !has_memory)
        return error_usage(error, "train.repeat_input needs model.type = ernie_doc");
    return !codec->memory || !config->train.batch_tokens ||
           error_usage(error, "ernie_doc has a lane for each of train.batch_size, so it cannot "
                              "take train.batch_tokens");
}

bool text_codec_open(TextCodec *codec, ModelConfig *shape, const json_t *files,
                     const Config *config, Error *error)
{
    const char *task = config->job.task;
    codec->kind = text_kind_of(config);
    codec->answerless_share = config->data.answerless;
    codec->groups_by_length = config->train.group_by_length;
    json_t *settings = model_config_parse(files, error);
    bool opened = settings && model_config_read(settings, shape, error) &&
                  ((string_equals(model_config_task(settings), task) &&
                    (shape->family == FAMILY_TRANSLATOR) == (codec->kind == TEXT_TRANSLATE)) ||
                   error_usage(error, "the model has no head for the task %s", task));
    if (opened && codec->kind == TEXT_CLASSIFY) {
        model_config_labels(settings, &codec->labels);
        opened = codec->labels.count > 1 ||
                 error_usage(error, "the model gives one number, and not classes");
    }
    json_decref(settings);
    if (!opened || !open_tokenizers(codec, shape, files, error) ||
        !settle_memory(codec, shape, config, error) || !settle_windows(codec, shape, config, error))
        return false;
    if (!isnan(config->model.dropout))
        shape->dropout = shape->attention_dropout = (float)config->model.dropout,
        shape->head_dropout = shape->head_dropout > 0 ? shape->dropout : 0;
    if (!isnan(config->model.attention_dropout))
        shape->attention_dropout = (float)config->model.attention_dropout;
    text_codec_finish(codec);
    return true;
}

void text_codec_close(TextCodec *codec)
{
    if (codec->tokenizers[1] != codec->tokenizers[0])
        tokenizer_close(codec->tokenizers[1]);
    tokenizer_close(codec->tokenizers[0]);
    strings_free(&codec->labels);
}
