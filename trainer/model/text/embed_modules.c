#include "trainer/model/text/embed_modules.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/scan.h"
#include "readers/tokenizers/settings.h"
#include "trainer/model/io/hf_files.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SHORTEST_TEXT = 3, WIDEST_DENSE = 1 << 14, USUAL_SCALE = 20 };

static const char PACKAGE[] = "sentence_transformers.";

/* Each mode's name, and the flag that versions before 6 have for it. */
static const char *const MODE_NAMES[POOLING_MODES][2] = {
    {"cls", "pooling_mode_cls_token"},
    {"max", "pooling_mode_max_tokens"},
    {"mean", "pooling_mode_mean_tokens"},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {"weightedmean", "pooling_mode_weightedmean_tokens"},
    {"lasttoken", "pooling_mode_lasttoken"}};

static const char *const ACTIVATION_CLASSES[] = {
    [ACTIVATION_NONE] = "torch.nn.modules.linear.Identity",
    [ACTIVATION_RELU] = "torch.nn.modules.activation.ReLU",
    [ACTIVATION_GELU] = "torch.nn.modules.activation.GELU",
    [ACTIVATION_TANH] = "torch.nn.modules.activation.Tanh"};

/* A missing file gives an empty object. */
static json_t *parse_file(const json_t *files, const char *name, Error *error)
{
    const json_t *text = json_object_get(files, name);
    if (!text)
        return json_object();
    return json_parse_object(name, json_string_value(text), json_string_length(text), error);
}

static const char *class_of(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot ? dot + 1 : path;
}

static bool is_unset(const json_t *value)
{
    if (json_is_object(value))
        return !json_object_size(value);
    return !value || json_is_null(value) || json_is_false(value);
}

/* Refuses a setting that is set, unless it is one of `known`, each of which has a space after it.
 */
static bool check_keys(json_t *settings, const char *file, const char *known, Error *error)
{
    const char *key;
    json_t *value;
    json_object_foreach (settings, key, value) {
        bool is_known = is_unset(value);
        for (Slice rest = {known, strlen(known)}; rest.size && !is_known;)
            is_known = slice_is(slice_take(&rest, ' '), key);
        if (!is_known)
            return error_usage(error, "%s: the setting %.80s is not supported", file, key);
    }
    return true;
}

/* Refuses a setting that is set to anything else. */
static bool check_value(const json_t *settings, const char *file, const char *key,
                        const char *supported, Error *error)
{
    if (is_unset(json_object_get(settings, key)) ||
        !strcmp(json_get_string(settings, key), supported))
        return true;
    return error_usage(error, "%s: the %s %.80s is not supported", file, key,
                       json_get_string(settings, key));
}

static bool read_encoder_settings(SentenceModel *model, json_t *settings, Error *error)
{
    const char *file = MODULE_ENCODER_SETTINGS;
    const json_t *text = json_object_get(json_object_get(settings, "modality_config"), "text");
    const json_t *longest = json_object_get(settings, "max_seq_length");
    model->reading.lowers = json_is_true(json_object_get(settings, "do_lower_case"));
    model->longest = json_get_count(settings, "max_seq_length");
    if (!is_unset(longest) && (!json_is_integer(longest) || model->longest < SHORTEST_TEXT))
        return error_usage(error, "%s: max_seq_length must be a whole number from %d up", file,
                           SHORTEST_TEXT);
    return check_keys(settings, file,
                      "max_seq_length do_lower_case transformer_task modality_config "
                      "module_output_name unpad_inputs ",
                      error) &&
           check_value(settings, file, "transformer_task", "feature-extraction", error) &&
           check_value(settings, file, "module_output_name", "token_embeddings", error) &&
           check_value(text, file, "method", "forward", error) &&
           check_value(text, file, "method_output_name", "last_hidden_state", error);
}

/* Without max_seq_length, the limit is the tokenizer's. */
static bool read_encoder(SentenceModel *model, const json_t *files, const ModelConfig *shape,
                         const Config *config, Error *error)
{
    json_t *settings = parse_file(files, MODULE_ENCODER_SETTINGS, error);
    bool is_read = settings && read_encoder_settings(model, settings, error);
    json_decref(settings);
    size_t limit = shape->positions - shape->first_position;
    if (is_read && !model->longest) {
        settings = tokenizer_file_parse(files, "tokenizer_config.json", &(Error){0});
        size_t stated = tokenizer_stated_length(settings);
        model->longest = stated ? stated : limit;
        json_decref(settings);
    }
    model->longest =
        config->data.max_seq_len ? config->data.max_seq_len : MINIMUM(model->longest, limit);
    return is_read;
}

