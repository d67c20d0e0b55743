/* ModernBERT (Warner et al., 2024): pre-norm layers with rotary positions and a gated feed-forward.
 * Most layers attend only within a window. transformers 5 renamed the settings for the kinds of
 * layer and for their angles, and both spellings are read. */
#include "trainer/model/text/build.h"
#include "trainer/model/text/forward.h"

#include "pipeline/base/memory.h"

#include <math.h>

enum { GLOBAL, LOCAL, LAYER_TYPES };
static const char *const LAYER_TYPE_NAMES[LAYER_TYPES] = {"full_attention", "sliding_attention"};

static Tensor *modernbert_layer(void *context, size_t index, Tensor *x)
{
    const Forward *forward = context;
    const ModelConfig *shape = &forward->text->shape;
    const Stack *stack = &forward->text->stacks[0];
    const TextLayer *layer = &stack->layers[index];
    const AttentionWeights *self = &layer->self;
    const PackedSequences *sequences = &forward->batch.sequences[0];
    const AttentionLayout *layout = &sequences->layout;
    bool is_local = shape->is_local[index];

    /* The first layer has no norm of its own, since the embeddings' comes just before. */
    Tensor *y = index ? forward_norm(forward, self->norm, x, shape->epsilon) : x;
    y = forward_linear(forward, self->query_key_value, y, ACTIVATION_NONE);
    AttentionInputs of =
        tape_rotary(forward->tape, y, forward_tensor(forward, stack->angles[is_local]),
                    sequences->positions.numbers);
    if (forward_pools_after(forward, index)) {
        x = tape_gather(forward->tape, NULL, x, forward->batch.pooled_tokens, 1);
        of.q = tape_gather(forward->tape, NULL, of.q, forward->batch.pooled_tokens, 1);
        layout = &forward->batch.pooled_layout;
    }
    Attention mask = {.window = is_local ? shape->window : 0};
    y = forward_attend(forward, self->query_key_value.weight, mask, of, layout);
    y = forward_linear(forward, self->output_projection, y, ACTIVATION_NONE);
    x = forward_add(forward, self->output_projection.weight, x, y, shape->attention_dropout,
                    layout);

    y = forward_norm(forward, layer->norm, x, shape->epsilon);
    y = tape_gate(forward->tape, forward_linear(forward, layer->inner, y, ACTIVATION_NONE),
                  shape->activation);
    y = forward_dropout(forward, layer->inner.weight, y, shape->dropout, layout->row_keys);
    y = forward_linear(forward, layer->outer, y, ACTIVATION_NONE);
    return forward_add(forward, layer->outer.weight, x, y, 0, layout);
}

static Tensor *modernbert_encode(Forward *forward)
{
    const ModelConfig *shape = &forward->text->shape;
    const Stack *stack = &forward->text->stacks[0];
    const PackedSequences *sequences = &forward->batch.sequences[0];
    Tensor *x = forward_norm(forward, stack->embedding_norm,
                             forward_embed(forward, stack, sequences), shape->epsilon);
    x = forward_dropout(forward, stack->words, x, shape->embedding_dropout,
                        sequences->layout.row_keys);

    /* The published model magnifies rounding errors fortyfold on some texts. */
    forward->tape->sums_in_blocks = !forward->tape->is_learning;
    x = forward_layers(forward, modernbert_layer, x);
    forward->tape->sums_in_blocks = false;
    return forward_norm(forward, stack->last_norm, x, shape->epsilon);
}

static void build(Builder *builder, const ModelConfig *shape, Stack *stack)
{
    size_t width = shape->width, inner = shape->feed_forward;
    stack->words = builder_add_table(builder, PARAMETER_WORDS, shape->words[0], width);
    stack->angles[GLOBAL] = builder_add_angles(builder, PARAMETER_GLOBAL_ANGLES);
    stack->angles[LOCAL] = builder_add_angles(builder, PARAMETER_LOCAL_ANGLES);
    stack->embedding_norm = builder_add_norm(builder, PARAMETER_EMBEDDING_NORM);
    for (uint32_t i = 0; i < shape->layers; i++) {
        TextLayer *layer = &stack->layers[i];
        builder_begin_layer(builder, i);
        if (i)
            layer->self.norm = builder_add_norm(builder, PARAMETER_ATTENTION_NORM);
        layer->self.query_key_value =
            builder_add_linear(builder, PARAMETER_QUERY_KEY_VALUE, width, 3 * width);
        layer->self.output_projection =
            builder_add_linear(builder, PARAMETER_OUTPUT_PROJECTION, width, width);
        layer->norm = builder_add_norm(builder, PARAMETER_LAYER_NORM);
        layer->inner = builder_add_linear(builder, PARAMETER_INNER, width, 2 * inner);
        layer->outer = builder_add_linear(builder, PARAMETER_OUTER, inner, width);
    }
    stack->last_norm = builder_add_norm(builder, PARAMETER_LAST_NORM);
}

