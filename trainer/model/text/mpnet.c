/* MPNet (Song et al., 2020): RoBERTa without segments. Each head adds a learned bias to its scores,
 * by the bucket of the key's distance. All layers share those biases. */
#include "trainer/model/text/forward.h"

/* transformers takes this for the padding token, whatever pad_token_id says. */
enum { PADDING_ID = 1 };

static void read_shape(const json_t *settings, ModelConfig *shape)
{
    (void)settings;
    shape->segments = 0;
    shape->first_position = PADDING_ID + 1;
    shape->skips_padding_positions = true;
    shape->has_relative_bias = true;
    shape->has_pooler_dropout = true;
    shape->sequence_head_dropout = shape->dropout;
}

static bool check(const json_t *settings, const ModelConfig *shape, Error *error)
{
    (void)shape;
    if (model_config_size(settings, "relative_attention_num_buckets", "", BIAS_BUCKETS) ==
        BIAS_BUCKETS)
        return true;
    return error_usage(error, "config.json: relative_attention_num_buckets must be %d",
                       BIAS_BUCKETS);
}

static void describe(json_t *settings)
{
    size_t positions = json_get_count(settings, "max_position_embeddings") + PADDING_ID + 1;
    json_object_set_new(settings, "max_position_embeddings", json_count(positions));
    json_object_set_new(settings, "relative_attention_num_buckets", json_count(BIAS_BUCKETS));
}

const Family family_mpnet = {
    "mpnet",
    "MPNet",
    read_shape,
    bert_encode,
    "mpnet.",
    .names = {[PARAMETER_RELATIVE_BIAS] = "^encoder.relative_attention_bias",
              [PARAMETER_QUERY] = "^encoder.layer.#.attention.attn.q",
              [PARAMETER_KEY] = "^encoder.layer.#.attention.attn.k",
              [PARAMETER_VALUE] = "^encoder.layer.#.attention.attn.v",
              [PARAMETER_OUTPUT_PROJECTION] = "^encoder.layer.#.attention.attn.o",
              [PARAMETER_ATTENTION_NORM] = "^encoder.layer.#.attention.LayerNorm",
              [PARAMETER_POOLER] = "classifier.dense",
              [PARAMETER_CLASSES] = "classifier.out_proj"},
    .check = check,
    .describe = describe};