static bool add_mode(SentenceModel *model, const char *name, const char *origin, Error *error)
{
    for (PoolingMode mode = 0; name && mode < POOLING_MODES; mode++) {
        if (strcmp(name, MODE_NAMES[mode][0]) != 0)
            continue;
        if (model->mode_count == POOLING_MODES)
            return error_usage(error, "%s: more than %d pooling modes", origin, POOLING_MODES);
        model->modes[model->mode_count++] = mode;
        return true;
    }
    error_usage(error, "%s: the pooling mode %.80s is not supported", origin, name ? name : "");
    return error_hint(error, "These are: mean, cls, max, mean_sqrt_len_tokens, weightedmean and "
                             "lasttoken.");
}

static bool read_modes(SentenceModel *model, json_t *settings, const char *chosen, Error *error)
{
    const char *file = MODULE_POOLING_SETTINGS;
    const json_t *stated = json_object_get(settings, "pooling_mode");
    bool is_read = true;
    if (chosen) {
        Strings names = {0};
        strings_split(&names, chosen, ',');
        for (size_t i = 0; is_read && i < names.count; i++)
            is_read = add_mode(model, names.items[i], "model.pooling", error);
        strings_free(&names);
    } else if (json_is_array(stated)) {
        for (size_t i = 0; is_read && i < json_array_size(stated); i++)
            is_read = add_mode(model, json_string_value(json_array_get(stated, i)), file, error);
    } else if (!is_unset(stated)) {
        is_read = add_mode(model, json_string_value(stated), file, error);
    }
    bool uses_flags = !model->mode_count;
    for (PoolingMode mode = 0; mode < POOLING_MODES; mode++) {
        if (uses_flags && json_is_true(json_object_get(settings, MODE_NAMES[mode][1])))
            model->modes[model->mode_count++] = mode;
        json_object_del(settings, MODE_NAMES[mode][1]);
    }
    if (!model->mode_count)
        model->modes[model->mode_count++] = POOLING_MEAN;
    return is_read &&
           check_keys(settings, file,
                      "pooling_mode word_embedding_dimension embedding_dimension include_prompt ",
                      error);
}

static bool read_pooling(SentenceModel *model, const json_t *files, size_t width,
                         const Config *config, Error *error)
{
    json_t *settings = parse_file(files, MODULE_POOLING_SETTINGS, error);
    bool is_read = settings && read_modes(model, settings, config->model.pooling, error);
    model->pools_prompt = !json_is_false(json_object_get(settings, "include_prompt"));
    model->dimension = model->mode_count * width;
    json_decref(settings);
    return is_read;
}

static bool read_dense(SentenceModule *module, json_t *settings, const char *file, Error *error)
{
    if (json_get_count(settings, "in_features") != module->inputs)
        return error_usage(error, "%s: in_features must be %zu, which the module before it gives",
                           file, module->inputs);
    module->outputs = json_get_count(settings, "out_features");
    if (!module->outputs || module->outputs > WIDEST_DENSE)
        return error_usage(error, "%s: out_features must be from 1 to %d", file, WIDEST_DENSE);
    module->has_bias = !json_is_false(json_object_get(settings, "bias"));
    const char *name = json_get_string(settings, "activation_function");
    if (!*name)
        name = ACTIVATION_CLASSES[ACTIVATION_TANH];
    for (size_t i = 0; i < COUNT_OF(ACTIVATION_CLASSES); i++) {
        module->activation = (Activation)i;
        if (!strncmp(name, "torch.", 6) && !strcmp(class_of(name), class_of(ACTIVATION_CLASSES[i])))
            return true;
    }
    return error_usage(error, "%s: the activation_function %.80s is not supported", file, name);
}

