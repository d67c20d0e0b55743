#include "trainer/model/text/pretrained.h"

#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/lod_tensor.h"
#include "trainer/model/io/lora_files.h"
#include "trainer/model/text/init.h"
#include "trainer/model/text/text.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

/* How many bytes a Paddle variable's file may hold besides the expected floats. */
enum { LARGEST_SURPLUS = 1 << 26 };

typedef struct Pretrained {
    const Model *model;
    const TensorFile *file; /* NULL if the weights are Paddle's */
    Path folder;
    const Family *family;
    bool has_other_classes;
    const ModelDir *dir;
} Pretrained;

typedef enum LoadResult { LOAD_DONE, LOAD_MISSING, LOAD_FAILED } LoadResult;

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
    int descriptor = open(weights.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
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
    error_set(error, "%s has no tensor %s", source->file->path,
              param_name(source->family, id).text);
    return LOAD_MISSING;
}

/* Paddle stores a linear layer's weights as [inputs][outputs], so they are transposed. Returns what
 * is wrong with the file, or NULL. */
static const char *decode_variable(Slice file, ParameterId id, const Parameter *parameter,
                                   float *values)
{
    size_t rows = parameter->rows, columns = parameter->columns;
    bool is_transposed = id.kind > PARAMETER_SEGMENTS;
    LodTensor tensor = {0};
    const char *problem = lod_tensor_take(&file, &tensor);
    if (problem)
        return problem;
    if (tensor.type != LOD_FLOAT32 || tensor.rows * tensor.width != rows * columns ||
        (rows > 1 && tensor.rows != (is_transposed ? columns : rows)))
        return "it has another type or shape than the model's";
    for (size_t i = 0; i < rows * columns; i++)
        memcpy(values + (is_transposed ? i % rows * columns + i / rows : i),
               tensor.data + i * sizeof *values, sizeof *values);
    return NULL;
}

static LoadResult load_paddle_variable(const Pretrained *source, ParameterId id,
                                       const Parameter *parameter, float *values, Error *error)
{
    Path path = path_join(source->folder.text, param_name_in_paddle(id, true).text);
    if (!file_exists(path.text))
        path = path_join(source->folder.text, param_name_in_paddle(id, false).text);
    struct stat status;
    if (stat(path.text, &status) != 0) {
        error_system(error, "cannot open %s", path.text);
        return LOAD_MISSING;
    }
    if (!S_ISREG(status.st_mode)) {
        error_set(error, "%s is not a plain file", path.text);
        return LOAD_FAILED;
    }
    Bytes bytes = {0};
    size_t limit = parameter->rows * parameter->columns * sizeof *values + LARGEST_SURPLUS;
    bool is_read = file_read(path.text, limit, &bytes, error);
    if (is_read) {
        const char *problem =
            decode_variable((Slice){bytes.data, bytes.size}, id, parameter, values);
        if (problem)
            is_read = error_set(error, "%s: %s", path.text, problem);
    }
    bytes_free(&bytes);
    return is_read ? LOAD_DONE : LOAD_FAILED;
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
        (source->has_other_classes && id.kind == PARAMETER_CLASSES))
        return LOAD_MISSING;
    float *values = memory_resize(NULL, parameter->rows * parameter->columns, sizeof *values);
    LoadResult result;
    if (source->file)
        result = load_safetensor(source, id, parameter, values, error);
    else
        result = load_paddle_variable(source, id, parameter, values, error);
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
    if (read && text->codec.labels.count && model_config_has_head(settings, source->model->task))
        model_config_labels(settings, &labels);
    source->family = read ? shape.family : NULL;
    source->has_other_classes = labels.count != text->codec.labels.count;
    for (size_t i = 0; !source->has_other_classes && i < labels.count; i++)
        source->has_other_classes = strcmp(labels.items[i], text->codec.labels.items[i]) != 0;
    strings_free(&labels);
    json_decref(settings);
    if (read && !source->file && source->family != FAMILY_ERNIE_DOC) {
        error_set(error, "%s has no %s", source->folder.text, MODEL_TENSORS);
        return error_hint(
            error,
            "Shards and PyTorch's pickles are not read. Save the model as one safetensors file.");
    }
    return read;
}

bool pretrained_import(Model *model, const ModelDir *dir, const char *folder, bool may_add,
                       Error *error)
{
    Pretrained source = {model, dir->weights.header ? &dir->weights : NULL,
                         .folder = path_join(folder, "params"), .dir = dir};
    if (!file_exists(source.folder.text))
        source.folder = path_join(folder, "");
    bool loaded = read_source_config(&source, dir, error);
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
    return loaded && model->device->is_healthy(model->device, error);
}
