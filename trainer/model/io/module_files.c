#include "trainer/model/io/module_files.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IN_EACH_FOLDER(end) "2_" end, "3_" end, "4_" end, "5_" end

const char *const MODULE_FILES[] = {MODULE_LIST,
                                    MODULE_ENCODER_SETTINGS,
                                    MODULE_MODEL_SETTINGS,
                                    MODULE_POOLING_SETTINGS,
                                    IN_EACH_FOLDER("Dense/config.json"),
                                    IN_EACH_FOLDER("Normalize/config.json"),
                                    NULL};
const char *const MODULE_WEIGHT_FILES[MOST_LATER_MODULES + 1] = {
    IN_EACH_FOLDER("Dense/model.safetensors")};

bool module_file_is_listed(const char *name)
{
    for (const char *const *listed = MODULE_FILES; *listed; listed++)
        if (!strcmp(name, *listed))
            return true;
    return false;
}

json_t *module_files_take(json_t *files)
{
    json_t *taken = json_object();
    for (const char *const *name = MODULE_FILES; *name; name++) {
        json_t *content = json_object_get(files, *name);
        if (!content)
            continue;
        json_object_set(taken, *name, content);
        json_object_del(files, *name);
    }
    return taken;
}

bool module_weights_open(TensorFile *file, const char *folder, size_t number, Error *error)
{
    Path path = path_join(folder, MODULE_WEIGHT_FILES[number - FIRST_LATER_MODULE]);
    int descriptor = open(path.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor >= 0)
        return tensors_open(file, descriptor, path.text, error);
    error_system(error, "%s", path.text);
    return error_hint(error, "PyTorch's pickles are not read. Load the model in "
                             "sentence-transformers and save it again, as safetensors.");
}

typedef struct CopiedArray {
    Array from, to;
} CopiedArray;

static bool copy_array(const TensorFile *from, const TensorFile *to, CopiedArray array,
                       Error *error)
{
    void *values = memory_resize(NULL, array.from.rows, array.from.row_bytes);
    bool is_copied = tensors_read(from, array.from, 0, array.from.rows, values, error) &&
                     tensors_write(to, array.to, 0, array.from.rows, values, error);
    free(values);
    return is_copied;
}

/* Declares in `file` those of the module's arrays that the model has. */
static bool declare_arrays(const TensorFile *weights, size_t number, TensorFile *file,
                           CopiedArray *arrays, size_t *count, Error *error)
{
    static const char *const NAMES[] = {"linear.weight", "linear.bias"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        char name[48];
        snprintf(name, sizeof name, "%zu_Dense.%s", number, NAMES[i]);
        if (!tensors_has(weights, name))
            continue;
        Element element;
        size_t columns;
        CopiedArray *array = &arrays[(*count)++];
        tensors_describe(weights, name, &element, &columns);
        if (!tensors_find(weights, name, element, SIZE_MAX, columns, &array->from, error))
            return false;
        array->to = tensors_declare(file, NAMES[i], element, array->from.rows, columns);
    }
    return true;
}

static bool write_module(const TensorFile *weights, const char *folder, size_t number,
                         Strings *written, Error *error)
{
    const char *name = MODULE_WEIGHT_FILES[number - FIRST_LATER_MODULE];
    Path path = path_join(folder, name);
    TensorFile file = {0};
    CopiedArray arrays[2];
    size_t count = 0;
    bool is_done = declare_arrays(weights, number, &file, arrays, &count, error);
    if (is_done && count) {
        is_done = path_remove(path.text, error) && tensors_create(&file, path.text, error);
        for (size_t i = 0; is_done && i < count; i++)
            is_done = copy_array(weights, &file, arrays[i], error);
        is_done = is_done && tensors_finish(&file, error) &&
                  folder_sync(path_parent(path.text).text, error);
        strings_add(written, name);
    }
    tensors_close(&file);
    return is_done;
}

bool module_weights_write(const TensorFile *weights, const char *folder, Strings *written,
                          Error *error)
{
    for (size_t i = 0; i < MOST_LATER_MODULES; i++)
        if (!write_module(weights, folder, FIRST_LATER_MODULE + i, written, error))
            return false;
    return true;
}

bool module_folders_have_dense(const char *folder)
{
    for (const char *const *name = MODULE_WEIGHT_FILES; *name; name++)
        if (file_exists(path_parent(path_join(folder, *name).text).text))
            return true;
    return false;
}

static bool remove_nested(const char *folder, const char *const *names, Error *error)
{
    for (; *names; names++) {
        Path path = path_join(folder, *names), parent = path_parent(path.text);
        if (!strchr(*names, '/') || !file_exists(parent.text))
            continue;
        if (!path_remove(path.text, error))
            return false;
        rmdir(parent.text);
    }
    return true;
}

bool module_folders_remove(const char *folder, Error *error)
{
    return remove_nested(folder, MODULE_WEIGHT_FILES, error) &&
           remove_nested(folder, MODULE_FILES, error);
}
