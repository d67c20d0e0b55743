#include "trainer/model/text/param_names.h"

#include <stdio.h>
#include <string.h>

static const char *const LINEAR[] = {".w_0", ".b_0"}, *const NORM[] = {"_scale", "_bias"},
                         *const HEAD[] = {"_w", "_b"}, *const BARE[] = {"", ""};

static const struct {
    const char *pattern, *const *endings;
} PADDLE[MEMBERS] = {
    [MEMBER_WORDS] = {"word_embedding", BARE},
    [MEMBER_POSITIONS] = {"pos_embedding", BARE},
    [MEMBER_EMBEDDING_NORM] = {"pre_encoder_emb_layer_norm", NORM},
    [MEMBER_POSITION_NORM] = {"pre_encoder_r_pos_layer_norm", NORM},
    [MEMBER_QUERY] = {"encoder_layer_#_multi_head_att_query_fc", LINEAR},
    [MEMBER_KEY] = {"encoder_layer_#_multi_head_att_key_fc", LINEAR},
    [MEMBER_VALUE] = {"encoder_layer_#_multi_head_att_value_fc", LINEAR},
    [MEMBER_OUTPUT_PROJECTION] = {"encoder_layer_#_multi_head_att_output_fc", LINEAR},
    [MEMBER_ATTENTION_NORM] = {"encoder_layer_#_post_att_layer_norm", NORM},
    [MEMBER_RELATIVE_POSITION] = {"encoder_layer_#_multi_head_att_pos_fc", LINEAR},
    [MEMBER_CONTENT_BIAS] = {"encoder_layer_#_multi_head_att_r_w_bias", BARE},
    [MEMBER_POSITION_BIAS] = {"encoder_layer_#_multi_head_att_r_r_bias", BARE},
    [MEMBER_INNER] = {"encoder_layer_#_ffn_fc_0", LINEAR},
    [MEMBER_OUTER] = {"encoder_layer_#_ffn_fc_1", LINEAR},
    [MEMBER_LAYER_NORM] = {"encoder_layer_#_post_ffn_layer_norm", NORM},
    [MEMBER_POOLER] = {"pooled_fc", LINEAR},
    [MEMBER_CLASSES] = {"cls_out", HEAD},
    [MEMBER_SPANS] = {"cls_mrc_out", HEAD}};

static Name spell(const char *pattern, const char *prefix, Address address, const char *ending)
{
    Name name = {""};
    if (!pattern)
        return name;
    char number[12], *to = name.text;
    snprintf(number, sizeof number, "%u", address.layer);
    for (; *pattern; pattern++)
        to = stpcpy(to, *pattern == '^'   ? prefix
                        : *pattern == '#' ? number
                        : *pattern == '@' ? (address.is_decoder ? "decoder" : "encoder")
                        : *pattern == '&' ? (address.is_across ? "cross" : "self")
                                          : (char[]){*pattern, '\0'});
    stpcpy(to, ending);
    return name;
}

Name param_name_variant(const Family *family, Address address, size_t variant)
{
    static const char *const ENDINGS[2][2] = {{".weight", ".bias"}, {".gamma", ".beta"}};
    const char *pattern =
        (family->names[address.member] ? family : &family_bert)->names[address.member];
    return spell(variant < 4 ? pattern : NULL, variant % 2 ? "" : family->prefix, address,
                 ENDINGS[variant / 2 % 2][address.is_bias]);
}

Name param_name(const Family *family, Address address)
{
    return param_name_variant(family, address, 0);
}

Name param_name_in_paddle(Address address, bool shares)
{
    const char *pattern = shares && address.member == MEMBER_CONTENT_BIAS ? "encoder_r_w_bias"
                          : shares && address.member == MEMBER_POSITION_BIAS
                              ? "encoder_r_r_bias"
                              : PADDLE[address.member].pattern;
    return spell(pattern, "", address,
                 pattern ? PADDLE[address.member].endings[address.is_bias] : "");
}