static bool read_later_module(SentenceModel *model, const json_t *files, const char *folder,
                              bool is_dense, Error *error)
{
    SentenceModule *module = &model->modules[model->module_count++];
    *module = (SentenceModule){is_dense, .inputs = model->dimension, .outputs = model->dimension};
    char *file = string_format("%s/config.json", folder);
    json_t *settings = parse_file(files, file, error);
    bool is_read = settings &&
                   check_value(settings, file, "module_input_name", "sentence_embedding", error) &&
                   check_value(settings, file, "module_output_name", "sentence_embedding", error) &&
                   check_keys(settings, file,
                              "in_features out_features bias activation_function module_input_name "
                              "module_output_name ",
                              error);
    if (is_read && is_dense && !json_object_get(files, file))
        is_read = error_usage(error, "%s is missing", file);
    if (is_read && is_dense)
        is_read = read_dense(module, settings, file, error);
    model->dimension = module->outputs;
    json_decref(settings);
    free(file);
    return is_read;
}

/* A module's folder must have the name that sentence-transformers gives it. */
static bool check_entry(const json_t *entry, size_t index, Error *error)
{
    const char *type = json_get_string(entry, "type"), *class = class_of(type);
    bool fits = !strcmp(class, index ? "Pooling" : "Transformer");
    if (index >= FIRST_LATER_MODULE)
        fits = !strcmp(class, "Dense") || !strcmp(class, "Normalize");
    if (!fits || strncmp(type, PACKAGE, strlen(PACKAGE)) != 0) {
        error_usage(error, MODULE_LIST ": module %zu is %.120s, which is not supported there",
                    index, type);
        return error_hint(error, "The modules must be a Transformer, a Pooling, and then any "
                                 "Dense or Normalize.");
    }
    char *usual = index ? string_format("%zu_%s", index, class) : string_copy("");
    bool is_usual = !strcmp(json_get_string(entry, "path"), usual);
    free(usual);
    if (is_usual)
        return true;
    error_usage(error, MODULE_LIST ": the path \"%.80s\" of the module %s is not supported",
                json_get_string(entry, "path"), class);
    return error_hint(error, "Load the model in sentence-transformers and save it again.");
}

static bool read_listed(SentenceModel *model, const json_t *list, const json_t *files, Error *error)
{
    size_t count = json_array_size(list);
    if (count > FIRST_LATER_MODULE + MOST_LATER_MODULES)
        return error_usage(error, MODULE_LIST ": it has %zu modules, and %d are the most", count,
                           FIRST_LATER_MODULE + MOST_LATER_MODULES);
    for (size_t i = 0; i < count; i++) {
        const json_t *entry = json_array_get(list, i);
        if (!check_entry(entry, i, error))
            return false;
        bool is_dense = !strcmp(class_of(json_get_string(entry, "type")), "Dense");
        if (i >= FIRST_LATER_MODULE &&
            !read_later_module(model, files, json_get_string(entry, "path"), is_dense, error))
            return false;
    }
    if (count < FIRST_LATER_MODULE)
        return error_usage(error, MODULE_LIST ": it lists no Pooling module");
    if (!json_object_get(files, MODULE_POOLING_SETTINGS))
        return error_usage(error, MODULE_POOLING_SETTINGS " is missing");
    return true;
}

static bool read_list(SentenceModel *model, const json_t *files, Error *error)
{
    const json_t *text = json_object_get(files, MODULE_LIST);
    if (!text)
        return true;
    json_t *list = json_loadb(json_string_value(text), json_string_length(text), 0, NULL);
    bool is_read;
    if (json_is_array(list))
        is_read = read_listed(model, list, files, error);
    else
        is_read = error_set(error, MODULE_LIST " is not a list in JSON");
    json_decref(list);
    return is_read;
}

static bool ends_with_normalize(const SentenceModel *model)
{
    return model->module_count && !model->modules[model->module_count - 1].is_dense;
}

static bool choose_normalize(SentenceModel *model, Tristate choice, Error *error)
{
    while (choice == TRISTATE_FALSE && ends_with_normalize(model))
        model->module_count--;
    if (choice != TRISTATE_TRUE || ends_with_normalize(model))
        return true;
    if (model->module_count == MOST_LATER_MODULES)
        return error_usage(error, "model.normalize: the model has no room for another module");
    model->modules[model->module_count++] =
        (SentenceModule){.inputs = model->dimension, .outputs = model->dimension};
    return true;
}

static bool add_prompts(json_t *prompts, const Strings *given, Error *error)
{
    for (size_t i = 0; i < given->count; i++) {
        const char *name = given->items[i], *equals = strchr(name, '=');
        if (!equals || equals == name ||
            json_object_setn_new(prompts, name, (size_t)(equals - name), json_string(equals + 1)))
            return error_usage(error, "embed.prompts: \"%.80s\" is not NAME=TEXT, in UTF-8", name);
    }
    return true;
}

