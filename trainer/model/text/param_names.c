#include "trainer/model/text/param_names.h"

#include <stdio.h>
#include <string.h>

ParameterName param_name_spell(const char *pattern, const char *prefix, ParameterId id,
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
    return param_name_spell(variant < 4 ? pattern : NULL, variant % 2 ? "" : family->prefix, id,
                            ENDINGS[variant / 2 % 2][id.is_bias]);
}

ParameterName param_name(const Family *family, ParameterId id)
{
    return param_name_variant(family, id, 0);
}
