#include "trainer/model/text/pretrained.h"

#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/model/io/hf_shards.h"
#include "trainer/model/io/lora_files.h"
#include "trainer/model/io/module_files.h"
#include "trainer/model/text/init.h"
#include "trainer/model/text/paddle_weights.h"
#include "trainer/model/text/text.h"

#include <fcntl.h>
#include <stdlib.h>

typedef struct Pretrained {
    const Model *model;
    const TensorFile *file; /* NULL if the weights are Paddle's */
    PaddleWeights paddle;
    const char *folder;
    const Family *family;
    bool has_same_task, has_other_classes;
    const ModelDir *dir;
} Pretrained;

/* An unreadable config.json is not an error here, because model.config may replace it. */
bool pretrained_check_size(const ModelDir *dir, const char *folder, Error *error)
{
    Error ignored;
    ModelConfig shape;
    json_t *settings = dir->weights.header ? model_config_parse(dir->files, &ignored) : NULL;
    bool is_read = settings && model_config_read(settings, &shape, &ignored);
    json_decref(settings);
    if (is_read && model_config_least_floats(&shape) > (double)model_dir_most_floats(dir))
        return error_set(error, "%s describes a larger model than %s holds",
                         path_join(folder, "config.json").text, MODEL_TENSORS);
    return true;
}

static bool open_external(ModelDir *dir, const char *folder, Error *error)
{
    if (!file_exists(folder))
        return error_usage(error, "%s does not exist", folder);
    Path weights = path_join(folder, MODEL_TENSORS);
    bool is_sharded = strcmp(hf_weights_path(folder).text, weights.text) != 0;
    if (is_sharded && !hf_shards_open(&dir->weights, folder, error))
        return false;
    int descriptor = is_sharded ? -1 : open(weights.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor >= 0 && !tensors_open(&dir->weights, descriptor, weights.text, error))
        return false;
    dir->files = hf_files_read(folder, error);
    return dir->files;
}

bool pretrained_open(ModelDir *dir, const char *folder, Error *error)
{
    bool opened;
    if (file_exists(path_join(folder, MODEL_JSON).text))
        opened = model_dir_open(dir, folder, false, error);
    else
        opened = open_external(dir, folder, error);
    return opened && pretrained_check_size(dir, folder, error);
}

/* Only this program's own models have a Dense module's weights in their main file. */
static LoadResult load_dense_module(const Pretrained *source, ParameterId id, size_t rows,
                                    size_t columns, float *values, Error *error)
{
    TensorFile file = {0};
    bool is_read = module_weights_open(&file, source->folder, id.layer, error) &&
                   tensors_read_floats(&file, id.is_bias ? "linear.bias" : "linear.weight", rows,
                                       columns, values, error);
    tensors_close(&file);
    return is_read ? LOAD_DONE : LOAD_FAILED;
}

static LoadResult load_safetensor(const Pretrained *source, ParameterId id,
                                  const Parameter *parameter, float *values, Error *error)
{
    ParameterName name;
    size_t rows = parameter->is_bias ? parameter->columns : parameter->rows;
    size_t columns = parameter->is_bias ? FLAT : parameter->columns;
    for (size_t i = 0; *(name = param_name_variant(source->family, id, i)).text; i++) {
        if (!tensors_has(source->file, name.text))
            continue;
        if (!tensors_read_floats(source->file, name.text, rows, columns, values, error) ||
            !lora_merge(source->dir, name.text, rows, columns, values, error))
            return LOAD_FAILED;
        return LOAD_DONE;
    }
    if (id.kind == PARAMETER_DENSE_MODULE)
        return load_dense_module(source, id, rows, columns, values, error);
    error_set(error, "%s has no tensor %s", source->file->path,
              param_name(source->family, id).text);
    return LOAD_MISSING;
}

static bool is_relative_position_weight(ParameterKind kind)
{
    return kind == PARAMETER_POSITIONS || kind == PARAMETER_POSITION_NORM ||
           (kind >= PARAMETER_RELATIVE_POSITION && kind <= PARAMETER_POSITION_BIAS);
}

