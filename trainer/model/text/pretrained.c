#include "trainer/model/text/pretrained.h"

#include "pipeline/base/files.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/lod_tensor.h"
#include "trainer/model/text/init.h"
#include "trainer/model/text/text.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

/* What a variable's file may hold beyond the floats that are expected. */
enum { LARGEST_SURPLUS = 1 << 26 };

typedef struct Donor {
    const Model *model;
    const TensorFile *file; /* NULL if the weights are Paddle's */
    Path folder;
    const Family *family;
    bool has_other_classes;
} Donor;

typedef enum Gift { GIFT_TAKEN, GIFT_MISSING, GIFT_FAILED } Gift;

/* A config.json that cannot be read is left to whoever needs it, since model.config may replace it.
 */
bool pretrained_check_size(const ModelDir *dir, const char *folder, Error *error)
{
    Error ignored;
    ModelConfig shape;
    json_t *settings = dir->weights.header ? model_config_parse(dir->files, &ignored) : NULL;
    bool fits = !settings || !model_config_read(settings, &shape, &ignored) ||
                model_config_least_floats(&shape) <= (double)model_dir_most_floats(dir);
    json_decref(settings);
    return fits || error_set(error, "%s describes a larger model than %s holds",
                             path_join(folder, "config.json").text, MODEL_TENSORS);
}