/* The contents of config_sentence_transformers.json, as the config changes them. */
static json_t *model_settings(const json_t *files, const Config *config, Error *error)
{
    const __typeof__(config->embed) *given = &config->embed;
    json_t *settings = parse_file(files, MODULE_MODEL_SETTINGS, error);
    if (!settings)
        return NULL;
    if (!json_is_object(json_object_get(settings, "prompts")))
        json_object_set_new(settings, "prompts", json_object());
    if (given->prompt)
        json_object_set_new(settings, "default_prompt_name",
                            strcmp(given->prompt, "none") ? json_text(given->prompt) : json_null());
    if (given->similarity)
        json_object_set_new(settings, "similarity_fn_name",
                            json_string(CHOICE_NAME(SIMILARITY_CHOICES, given->similarity)));
    if (add_prompts(json_object_get(settings, "prompts"), &given->prompts, error))
        return settings;
    json_decref(settings);
    return NULL;
}

/* The names of the prompts that are not empty, between commas. The caller frees them. */
static Bytes list_prompts(json_t *prompts)
{
    Bytes names = {0};
    const char *name;
    json_t *text;
    json_object_foreach (prompts, name, text)
        if (json_string_length(text))
            bytes_print(&names, "%s%.40s", names.size ? ", " : "", name);
    return names;
}

static bool copy_prompt(char *to, json_t *prompts, const char *name, const char *origin,
                        Error *error)
{
    if (!*name || !strcmp(name, "none"))
        return true;
    const char *text = json_get_string(prompts, name);
    if (strlen(text) > LONGEST_PROMPT)
        return error_usage(error, "the prompt %.80s has more than %d bytes", name, LONGEST_PROMPT);
    memcpy(to, text, strlen(text) + 1);
    if (json_object_get(prompts, name))
        return true;
    Bytes names = list_prompts(prompts);
    error_usage(error, "%s: the model has no prompt named %.80s", origin, name);
    error_hint(error, "It has %s. embed.prompts adds one.", names.size ? names.data : "none");
    bytes_free(&names);
    return false;
}

static bool choose_prompts(SentenceModel *model, const json_t *settings, const Config *config,
                           Error *error)
{
    const __typeof__(config->embed) *given = &config->embed;
    const char *const names[TEXT_USES] = {given->prompt, given->query_prompt,
                                          given->document_prompt};
    static const char *const KEYS[TEXT_USES] = {"embed.prompt", "embed.query_prompt",
                                                "embed.document_prompt"};
    const char *usual = json_get_string(settings, "default_prompt_name");
    json_t *prompts = json_object_get(settings, "prompts");
    for (TextUse use = 0; use < TEXT_USES; use++)
        if (!copy_prompt(model->reading.prompts[use], prompts, names[use] ? names[use] : usual,
                         names[use] ? KEYS[use] : MODULE_MODEL_SETTINGS, error))
            return false;
    Bytes unused = list_prompts(prompts);
    if (unused.size && !*usual && !names[TEXT_ALONE] && !names[TEXT_QUERY] && !names[TEXT_DOCUMENT])
        log_once("no prompt is used; embed.prompt chooses one of the model's: %s", unused.data);
    bytes_free(&unused);
    return true;
}

static bool choose_similarity(SentenceModel *model, const char *name, Error *error)
{
    if (!strcmp(name, "dot_product"))
        name = "dot";
    for (model->similarity = SIMILARITY_COSINE; model->similarity <= SIMILARITY_MANHATTAN;
         model->similarity++)
        if (!*name || !strcmp(name, CHOICE_NAME(SIMILARITY_CHOICES, model->similarity)))
            return true;
    return error_usage(
        error, MODULE_MODEL_SETTINGS ": the similarity_fn_name %.80s is not supported", name);
}

static bool read_model_settings(SentenceModel *model, const json_t *files, const Config *config,
                                Error *error)
{
    json_t *settings = model_settings(files, config, error);
    bool is_read =
        settings &&
        check_value(settings, MODULE_MODEL_SETTINGS, "model_type", "SentenceTransformer", error) &&
        choose_similarity(model, json_get_string(settings, "similarity_fn_name"), error) &&
        choose_prompts(model, settings, config, error);
    model->kept_dimension = json_get_count(settings, "truncate_dim");
    json_decref(settings);
    return is_read;
}

