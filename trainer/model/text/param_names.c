#include "trainer/model/text/param_names.h"

#include <stdio.h>
#include <string.h>

static const char *const LINEAR[] = {".w_0", ".b_0"}, *const NORM[] = {"_scale", "_bias"},
                         *const HEAD[] = {"_w", "_b"}, *const BARE[] = {"", ""};

static const struct {
    const char *pattern, *const *endings;
} PADDLE[PARAMETER_KINDS] = {
    [PARAMETER_WORDS] = {"word_embedding", BARE},
    [PARAMETER_POSITIONS] = {"pos_embedding", BARE},
    [PARAMETER_EMBEDDING_NORM] = {"pre_encoder_emb_layer_norm", NORM},
    [PARAMETER_POSITION_NORM] = {"pre_encoder_r_pos_layer_norm", NORM},
    [PARAMETER_QUERY] = {"encoder_layer_#_multi_head_att_query_fc", LINEAR},
    [PARAMETER_KEY] = {"encoder_layer_#_multi_head_att_key_fc", LINEAR},
    [PARAMETER_VALUE] = {"encoder_layer_#_multi_head_att_value_fc", LINEAR},
    [PARAMETER_OUTPUT_PROJECTION] = {"encoder_layer_#_multi_head_att_output_fc", LINEAR},
    [PARAMETER_ATTENTION_NORM] = {"encoder_layer_#_post_att_layer_norm", NORM},
    [PARAMETER_RELATIVE_POSITION] = {"encoder_layer_#_multi_head_att_pos_fc", LINEAR},
    [PARAMETER_CONTENT_BIAS] = {"encoder_layer_#_multi_head_att_r_w_bias", BARE},
    [PARAMETER_POSITION_BIAS] = {"encoder_layer_#_multi_head_att_r_r_bias", BARE},
    [PARAMETER_INNER] = {"encoder_layer_#_ffn_fc_0", LINEAR},
    [PARAMETER_OUTER] = {"encoder_layer_#_ffn_fc_1", LINEAR},
    [PARAMETER_LAYER_NORM] = {"encoder_layer_#_post_ffn_layer_norm", NORM},
    [PARAMETER_POOLER] = {"pooled_fc", LINEAR},
    [PARAMETER_CLASSES] = {"cls_out", HEAD},
    [PARAMETER_SPANS] = {"cls_mrc_out", HEAD}};

static ParameterName spell(const char *pattern, const char *prefix, ParameterId id,
                           const char *ending)
{
    ParameterName name = {""};
    if (!pattern)
        return name;
    char number[12], *to = name.text;
    snprintf(number, sizeof number, "%u", id.layer);
    for (; *pattern; pattern++)
        switch (*pattern) {
        case '^': to = stpcpy(to, prefix); break;
        case '#': to = stpcpy(to, number); break;
        case '@': to = stpcpy(to, id.is_decoder ? "decoder" : "encoder"); break;
        case '&': to = stpcpy(to, id.is_cross ? "cross" : "self"); break;
        default: *to++ = *pattern;
        }
    stpcpy(to, ending);
    return name;
}

ParameterName param_name_variant(const Family *family, ParameterId id, size_t variant)
{
    static const char *const ENDINGS[2][2] = {{".weight", ".bias"}, {".gamma", ".beta"}};
    const char *pattern = (family->names[id.kind] ? family : &family_bert)->names[id.kind];
    return spell(variant < 4 ? pattern : NULL, variant % 2 ? "" : family->prefix, id,
                 ENDINGS[variant / 2 % 2][id.is_bias]);
}

ParameterName param_name(const Family *family, ParameterId id)
{
    return param_name_variant(family, id, 0);
}

ParameterName param_name_in_paddle(ParameterId id, bool shares)
{
    const char *pattern = PADDLE[id.kind].pattern;
    if (shares && id.kind == PARAMETER_CONTENT_BIAS)
        pattern = "encoder_r_w_bias";
    if (shares && id.kind == PARAMETER_POSITION_BIAS)
        pattern = "encoder_r_r_bias";
    return spell(pattern, "", id, pattern ? PADDLE[id.kind].endings[id.is_bias] : "");
}
