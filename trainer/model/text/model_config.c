#include "trainer/model/text/model_config.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_POSITIONS = 512,
    SINUSOID_POSITIONS = 1024,
    DEFAULT_MEMORY = 128,
    LARGEST_SIZE = 1 << 20
};

/* The largest data.max_seq_len. Sinusoids and rotary positions are computed, so no file's size
 * limits them. */
enum { MOST_COMPUTED_POSITIONS = 1 << 16 };

#define ADDRESS(name) &family_##name,
static const Family *const TABLE[] = {FAMILIES(ADDRESS)};

json_t *model_config_parse(const json_t *files, Error *error)
{
    const json_t *text = json_object_get(files, "config.json");
    if (text)
        return json_parse_object("config.json", json_string_value(text), json_string_length(text),
                                 error);
    return error_set(error, "there is no config.json"), NULL;
}

double model_config_number(const json_t *settings, const char *name, const char *other,
                           double fallback)
{
    const json_t *value =
        json_object_get(settings, json_is_number(json_object_get(settings, name)) ? name : other);
    return json_is_number(value) ? json_number_value(value) : fallback;
}

size_t model_config_size(const json_t *settings, const char *name, const char *other,
                         size_t fallback)
{
    double size = model_config_number(settings, name, other, (double)fallback);
    return size >= 0 && size <= LARGEST_SIZE ? (size_t)size : 0;
}

float model_config_probability(const json_t *settings, const char *name, const char *other,
                               float fallback)
{
    return (float)fmin(fmax(model_config_number(settings, name, other, fallback), 0), 0.99);
}

static const Family *find_family(const char *type, Error *error)
{
    for (size_t i = 0; i < COUNT_OF(TABLE); i++)
        if (!strcmp(type, TABLE[i]->type))
            return TABLE[i];
    Bytes types = {0};
    for (size_t i = 0; i < COUNT_OF(TABLE); i++)
        if (TABLE[i] != FAMILY_TRANSLATOR)
            bytes_print(&types, "%s%s", types.size ? ", " : "", TABLE[i]->type);
    error_usage(error, "config.json: the model_type %s is not supported", type);
    error_hint(error, "These are: %s.", types.data);
    bytes_free(&types);
    return NULL;
}

static bool read_family(const json_t *settings, ModelConfig *shape, Error *error)
{
    const char *type = json_object_get(settings, "memory_len")
                           ? "ernie_doc"
                           : json_get_string(settings, "model_type");
    const char *activation = json_get_string(
        settings, json_object_get(settings, "hidden_act") ? "hidden_act" : "activation");
    const char *positions = json_get_string(settings, "position_embedding_type");
    if (!(shape->family = *type ? find_family(type, error) : &family_bert))
        return false;
    shape->activation = strcmp(activation, "relu") ? ACTIVATION_GELU : ACTIVATION_RELU;
    if (*activation && shape->activation == ACTIVATION_GELU && strcmp(activation, "gelu") != 0)
        return error_usage(
            error,
            "config.json: the activation %.80s is not supported; hidden_act may be gelu or relu",
            activation);
    if (shape->family == &family_modernbert) /* which does not read this setting */
        positions = "";
    if (*positions && strcmp(positions, "absolute") != 0)
        return error_usage(error, "config.json: the position_embedding_type %.80s is not supported",
                           positions);
    return true;
}

static bool has_valid_sizes(const ModelConfig *shape)
{
    if (!shape->layers || !shape->width || !shape->heads || !shape->feed_forward)
        return false;
    if (!shape->words[0] || !shape->words[1] || shape->positions < shape->first_position + 8)
        return false;
    if ((shape->family == FAMILY_TRANSLATOR || shape->has_rotary_positions) &&
        shape->positions > shape->first_position + MOST_COMPUTED_POSITIONS)
        return false;
    return shape->epsilon >= 0 && isfinite(shape->epsilon);
}

