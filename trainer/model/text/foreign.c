#include "trainer/model/text/foreign.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/tokenizer.h"
#include "trainer/model/text/model_config.h"

#include <string.h>

/* Settings that must be absent, null, false or empty. */
static const struct {
    const char *key, *hint;
} REFUSED[] = {
    {"quantization_config", "Use the model that it was quantised from."},
    {"auto_map", "It names Python code in the model's repository, which is never run."},
    {"pruned_heads", "Every layer must have all its heads."},
    {"is_decoder", "Only encoders can be read."},
    {"is_causal", "Only encoders can be read."},
    {"is_encoder_decoder", "Only encoders can be read."},
    {"add_cross_attention", "Only encoders can be read."},
    {"transformers_weights", "Name the weights model.safetensors, and remove the setting."}};

static bool is_in_use(const json_t *value)
{
    if (json_is_object(value))
        return json_object_size(value);
    if (json_is_array(value))
        return json_array_size(value);
    return json_is_true(value) || json_string_length(value) || json_number_value(value) != 0;
}

static bool check_refused(const json_t *settings, Error *error)
{
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++) {
        if (!is_in_use(json_object_get(settings, REFUSED[i].key)))
            continue;
        error_usage(error, "config.json: a model with %s is not supported", REFUSED[i].key);
        return error_hint(error, "%s", REFUSED[i].hint);
    }
    return true;
}

/* The model_type comes first, since it is the truest cause for a model of another kind. */
bool foreign_check_settings(const json_t *settings, Error *error)
{
    ModelConfig shape;
    bool is_read = model_config_read(settings, &shape, error);
    if (!shape.family)
        return false;
    if (shape.family != FAMILY_TRANSLATOR && !check_refused(settings, error))
        return false;
    return is_read;
}

bool foreign_refuse_headless(const json_t *files, const json_t *settings, Error *error)
{
    Tokenizer *tokenizer = tokenizer_open(files, false, error);
    if (!tokenizer)
        return false;
    tokenizer_close(tokenizer);
    const char *class =
        json_string_value(json_array_get(json_object_get(settings, "architectures"), 0));
    error_usage(error, "the model has no head for classes, tags or answers: it is a %.80s",
                class ? class : "bare encoder");
    return error_hint(
        error, "Finetune it first, with model.init. For its embeddings, set job.task=embed.");
}