static const json_t *rope_parameters(const json_t *settings, size_t type)
{
    return json_object_get(json_object_get(settings, "rope_parameters"), LAYER_TYPE_NAMES[type]);
}

/* A local_rope_theta of null means that the local layers have the global one. */
static float read_theta(const json_t *settings, size_t type)
{
    const json_t *local = json_object_get(settings, "local_rope_theta");
    double theta = model_config_number(settings, "global_rope_theta", "", 160000);
    if (type == LOCAL && !json_is_null(local))
        theta = model_config_number(settings, "local_rope_theta", "", 10000);
    return (float)model_config_number(rope_parameters(settings, type), "rope_theta", "", theta);
}

static void read_layer_types(const json_t *settings, ModelConfig *shape)
{
    const json_t *types = json_object_get(settings, "layer_types");
    size_t period = model_config_size(settings, "global_attn_every_n_layers", "", 3);
    for (size_t i = 0; i < MINIMUM(shape->layers, MOST_LAYERS); i++)
        if (json_is_array(types))
            shape->is_local[i] =
                string_equals(json_string_value(json_array_get(types, i)), LAYER_TYPE_NAMES[LOCAL]);
        else
            shape->is_local[i] = period && i % period;
}

static void read_biases(const json_t *settings, ModelConfig *shape)
{
    static const char *const SETTINGS[PARAMETER_KINDS] = {
        [PARAMETER_EMBEDDING_NORM] = "norm_bias",
        [PARAMETER_ATTENTION_NORM] = "norm_bias",
        [PARAMETER_LAYER_NORM] = "norm_bias",
        [PARAMETER_LAST_NORM] = "norm_bias",
        [PARAMETER_POOLER_NORM] = "norm_bias",
        [PARAMETER_QUERY_KEY_VALUE] = "attention_bias",
        [PARAMETER_OUTPUT_PROJECTION] = "attention_bias",
        [PARAMETER_INNER] = "mlp_bias",
        [PARAMETER_OUTER] = "mlp_bias",
        [PARAMETER_POOLER] = "classifier_bias"};
    for (size_t kind = 0; kind < PARAMETER_KINDS; kind++)
        if (SETTINGS[kind])
            shape->lacks_bias[kind] = !json_is_true(json_object_get(settings, SETTINGS[kind]));
}

/* ACTIVATION_NONE if it is not supported. */
static Activation read_activation(const json_t *settings, const char *name)
{
    const char *activation = json_get_string(settings, name);
    if (!*activation || string_equals(activation, "gelu"))
        return ACTIVATION_GELU;
    return string_equals(activation, "relu") ? ACTIVATION_RELU : ACTIVATION_NONE;
}

static void read_shape(const json_t *settings, ModelConfig *shape)
{
    shape->segments = 0;
    shape->positions = model_config_size(settings, "max_position_embeddings", "", 8192);
    shape->feed_forward = model_config_size(settings, "intermediate_size", "", 1152);
    shape->epsilon = (float)model_config_number(settings, "norm_eps", "", 1e-5);
    shape->activation = read_activation(settings, "hidden_activation");
    shape->pooling = read_activation(settings, "classifier_activation");
    shape->has_prediction_head = shape->has_rotary_positions = true;
    shape->pools_mean = string_equals(json_get_string(settings, "classifier_pooling"), "mean");

    shape->dropout = model_config_probability(settings, "mlp_dropout", "", 0);
    shape->embedding_dropout = model_config_probability(settings, "embedding_dropout", "", 0);
    shape->attention_dropout = model_config_probability(settings, "attention_dropout", "", 0);
    shape->sequence_head_dropout = shape->token_head_dropout = shape->token_class_dropout =
        model_config_probability(settings, "classifier_dropout", "", 0);

    size_t whole_window = model_config_size(settings, "local_attention", "", 128);
    shape->window = (uint32_t)model_config_size(settings, "sliding_window", "", whole_window / 2);
    for (size_t type = 0; type < LAYER_TYPES; type++)
        shape->thetas[type] = read_theta(settings, type);
    read_layer_types(settings, shape);
    read_biases(settings, shape);
}

static bool check_layer_types(const json_t *settings, const ModelConfig *shape, Error *error)
{
    const json_t *types = json_object_get(settings, "layer_types");
    if (!json_is_array(types)) {
        if (model_config_size(settings, "global_attn_every_n_layers", "", 3))
            return true;
        return error_usage(error, "config.json: global_attn_every_n_layers must be at least 1");
    }
    for (size_t i = 0; i < MAXIMUM(shape->layers, json_array_size(types)); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        bool is_known = string_equals(type, LAYER_TYPE_NAMES[GLOBAL]) ||
                        string_equals(type, LAYER_TYPE_NAMES[LOCAL]);
        if (!is_known || i >= shape->layers)
            return error_usage(
                error, "config.json: layer_types must have %s or %s for each of the %zu layers",
                LAYER_TYPE_NAMES[GLOBAL], LAYER_TYPE_NAMES[LOCAL], shape->layers);
    }
    return true;
}

