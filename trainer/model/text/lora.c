#include "trainer/model/text/lora.h"

#include "pipeline/base/memory.h"
#include "trainer/model/io/lora_files.h"
#include "trainer/model/io/metadata.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>

/* A smaller micro-batch would spend too much of its time on packing the weights. */
enum { FEWEST_MICRO_BATCH_TOKENS = 512 };

static double alpha_of(const Config *config)
{
    double alpha = config->model.lora_alpha;
    return isnan(alpha) ? 2 * (double)config->model.lora_rank : alpha;
}

float lora_scale(const Config *config)
{
    return (float)(alpha_of(config) / (double)config->model.lora_rank);
}

/* A translator's output layer is as large as its embeddings, and stays frozen like them. So
 * do the Dense modules of sentence-transformers, which PEFT's files could not hold. */
static bool is_of_head(ParameterId id)
{
    return id.kind >= PARAMETER_POOLER && id.kind < PARAMETER_OUTPUT;
}

static bool may_be_adapted(ParameterId id)
{
    return id.is_linear && id.kind < PARAMETER_POOLER;
}

/* A weight's name without its last part. The caller frees it. */
static char *layer_name(const Parameter *weight)
{
    return string_slice(weight->name, (size_t)(strrchr(weight->name, '.') - weight->name));
}

/* As in PEFT's target_modules, a pattern matches a layer's name, or its end after a dot. */
static bool matches(const char *pattern, const Parameter *weight)
{
    char *name = layer_name(weight);
    bool is_match = !strcmp(pattern, "all-linear") || !fnmatch(pattern, name, 0);
    for (const char *dot = strchr(name, '.'); dot && !is_match; dot = strchr(dot + 1, '.'))
        is_match = !fnmatch(pattern, dot + 1, 0);
    free(name);
    return is_match;
}

static bool refuse_pattern(const Model *model, const char *pattern, Error *error)
{
    const ParameterId *ids = text_model(model)->parameter_ids;
    Bytes names = {0};
    for (size_t i = 0; i < model->parameter_count; i++)
        if (may_be_adapted(ids[i]) && ids[i].layer == 0) {
            char *name = layer_name(&model->parameters[i]);
            bytes_print(&names, "%s%s", names.size ? ", " : "", name);
            free(name);
        }
    error_usage(error, "model.lora_targets: \"%.80s\" matches no linear layer", pattern);
    error_hint(error, "Those of the first layer are: %s.", names.data);
    bytes_free(&names);
    return false;
}

static bool mark_matches(const Model *model, const char *pattern, bool *is_target, Error *error)
{
    bool has_match = false;
    for (size_t i = 0; i < model->parameter_count; i++)
        if (may_be_adapted(text_model(model)->parameter_ids[i]) &&
            matches(pattern, &model->parameters[i]))
            has_match = is_target[i] = true;
    return has_match || refuse_pattern(model, pattern, error);
}

/* Each value of the key may list several patterns. */
static bool mark_targets(const Model *model, bool *is_target, Error *error)
{
    const Strings *given = &model->config->model.lora_targets;
    for (size_t i = 0; !given->count && i < model->parameter_count; i++) {
        ParameterId id = text_model(model)->parameter_ids[i];
        is_target[i] =
            may_be_adapted(id) && (id.kind == PARAMETER_QUERY || id.kind == PARAMETER_VALUE ||
                                   id.kind == PARAMETER_QUERY_KEY_VALUE);
    }
    Strings patterns = {0};
    for (size_t i = 0; i < given->count; i++)
        strings_split(&patterns, given->items[i], ',');
    bool is_valid = true;
    for (size_t i = 0; is_valid && i < patterns.count; i++)
        is_valid = mark_matches(model, patterns.items[i], is_target, error);
    strings_free(&patterns);
    return is_valid;
}

static bool add_adapter(Model *model, size_t index, Error *error)
{
    TextModel *text = text_model(model);
    const Parameter *weight = &model->parameters[index];
    size_t rank = model->config->model.lora_rank;
    if (model->parameter_count + 2 > MOST_PARAMETERS) {
        error_usage(error, "with its adapters the model has more than %d tensors", MOST_PARAMETERS);
        return error_hint(error, "List fewer layers in model.lora_targets.");
    }
    Parameter *a = model_add_parameter(model, lora_matrix_name(weight->name, LORA_A).text, rank,
                                       weight->columns, false, error);
    Parameter *b = model_add_parameter(model, lora_matrix_name(weight->name, LORA_B).text,
                                       weight->rows, rank, false, error);
    text->adapters[index] = (Adapter){a, b};
    ParameterId id = text->parameter_ids[index];
    for (Parameter *matrix = a; matrix <= b; matrix++) {
        matrix->rate_factor = weight->rate_factor;
        matrix->is_adapter = true;
        matrix->is_hidden = weight->is_hidden;
        text->parameter_ids[matrix - model->parameters] = id;
    }
    return true;
}

