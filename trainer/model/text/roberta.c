/* RoBERTa (Liu et al., 2019): BERT with positions that start after the padding token's id. */
#include "trainer/model/text/forward.h"

static void read_shape(const json_t *settings, ModelConfig *shape)
{
    shape->first_position = model_config_size(settings, "pad_token_id", "", 1) + 1;
    shape->has_pooler_dropout = true;
}

const Family family_roberta = {
    "roberta",
    "Roberta",
    read_shape,
    bert_encode,
    "roberta.",
    {[PARAMETER_POOLER] = "classifier.dense", [PARAMETER_CLASSES] = "classifier.out_proj"}};
