/* DistilBERT (Sanh et al., 2019): BERT without segments, and with another head. */
#include "trainer/model/text/forward.h"

static void read_shape(const json_t *settings, ModelConfig *shape)
{
    shape->segments = 0;
    shape->pooling = ACTIVATION_RELU;
    shape->skips_attention_dropout = true;
    shape->token_head_dropout = model_config_probability(settings, "qa_dropout", "", 0.1F);
    shape->sequence_head_dropout =
        model_config_probability(settings, "seq_classif_dropout", "", 0.2F);
}

const Family family_distilbert = {
    "distilbert",
    "DistilBert",
    read_shape,
    bert_encode,
    "distilbert.",
    .names = {[PARAMETER_QUERY] = "^transformer.layer.#.attention.q_lin",
              [PARAMETER_KEY] = "^transformer.layer.#.attention.k_lin",
              [PARAMETER_VALUE] = "^transformer.layer.#.attention.v_lin",
              [PARAMETER_OUTPUT_PROJECTION] = "^transformer.layer.#.attention.out_lin",
              [PARAMETER_ATTENTION_NORM] = "^transformer.layer.#.sa_layer_norm",
              [PARAMETER_INNER] = "^transformer.layer.#.ffn.lin1",
              [PARAMETER_OUTER] = "^transformer.layer.#.ffn.lin2",
              [PARAMETER_LAYER_NORM] = "^transformer.layer.#.output_layer_norm",
              [PARAMETER_POOLER] = "pre_classifier"}};
