#include "trainer/model/text/classify_config.h"

#include "pipeline/base/memory.h"
#include "trainer/model/text/class_weights.h"
#include "trainer/model/text/model_config.h"

#include <math.h>
#include <stdlib.h>

static const char MULTI_LABEL[] = "multi_label_classification", REGRESSION[] = "regression";
static const char CROSS_ENCODER[] = "sentence_transformers",
                  OLD_CROSS_ENCODER[] = "sbert_ce_default_activation_function";

/* These three are our own. */
static const char SEPARATOR[] = "label_separator", LISTS[] = "labels_are_listed",
                  BALANCED[] = "balanced_class_weights";

/* Without a problem_type, transformers takes a single output for a regression. */
Objective classify_config_objective(const json_t *settings)
{
    const char *type = json_get_string(settings, "problem_type");
    if (!strcmp(type, MULTI_LABEL))
        return OBJECTIVE_MULTI_LABEL;
    if (!strcmp(type, REGRESSION))
        return OBJECTIVE_REGRESSION;
    if (*type && strcmp(type, "single_label_classification") != 0)
        return OBJECTIVE_AUTO;
    if (model_config_outputs(settings) != 1)
        return OBJECTIVE_SINGLE_LABEL;
    bool is_cross_encoder =
        json_object_get(settings, CROSS_ENCODER) || json_object_get(settings, OLD_CROSS_ENCODER);
    return is_cross_encoder ? OBJECTIVE_RERANKER : OBJECTIVE_REGRESSION;
}

static bool read_balanced_weights(const json_t *settings, TextCodec *codec, Error *error)
{
    const json_t *saved = json_object_get(settings, BALANCED);
    if (json_array_size(saved) != codec->labels.count) {
        error_usage(error, "the classes are counted only when a job first starts");
        return error_hint(error, "List the weights, or start again with --fresh.");
    }
    codec->class_weights = memory_allocate(codec->labels.count, sizeof *codec->class_weights);
    for (size_t i = 0; i < codec->labels.count; i++)
        codec->class_weights[i] = (float)json_number_value(json_array_get(saved, i));
    return true;
}

static bool read_class_weights(const json_t *settings, const char *given, TextCodec *codec,
                               Error *error)
{
    if (codec->objective == OBJECTIVE_REGRESSION) {
        error_usage(error, "a regression has no classes");
        return error_hint(error, "A field with the role weight gives each example a weight.");
    }
    if (!strcmp(given, "balanced"))
        return read_balanced_weights(settings, codec, error);
    return class_weights_read(given, codec, error);
}

bool classify_config_read(const json_t *settings, const Config *config, TextCodec *codec,
                          Error *error)
{
    model_config_labels(settings, &codec->labels);
    codec->objective = classify_config_objective(settings);
    if (!codec->objective)
        return error_usage(error, "config.json: the problem_type %.80s is not supported",
                           json_get_string(settings, "problem_type"));
    if (!codec->labels.count)
        return error_usage(error, "config.json: the model has no outputs");
    codec->targets = codec->objective == OBJECTIVE_SINGLE_LABEL ? 0 : codec->labels.count;
    codec->label_separator = *json_get_string(settings, SEPARATOR);
    codec->lists_labels = json_is_true(json_object_get(settings, LISTS));
    if (codec->objective == OBJECTIVE_REGRESSION && config->train.smoothing > 0)
        return error_usage(error, "train.smoothing is for classes, and this is a regression");
    codec->smoothing = (float)config->train.smoothing;
    const char *weights = config->train.class_weights;
    return !weights || read_class_weights(settings, weights, codec, error) ||
           error_prefix(error, "train.class_weights");
}

/* Unless it is told otherwise, a CrossEncoder puts a sigmoid after a single output. */
json_t *classify_config_describe(const TextCodec *codec, const double *balanced, json_t *inherited)
{
    const char *const stale[] = {CROSS_ENCODER, OLD_CROSS_ENCODER, SEPARATOR, LISTS, BALANCED};
    for (size_t i = 0; i < COUNT_OF(stale); i++)
        json_object_del(inherited, stale[i]);
    json_t *settings = json_object();
    if (codec->objective == OBJECTIVE_MULTI_LABEL)
        json_object_set_new(settings, "problem_type", json_string(MULTI_LABEL));
    else if (codec->labels.count == 1)
        json_object_set_new(settings, CROSS_ENCODER,
                            json_pack("{ss}", "activation_fn", "torch.nn.modules.linear.Identity"));
    if (codec->objective == OBJECTIVE_REGRESSION)
        json_object_set_new(settings, "problem_type", json_string(REGRESSION));
    if (codec->label_separator)
        json_object_set_new(settings, SEPARATOR, json_stringn(&codec->label_separator, 1));
    if (codec->lists_labels)
        json_object_set_new(settings, LISTS, json_true());
    if (!balanced)
        return settings;
    json_t *weights = json_array();
    for (size_t i = 0; i < codec->labels.count; i++)
        json_array_append_new(weights, json_real(balanced[i]));
    json_object_set_new(settings, BALANCED, weights);
    return settings;
}
