/* DistilBERT (Sanh et al., 2019): BERT without segments, and with another head. */
#include "trainer/model/text/forward.h"

static void read_shape(const json_t *settings, ModelConfig *shape)
{
    shape->segments = 0;
    shape->pooling = ACTIVATION_RELU;
    shape->skips_attention_dropout = true;
    shape->token_head_dropout = model_config_chance(settings, "qa_dropout", "", 0.1F);
    shape->sequence_head_dropout = model_config_chance(settings, "seq_classif_dropout", "", 0.2F);
}

const Family family_distilbert = {
    "distilbert",
    "DistilBert",
    read_shape,
    bert_encode,
    "distilbert.",
    {[MEMBER_QUERY] = "^transformer.layer.#.attention.q_lin",
     [MEMBER_KEY] = "^transformer.layer.#.attention.k_lin",
     [MEMBER_VALUE] = "^transformer.layer.#.attention.v_lin",
     [MEMBER_OUTPUT_PROJECTION] = "^transformer.layer.#.attention.out_lin",
     [MEMBER_ATTENTION_NORM] = "^transformer.layer.#.sa_layer_norm",
     [MEMBER_INNER] = "^transformer.layer.#.ffn.lin1",
     [MEMBER_OUTER] = "^transformer.layer.#.ffn.lin2",
     [MEMBER_LAYER_NORM] = "^transformer.layer.#.output_layer_norm",
     [MEMBER_POOLER] = "pre_classifier"}};