bool model_config_read(const json_t *settings, ModelConfig *shape, Error *error)
{
    *shape = (ModelConfig){0};
    if (!read_family(settings, shape, error))
        return false;
    shape->layers = model_config_size(settings, "num_hidden_layers", "n_layers", 0);
    shape->width = model_config_size(settings, "hidden_size", "dim", 0);
    shape->heads = model_config_size(settings, "num_attention_heads", "n_heads", 0);
    shape->feed_forward =
        model_config_size(settings, "intermediate_size", "hidden_dim", 4 * shape->width);
    shape->words[0] = shape->words[1] = model_config_size(settings, "vocab_size", "", 0);
    shape->segments = model_config_size(settings, "type_vocab_size", "", 2);
    shape->positions =
        model_config_size(settings, "max_position_embeddings", "", DEFAULT_POSITIONS);
    shape->memory = model_config_size(settings, "memory_len", "", 0);
    shape->epsilon = (float)model_config_number(settings, "layer_norm_eps", "epsilon", 1e-12);
    shape->initializer_range = (float)model_config_number(settings, "initializer_range", "", 0.02);
    shape->dropout = model_config_probability(settings, "hidden_dropout_prob", "dropout", 0.1F);
    shape->attention_dropout = model_config_probability(settings, "attention_probs_dropout_prob",
                                                        "attention_dropout", 0.1F);
    shape->sequence_head_dropout =
        model_config_probability(settings, "classifier_dropout", "", shape->dropout);
    shape->token_class_dropout = shape->sequence_head_dropout;
    shape->pooling = ACTIVATION_TANH;
    if (shape->family->read)
        shape->family->read(settings, shape);
    if (!has_valid_sizes(shape))
        return error_usage(error, "config.json: a size of the model is missing, or out of range");
    if (shape->is_tied && shape->words[0] != shape->words[1])
        return error_usage(error, "config.json: share_embeddings needs vocabularies of one size");
    if (shape->width % shape->heads)
        return error_usage(error, "a width of %zu cannot be divided among %zu heads", shape->width,
                           shape->heads);
    return !shape->family->check || shape->family->check(settings, shape, error);
}

double model_config_least_floats(const ModelConfig *shape)
{
    bool has_sinusoids = shape->family == FAMILY_TRANSLATOR && !shape->is_original;
    size_t rows = MAXIMUM(shape->words[0], shape->words[1]) + shape->segments + shape->memory +
                  (has_sinusoids || shape->has_rotary_positions ? 0 : shape->positions) +
                  shape->layers * (4 * shape->width + 2 * shape->feed_forward);
    return (double)rows * (double)shape->width;
}

/* So that 0.1 is not written as 0.100000001. */
static double rounded(float number)
{
    char text[32];
    snprintf(text, sizeof text, "%.6g", number);
    return strtod(text, NULL);
}

static json_t *describe(const ModelConfig *shape)
{
    json_t *settings = json_pack(
        "{ss so so so so so so ss sf sf sf sf}", "model_type", shape->family->type,
        "num_hidden_layers", json_count(shape->layers), "hidden_size", json_count(shape->width),
        "num_attention_heads", json_count(shape->heads), "intermediate_size",
        json_count(shape->feed_forward), "vocab_size", json_count(shape->words[0]),
        "max_position_embeddings", json_count(shape->positions), "hidden_act",
        shape->activation == ACTIVATION_RELU ? "relu" : "gelu", "layer_norm_eps",
        rounded(shape->epsilon), "initializer_range", rounded(shape->initializer_range),
        "hidden_dropout_prob", rounded(shape->dropout), "attention_probs_dropout_prob",
        rounded(shape->attention_dropout));
    if (shape->family == FAMILY_ERNIE_DOC)
        json_object_set_new(settings, "memory_len", json_count(shape->memory));
    if (shape->family == FAMILY_TRANSLATOR)
        json_object_update_new(
            settings, json_pack("{so sb sb sb}", "decoder_vocab_size", json_count(shape->words[1]),
                                "normalize_before", shape->is_prenorm, "share_embeddings",
                                shape->is_tied, "paddle_parity", shape->is_original));
    if (shape->family->describe)
        shape->family->describe(settings);
    return settings;
}