static LoadResult load_parameter(const Pretrained *source, const Parameter *parameter, Error *error)
{
    const Model *model = source->model;
    ParameterId id = text_model(model)->parameter_ids[parameter - model->parameters];
    if ((source->family != text_model(model)->shape.family &&
         is_relative_position_weight(id.kind)) ||
        (source->has_other_classes &&
         (id.kind == PARAMETER_CLASSES || id.kind == PARAMETER_TOKEN_CLASSES)))
        return LOAD_MISSING;
    /* ModernBERT has one name for the last layer of every task's head. */
    if (id.kind == PARAMETER_SPANS && source->family == &family_modernbert &&
        !source->has_same_task)
        return LOAD_MISSING;
    float *values = memory_resize(NULL, parameter->rows * parameter->columns, sizeof *values);
    LoadResult result;
    if (source->file)
        result = load_safetensor(source, id, parameter, values, error);
    else
        result = paddle_weights_read(&source->paddle, id, parameter, source->has_same_task, values,
                                     error);
    if (result == LOAD_DONE)
        model->device->upload(model->device, parameter->value, values,
                              parameter->rows * parameter->columns * sizeof *values);
    free(values);
    bool is_head = id.kind >= PARAMETER_POOLER && id.kind <= PARAMETER_SPANS;
    if (result == LOAD_MISSING && !is_head)
        return LOAD_FAILED;
    return result;
}

static bool read_source_config(Pretrained *source, const ModelDir *dir, Error *error)
{
    const TextModel *text = text_model(source->model);
    json_t *settings = model_config_parse(
        json_object_get(dir->files, "config.json") ? dir->files : source->model->files, error);
    ModelConfig shape;
    Strings labels = {0};
    bool read = settings && model_config_read(settings, &shape, error);
    read = read && (source->file || paddle_weights_check(settings, error));
    source->has_same_task = read && model_config_has_head(settings, source->model->task);
    if (source->has_same_task && text->codec.labels.count)
        model_config_labels(settings, &labels);
    source->family = read ? shape.family : NULL;
    source->has_other_classes = labels.count != text->codec.labels.count;
    for (size_t i = 0; !source->has_other_classes && i < labels.count; i++)
        source->has_other_classes = strcmp(labels.items[i], text->codec.labels.items[i]) != 0;
    strings_free(&labels);
    json_decref(settings);
    if (read && !source->file && source->family != FAMILY_ERNIE_DOC) {
        error_set(error, "%s has no %s", source->folder, MODEL_TENSORS);
        return error_hint(error, HF_WEIGHTS_HINT);
    }
    return read;
}

bool pretrained_import(Model *model, const ModelDir *dir, const char *folder, bool may_add,
                       Error *error)
{
    const TensorFile *file = dir->weights.header ? &dir->weights : NULL;
    bool is_paddles = !file || paddle_weights_has_names(file);
    Pretrained source = {model, is_paddles ? NULL : file, .folder = folder, .dir = dir};
    bool loaded = read_source_config(&source, dir, error) &&
                  (!is_paddles || paddle_weights_open(&source.paddle, folder, file, error));
    Bytes added = {0};
    for (size_t i = 0; loaded && i < model->parameter_count; i++) {
        const Parameter *parameter = &model->parameters[i];
        if (parameter->is_adapter) {
            text_model_initialise(model, parameter);
            continue;
        }
        LoadResult result =
            parameter->is_constant ? LOAD_DONE : load_parameter(&source, parameter, error);
        if (result == LOAD_DONE)
            continue;
        if (result == LOAD_FAILED || !may_add) {
            loaded = false;
            break;
        }
        text_model_initialise(model, parameter);
        if (parameter->is_frozen && model->config->model.lora_rank)
            log_once(
                "warning: model.init lacks some weights, and LoRA leaves them at random values");
        if (text_model(model)->parameter_ids[i].kind >= PARAMETER_POOLER)
            bytes_print(&added, "%s%s", added.size ? ", " : "", parameter->name);
    }
    if (loaded && source.family != text_model(model)->shape.family)
        log_info("the weights for relative positions are new");
    if (loaded && added.size)
        log_info("the head is new: %s", added.data);
    bytes_free(&added);
    paddle_weights_close(&source.paddle);
    return loaded && model->device->is_healthy(model->device, error);
}
