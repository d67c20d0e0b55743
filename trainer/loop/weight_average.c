#include "trainer/loop/weight_average.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/checkpoint/async_writer.h"
#include "trainer/model/io/model_dir.h"

#include <stdlib.h>

static bool average_parameter(const Model *model, const Parameter *parameter, const ModelDir *dirs,
                              size_t count, Error *error)
{
    size_t size = parameter->rows * parameter->columns;
    float *mean = memory_allocate(2 * size, sizeof *mean), *one = mean + size;
    bool read = true;
    for (size_t i = 0; read && i < count; i++) {
        read = tensors_read_floats(&dirs[i].weights, parameter->name,
                                   parameter->is_bias ? size : parameter->rows,
                                   parameter->is_bias ? FLAT : parameter->columns, one, error);
        for (size_t j = 0; j < size; j++)
            mean[j] += (one[j] - mean[j]) / (float)(i + 1);
    }
    model->device->upload(model->device, parameter->value, mean, size * sizeof *mean);
    free(mean);
    return read;
}

bool weight_average(Model *model, const Output *output, const Retention *retention,
                    uint64_t last_step, size_t most, size_t *count, Error *error)
{
    ModelDir *dirs = memory_allocate(MOST_KEPT + 1, sizeof *dirs);
    *count = 0;
    for (size_t i = retention->count + 1; i-- > 0 && *count < most;) {
        bool is_last = i == retention->count;
        uint64_t step = is_last ? last_step : retention->steps[i];
        Path folder = output_checkpoint(output, step);
        if ((!is_last && step == last_step) || !file_exists(folder.text))
            continue;
        Error damage;
        if (model_dir_open(&dirs[*count], folder.text, false, &damage)) {
            ++*count;
        } else {
            model_dir_close(&dirs[*count]);
            log_warning("%s; the average leaves that checkpoint out", damage.message);
        }
    }
    bool read = true;
    for (size_t i = 0; read && *count > 1 && i < model->parameter_count; i++)
        if (!model->parameters[i].is_constant)
            read = average_parameter(model, &model->parameters[i], dirs, *count, error);
    for (size_t i = 0; i < *count; i++)
        model_dir_close(&dirs[i]);
    free(dirs);
    return read;
}

bool weight_average_save(Model *model, const Output *output, json_t *metadata, size_t count,
                         Error *error)
{
    const char *draft = output->draft.text;
    AsyncWriter *writer = NULL;
    if (folder_create(draft, error))
        writer = async_writer_begin(model, &(WriteOptions){.folder = draft}, error);
    json_object_set_new(metadata, "averaged", json_count(count));
    bool saved = writer && async_writer_finish(writer, error) &&
                 model_dir_finish(draft, metadata, NULL, model->files, &(uint64_t){0}, error) &&
                 output_set_model(output, draft, NULL, error) && path_remove(draft, error);
    json_decref(metadata);
    return saved;
}