static bool check_unscaled(const json_t *parameters, const char *name, Error *error)
{
    const char *type = json_get_string(
        parameters, json_object_get(parameters, "rope_type") ? "rope_type" : "type");
    if (!*type || string_equals(type, "default"))
        return true;
    return error_usage(error, "config.json: %s: the rope_type %.80s is not supported", name, type);
}

static bool check_positions(const json_t *settings, const ModelConfig *shape, Error *error)
{
    size_t head_size = shape->width / shape->heads;
    if (head_size % 2)
        return error_usage(error, "a head is %zu wide, and rotary positions need an even width",
                           head_size);
    if (!shape->window)
        return error_usage(error, "config.json: local_attention must be at least 2");
    for (size_t type = 0; type < LAYER_TYPES; type++) {
        if (!(shape->thetas[type] >= 1 && isfinite(shape->thetas[type])))
            return error_usage(error, "config.json: the rope_theta of %s is out of range",
                               LAYER_TYPE_NAMES[type]);
        if (!check_unscaled(rope_parameters(settings, type), "rope_parameters", error))
            return false;
    }
    const json_t *by_type = json_object_get(settings, "rope_parameters");
    if (json_object_get(by_type, "rope_theta") || json_object_get(by_type, "rope_type"))
        return error_usage(error, "config.json: rope_parameters must have an entry for each type "
                                  "of layer");
    return check_unscaled(json_object_get(settings, "rope_scaling"), "rope_scaling", error);
}

/* classifier_activation is checked only when a head is built, since embeddings do not use it. */
static bool check(const json_t *settings, const ModelConfig *shape, Error *error)
{
    const char *pooling = json_get_string(settings, "classifier_pooling");
    if (shape->activation == ACTIVATION_NONE)
        return error_usage(error, "config.json: the hidden_activation %.80s is not supported",
                           json_get_string(settings, "hidden_activation"));
    if (*pooling && !shape->pools_mean && !string_equals(pooling, "cls"))
        return error_usage(error, "config.json: the classifier_pooling %.80s is not supported",
                           pooling);
    return check_layer_types(settings, shape, error) && check_positions(settings, shape, error);
}

/* The old spellings are written, which every version of transformers reads. Its default token ids
 * may lie beyond the vocabulary, so they are cleared. */
static void describe(json_t *settings)
{
    static const char *const BERT_ONLY[] = {"hidden_act", "layer_norm_eps", "hidden_dropout_prob",
                                            "attention_probs_dropout_prob"};
    for (size_t i = 0; i < COUNT_OF(BERT_ONLY); i++)
        json_object_del(settings, BERT_ONLY[i]);
    json_object_update_new(
        settings,
        json_pack("{ss sf si si sf sf ss sf sf sf sn sn sn sn sn}", "hidden_activation", "gelu",
                  "norm_eps", 1e-5, "global_attn_every_n_layers", 3, "local_attention", 128,
                  "global_rope_theta", 160000.0, "local_rope_theta", 10000.0, "classifier_pooling",
                  "mean", "embedding_dropout", 0.1, "attention_dropout", 0.1, "mlp_dropout", 0.1,
                  "pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"));
}

const Family family_modernbert = {
    "modernbert",
    "ModernBert",
    read_shape,
    modernbert_encode,
    "model.",
    .names = {[PARAMETER_WORDS] = "^embeddings.tok_embeddings",
              [PARAMETER_GLOBAL_ANGLES] = "^rotary_emb.full_attention",
              [PARAMETER_LOCAL_ANGLES] = "^rotary_emb.sliding_attention",
              [PARAMETER_EMBEDDING_NORM] = "^embeddings.norm",
              [PARAMETER_ATTENTION_NORM] = "^layers.#.attn_norm",
              [PARAMETER_QUERY_KEY_VALUE] = "^layers.#.attn.Wqkv",
              [PARAMETER_OUTPUT_PROJECTION] = "^layers.#.attn.Wo",
              [PARAMETER_LAYER_NORM] = "^layers.#.mlp_norm",
              [PARAMETER_INNER] = "^layers.#.mlp.Wi",
              [PARAMETER_OUTER] = "^layers.#.mlp.Wo",
              [PARAMETER_LAST_NORM] = "^final_norm",
              [PARAMETER_POOLER] = "head.dense",
              [PARAMETER_POOLER_NORM] = "head.norm",
              [PARAMETER_SPANS] = "classifier"},
    .check = check,
    .describe = describe,
    .build = build};