/* Without gradients and optimiser state for the frozen weights, activations would be most of the
 * memory. On the CPU small micro-batches cost little time, and with adapters their gradients are
 * cheap to accumulate. So a micro-batch's activations are held to about the size of the weights. */
static void limit_micro_batches(Model *model)
{
    const ModelConfig *shape = &text_model(model)->shape;
    if (!model->device->is_host || model->config->train.recompute)
        return;
    size_t weights = 0, per_token = shape->layers * (9 * shape->width + 2 * shape->feed_forward);
    for (size_t i = 0; i < model->parameter_count; i++)
        weights += model->parameters[i].rows * model->parameters[i].columns;
    model->collator.most_tokens = MAXIMUM(weights / per_token, FEWEST_MICRO_BATCH_TOKENS);
}

bool lora_add_adapters(Model *model, Error *error)
{
    if (!model->config->model.lora_rank || !model->options.is_trained)
        return true;
    size_t count = model->parameter_count;
    bool is_target[MOST_PARAMETERS] = {0};
    if (!mark_targets(model, is_target, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        model->parameters[i].is_frozen |= !is_of_head(text_model(model)->parameter_ids[i]);
        if (is_target[i] && !add_adapter(model, i, error))
            return false;
    }
    limit_micro_batches(model);
    return true;
}

static const char *peft_task(const Task *task)
{
    static const char *const TASK_TYPES[][2] = {{"ForSequenceClassification", "SEQ_CLS"},
                                                {"ForTokenClassification", "TOKEN_CLS"},
                                                {"ForQuestionAnswering", "QUESTION_ANS"},
                                                {"ForTranslation", "SEQ_2_SEQ_LM"}};
    for (size_t i = 0; i < COUNT_OF(TASK_TYPES); i++)
        if (string_equals(task->architecture, TASK_TYPES[i][0]))
            return TASK_TYPES[i][1];
    return "FEATURE_EXTRACTION";
}

/* `head` lists the tensors of the head, and `head_modules` the outermost modules that hold them. */
static void describe_head(const Model *model, json_t *lora)
{
    const TextModel *text = text_model(model);
    const char *prefix = text->shape.family->prefix;
    json_t *tensors = json_array(), *modules = json_array(), *seen = json_object();
    for (size_t i = 0; i < model->parameter_count; i++) {
        const char *name = model->parameters[i].name;
        if (!is_of_head(text->parameter_ids[i]))
            continue;
        json_array_append_new(tensors, json_string(name));
        name += strncmp(name, prefix, strlen(prefix)) ? 0 : strlen(prefix);
        size_t size = strcspn(name, ".");
        if (!json_object_getn(seen, name, size))
            json_array_append_new(modules, json_stringn(name, size));
        json_object_setn_new(seen, name, size, json_true());
    }
    json_decref(seen);
    json_object_update_new(lora, json_pack("{so so}", "head", tensors, "head_modules", modules));
}

/* A restart compares the settings under "model", and an older release refuses them. */
void lora_describe(const Model *model, json_t *metadata)
{
    const Config *config = model->config;
    if (!config->model.lora_rank || !model->options.is_trained)
        return;
    json_t *settings = json_object_get(metadata, "model");
    char *alpha = string_format("%.9g", alpha_of(config));
    metadata_add_count(settings, "lora_rank", config->model.lora_rank);
    metadata_add(settings, "lora_alpha", alpha);
    free(alpha);
    for (size_t i = 0; i < config->model.lora_targets.count; i++)
        metadata_add(settings, "lora_targets", config->model.lora_targets.items[i]);

    json_t *lora =
        json_pack("{si so sf sf ss}", "version", LORA_VERSION, "rank",
                  json_count(config->model.lora_rank), "alpha", alpha_of(config), "dropout",
                  config->model.lora_dropout, "task_type", peft_task(model->task));
    if (config->model.init)
        json_object_set_new(lora, "base", json_text(config->model.init));
    describe_head(model, lora);
    json_object_set_new(metadata, LORA_KEY, lora);
}
