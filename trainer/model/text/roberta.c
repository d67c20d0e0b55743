/* RoBERTa (Liu et al., 2019): BERT with positions that start after the padding token's id. XLM-R
 * (Conneau et al., 2020), CamemBERT and data2vec have the same network, and other tokenizers or
 * other pretraining. */
#include "trainer/model/text/forward.h"

static void read_shape(const json_t *settings, ModelConfig *shape)
{
    shape->first_position = model_config_size(settings, "pad_token_id", "", 1) + 1;
    shape->skips_padding_positions = true;
    shape->has_pooler_dropout = true;
}

#define LIKE_ROBERTA(type, class, prefix)                        \
    {                                                            \
        type, class, read_shape, bert_encode, prefix, .names = { \
            [PARAMETER_POOLER] = "classifier.dense",             \
            [PARAMETER_CLASSES] = "classifier.out_proj"          \
        }                                                        \
    }

const Family family_roberta = LIKE_ROBERTA("roberta", "Roberta", "roberta.");
const Family family_xlm_roberta = LIKE_ROBERTA("xlm-roberta", "XLMRoberta", "roberta.");
const Family family_camembert = LIKE_ROBERTA("camembert", "Camembert", "roberta.");
const Family family_data2vec_text = LIKE_ROBERTA("data2vec-text", "Data2VecText", "data2vec_text.");