static bool open_foreign(ModelDir *dir, const char *folder, Error *error)
{
    if (!file_exists(folder))
        return error_usage(error, "%s does not exist", folder);
    Path weights = path_join(folder, MODEL_TENSORS);
    int descriptor = open(weights.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return (descriptor < 0 || tensors_open(&dir->weights, descriptor, weights.text, error)) &&
           (dir->files = hf_files_read(folder, error));
}

bool pretrained_open(ModelDir *dir, const char *folder, Error *error)
{
    return (file_exists(path_join(folder, MODEL_JSON).text)
                ? model_dir_open(dir, folder, false, error)
                : open_foreign(dir, folder, error)) &&
           pretrained_check_size(dir, folder, error);
}

static Gift take_safetensor(const Donor *donor, Address address, const Parameter *parameter,
                            float *values, Error *error)
{
    Name name;
    for (size_t i = 0; *(name = param_name_variant(donor->family, address, i)).text; i++)
        if (tensors_has(donor->file, name.text))
            return tensors_read_floats(donor->file, name.text,
                                       parameter->is_bias ? parameter->columns : parameter->rows,
                                       parameter->is_bias ? FLAT : parameter->columns, values,
                                       error)
                       ? GIFT_TAKEN
                       : GIFT_FAILED;
    error_set(error, "%s has no tensor %s", donor->file->path,
              param_name(donor->family, address).text);
    return GIFT_MISSING;
}

/* Paddle keeps a layer's weights by input, and then by output. */
static Gift take_variable(const Donor *donor, Address address, const Parameter *parameter,
                          float *values, Error *error)
{
    Path path = path_join(donor->folder.text, param_name_in_paddle(address, true).text);
    if (!file_exists(path.text))
        path = path_join(donor->folder.text, param_name_in_paddle(address, false).text);
    size_t rows = parameter->rows, columns = parameter->columns;
    bool is_turned = address.member > MEMBER_SEGMENTS;
    Bytes bytes = {0};
    LodTensor tensor = {0};
    struct stat status;
    Gift gift =
        stat(path.text, &status) ? (error_system(error, "cannot open %s", path.text), GIFT_MISSING)
        : !S_ISREG(status.st_mode)
            ? (error_set(error, "%s is not a plain file", path.text), GIFT_FAILED)
        : file_read(path.text, rows * columns * sizeof *values + LARGEST_SURPLUS, &bytes, error)
            ? GIFT_TAKEN
            : GIFT_FAILED;
    const char *problem = gift ? NULL : lod_tensor_take(&(Slice){bytes.data, bytes.size}, &tensor);
    if (!gift && !problem &&
        (tensor.type != LOD_FLOAT32 || tensor.rows * tensor.width != rows * columns ||
         (rows > 1 && tensor.rows != (is_turned ? columns : rows))))
        problem = "it has another type or shape than the model's";
    if (problem)
        error_set(error, "%s: %s", path.text, problem), gift = GIFT_FAILED;
    for (size_t i = 0; !gift && i < rows * columns; i++)
        memcpy(values + (is_turned ? i % rows * columns + i / rows : i),
               tensor.data + i * sizeof *values, sizeof *values);
    bytes_free(&bytes);
    return gift;
}

static bool is_of_memory(Member member)
{
    return member == MEMBER_POSITIONS || member == MEMBER_POSITION_NORM ||
           (member >= MEMBER_RELATIVE_POSITION && member <= MEMBER_POSITION_BIAS);
}

static Gift take(const Donor *donor, const Parameter *parameter, Error *error)
{
    const Model *model = donor->model;
    Address address = text_model(model)->addresses[parameter - model->parameters];
    if ((donor->family != text_model(model)->shape.family && is_of_memory(address.member)) ||
        (donor->has_other_classes && address.member == MEMBER_CLASSES))
        return GIFT_MISSING;
    float *values = memory_resize(NULL, parameter->rows * parameter->columns, sizeof *values);
    Gift gift =
        (donor->file ? take_safetensor : take_variable)(donor, address, parameter, values, error);
    if (gift == GIFT_TAKEN)
        model->device->upload(model->device, parameter->value, values,
                              parameter->rows * parameter->columns * sizeof *values);
    free(values);
    return gift == GIFT_MISSING && (address.member < MEMBER_POOLER || address.member > MEMBER_SPANS)
               ? GIFT_FAILED
               : gift;
}

static bool describe_donor(Donor *donor, const ModelDir *dir, Error *error)
{
    const TextModel *text = text_model(donor->model);
    json_t *settings = model_config_parse(
        json_object_get(dir->files, "config.json") ? dir->files : donor->model->files, error);
    ModelConfig shape;
    Strings labels = {0};
    bool read = settings && model_config_read(settings, &shape, error);
    if (read && text->codec.labels.count && model_config_has_head(settings, donor->model->task))
        model_config_labels(settings, &labels);
    donor->family = read ? shape.family : NULL;
    donor->has_other_classes = labels.count != text->codec.labels.count;
    for (size_t i = 0; !donor->has_other_classes && i < labels.count; i++)
        donor->has_other_classes = strcmp(labels.items[i], text->codec.labels.items[i]) != 0;
    strings_free(&labels);
    json_decref(settings);
    if (read && !donor->file && donor->family != FAMILY_ERNIE_DOC) {
        error_set(error, "%s has no %s", donor->folder.text, MODEL_TENSORS);
        return error_hint(
            error,
            "Shards and PyTorch's pickles are not read. Save the model as one safetensors file.");
    }
    return read;
}

bool pretrained_import(Model *model, const ModelDir *dir, const char *folder, bool may_add,
                       Error *error)
{
    Donor donor = {model, dir->weights.header ? &dir->weights : NULL,
                   .folder = path_join(folder, "params")};
    if (!file_exists(donor.folder.text))
        donor.folder = path_join(folder, "");
    bool taken = describe_donor(&donor, dir, error);
    Bytes added = {0};
    for (size_t i = 0; taken && i < model->parameter_count; i++) {
        const Parameter *parameter = &model->parameters[i];
        Gift gift = parameter->is_constant ? GIFT_TAKEN : take(&donor, parameter, error);
        if (!(taken = gift == GIFT_TAKEN || (gift == GIFT_MISSING && may_add)) ||
            gift == GIFT_TAKEN)
            continue;
        text_model_initialise(model, parameter);
        if (text_model(model)->addresses[i].member >= MEMBER_POOLER)
            bytes_print(&added, "%s%s", added.size ? ", " : "", parameter->name);
    }
    if (taken && donor.family != text_model(model)->shape.family)
        log_info("the weights for relative positions are new");
    if (taken && added.size)
        log_info("the head is new: %s", added.data);
    bytes_free(&added);
    return taken && model->device->is_healthy(model->device, error);
}