bool embed_modules_read(SentenceModel *model, const json_t *files, const ModelConfig *shape,
                        const Config *config, Error *error)
{
    if (!read_model_settings(model, files, config, error) ||
        !read_encoder(model, files, shape, config, error))
        return false;
    if (!read_pooling(model, files, shape->width, config, error) || !read_list(model, files, error))
        return false;
    if (!model->kept_dimension || model->kept_dimension > model->dimension)
        model->kept_dimension = model->dimension;
    return choose_normalize(model, config->model.normalize, error);
}

float embed_loss_scale(const SentenceModel *model, const Config *config)
{
    if (config->embed.loss == SENTENCE_LOSS_MSE)
        return 1;
    if (config->embed.scale > 0)
        return (float)config->embed.scale;
    return model->similarity == SIMILARITY_COSINE || ends_with_normalize(model) ? USUAL_SCALE : 1;
}

/* Takes ownership of the value. */
static void set_file(json_t *files, const char *name, json_t *value)
{
    hf_files_set_json(files, name, value, true);
    json_decref(value);
}

/* Every version of sentence-transformers reads the flags, but they cannot give the modes another
 * order. Old versions refuse keys that they do not know, so those are written only if needed. */
static json_t *describe_pooling(const SentenceModel *model, size_t width)
{
    json_t *flags = json_object(), *names = json_array();
    bool is_ordered = true;
    for (PoolingMode mode = 0; mode <= POOLING_ROOT_MEAN; mode++)
        json_object_set_new(flags, MODE_NAMES[mode][1], json_false());
    for (size_t i = 0; i < model->mode_count; i++) {
        is_ordered &= !i || model->modes[i - 1] < model->modes[i];
        json_object_set_new(flags, MODE_NAMES[model->modes[i]][1], json_true());
        json_array_append_new(names, json_string(MODE_NAMES[model->modes[i]][0]));
    }
    json_t *settings = json_pack("{so}", "word_embedding_dimension", json_count(width));
    if (is_ordered)
        json_object_update(settings, flags);
    else
        json_object_set(settings, "pooling_mode", names);
    if (!model->pools_prompt)
        json_object_set_new(settings, "include_prompt", json_false());
    json_decref(flags);
    json_decref(names);
    return settings;
}

/* `settings` are those of the module's folder, or NULL. */
static void add_module(json_t *files, json_t *list, const char *class, json_t *settings)
{
    size_t index = json_array_size(list);
    char *name = string_format("%zu", index), *folder = string_format("%zu_%s", index, class),
         *file = string_format("%s/config.json", folder);
    json_array_append_new(list, json_pack("{so ss ss ss++}", "idx", json_count(index), "name", name,
                                          "path", index ? folder : "", "type", PACKAGE, "models.",
                                          class));
    if (settings)
        set_file(files, index ? file : MODULE_ENCODER_SETTINGS, settings);
    free(name);
    free(folder);
    free(file);
}

static void write_modules(json_t *files, const SentenceModel *model, size_t width)
{
    json_t *list = json_array();
    add_module(files, list, "Transformer",
               json_pack("{so sb}", "max_seq_length", json_count(model->longest), "do_lower_case",
                         model->reading.lowers));
    add_module(files, list, "Pooling", describe_pooling(model, width));
    for (const SentenceModule *at = model->modules; at < model->modules + model->module_count;
         at++) {
        if (!at->is_dense) {
            add_module(files, list, "Normalize", NULL);
            continue;
        }
        add_module(files, list, "Dense",
                   json_pack("{so so sb ss}", "in_features", json_count(at->inputs), "out_features",
                             json_count(at->outputs), "bias", at->has_bias, "activation_function",
                             ACTIVATION_CLASSES[at->activation]));
    }
    set_file(files, MODULE_LIST, list);
}

bool embed_modules_write(json_t *files, const Config *config, Error *error)
{
    ModelConfig shape;
    SentenceModel model = {0};
    json_t *encoder = model_config_parse(files, error);
    bool is_read = encoder && model_config_read(encoder, &shape, error) &&
                   embed_modules_read(&model, files, &shape, config, error);
    json_decref(encoder);
    json_t *settings = is_read ? model_settings(files, config, error) : NULL;
    if (!settings)
        return false;
    json_decref(module_files_take(files));
    set_file(files, MODULE_MODEL_SETTINGS, settings);
    write_modules(files, &model, shape.width);
    return true;
}