const Family *model_config_family(const Config *config)
{
    for (size_t i = 0; i < COUNT_OF(TABLE); i++)
        if (string_equals(config->model.type, TABLE[i]->type))
            return TABLE[i];
    return FAMILY_TRANSLATOR;
}

json_t *model_config_add_memory(const ModelConfig *shape, const Config *config)
{
    ModelConfig with = *shape;
    with.family = FAMILY_ERNIE_DOC;
    with.positions = config->data.max_seq_len ? config->data.max_seq_len : DEFAULT_POSITIONS;
    with.memory = isnan(config->model.memory) ? DEFAULT_MEMORY : (size_t)config->model.memory;
    return describe(&with);
}

/* BERT's initializer range of 0.02 suits a width of 768. A narrow model would learn very slowly
 * with it, so it is scaled. Paddle's Transformer has a padding row after its words, and one before
 * its positions. */
json_t *model_config_describe(const Config *config, const size_t words[2])
{
    const __typeof__(config->model) *model = &config->model;
    bool translates = string_equals(model->type, "transformer"),
         is_original = translates && model->parity;
    size_t positions = config->data.max_seq_len;
    if (!is_original)
        positions = MAXIMUM(positions, translates ? SINUSOID_POSITIONS : DEFAULT_POSITIONS);
    ModelConfig shape = {model_config_family(config),
                         model->layers,
                         model->width,
                         model->heads,
                         model->feed_forward ? model->feed_forward : 4 * model->width,
                         {words[0], words[1]},
                         .positions = (positions ? positions : 50) + is_original,
                         .activation = translates ? ACTIVATION_RELU : ACTIVATION_GELU,
                         .epsilon = translates ? 1e-5F : 1e-12F,
                         .initializer_range = 0.02F * sqrtf(768 / (float)model->width),
                         .dropout = 0.1F,
                         .attention_dropout = 0.1F,
                         .is_prenorm = model->norm == NORM_PRE,
                         .is_tied = model->tied,
                         .is_original = is_original};
    for (size_t side = 0; is_original && side < 2; side++)
        shape.words[side] = MAXIMUM(words[side], model->vocabulary) + 1;
    return string_equals(model->type, "ernie_doc") ? model_config_add_memory(&shape, config)
                                                   : describe(&shape);
}

bool model_config_has_head(const json_t *settings, const Task *task)
{
    const char *class =
        json_string_value(json_array_get(json_object_get(settings, "architectures"), 0));
    return class && task->architecture && strstr(class, task->architecture);
}

/* transformers writes no id2label for two unnamed classes. */
size_t model_config_outputs(const json_t *settings)
{
    const json_t *names = json_object_get(settings, "id2label");
    return names ? json_object_size(names) : model_config_size(settings, "num_labels", "", 2);
}

void model_config_labels(const json_t *settings, Strings *labels)
{
    const json_t *names = json_object_get(settings, "id2label");
    for (size_t i = 0, count = model_config_outputs(settings); i < count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", i);
        const char *name = json_get_string(names, number);
        strings_add(labels, *name ? name : number);
    }
}

void model_config_set_head(json_t *settings, const Family *family, const Task *task,
                           const Strings *labels)
{
    static const char *const STALE[] = {"id2label",      "label2id",     "num_labels",
                                        "_num_labels",   "problem_type", "finetuning_task",
                                        "_name_or_path", "torch_dtype",  "dtype"};
    for (size_t i = 0; i < COUNT_OF(STALE); i++)
        json_object_del(settings, STALE[i]);
    json_object_update_new(settings, json_pack("{s[s+] ss}", "architectures", family->class,
                                               task->architecture, "model_type", family->type));
    if (!labels->count)
        return;
    json_t *names = json_object(), *numbers = json_object();
    for (size_t i = 0; i < labels->count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", i);
        json_object_set_new(names, number, json_string(labels->items[i]));
        json_object_set_new(numbers, labels->items[i], json_count(i));
    }
    json_object_update_new(settings, json_pack("{so so}", "id2label", names, "label2id", numbers));
}
