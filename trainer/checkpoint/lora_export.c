#include "trainer/checkpoint/lora_export.h"

#include "pipeline/base/files.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "trainer/model/io/lora_files.h"
#include "trainer/model/io/model_export.h"
#include "trainer/model/io/module_files.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char ADAPTER_JSON[] = "adapter_config.json",
                  ADAPTER_TENSORS[] = "adapter_model.safetensors";
static const char PEFT_PREFIX[] = "base_model.model.";

enum { PIECE_BYTES = 1 << 20 };

static bool model_has_key(const char *folder, const char *key)
{
    json_t *model = model_dir_read_json(folder, MODEL_JSON);
    bool has_key = json_object_get(model, key);
    json_decref(model);
    return has_key;
}

bool lora_export_is_needed(const char *folder)
{
    return model_has_key(folder, LORA_KEY);
}

bool lora_export_is_merged(const char *folder)
{
    return model_has_key(folder, MERGED_FROM);
}

/* A hash of the checksums of all of a folder's files. */
static uint64_t identity_of(const char *folder)
{
    json_t *sums = model_dir_read_json(folder, CHECKSUMS_JSON), *entry;
    uint64_t identity = 0;
    const char *name;
    json_object_foreach (sums, name, entry)
        identity = random_at(identity, json_get_bits(entry, "xxh3"));
    json_decref(sums);
    return identity;
}

bool lora_export_is_current(const char *source, const char *merged)
{
    json_t *model = model_dir_read_json(merged, MODEL_JSON);
    bool is_current = json_object_get(model, MERGED_FROM) &&
                      json_get_bits(model, MERGED_FROM) == identity_of(source) &&
                      file_exists(path_join(merged, MODEL_TENSORS).text);
    json_decref(model);
    return is_current;
}

typedef struct CopiedTensor {
    const char *name;
    Array from, to;
    size_t columns;
} CopiedTensor;

/* A weight with an adapter is read whole. Others, such as the embeddings, are copied in pieces. */
static bool copy_tensor(const ModelDir *source, const TensorFile *to, const CopiedTensor *tensor,
                        bool merges, Error *error)
{
    Array from = tensor->from;
    merges &= tensor->columns != FLAT &&
              tensors_has(&source->weights, lora_matrix_name(tensor->name, LORA_A).text);
    size_t piece_rows = merges ? from.rows : PIECE_BYTES / MAXIMUM(from.row_bytes, 1) + 1;
    float *piece = memory_resize(NULL, piece_rows, from.row_bytes);
    bool is_copied = true;
    for (size_t first = 0; is_copied && first < from.rows; first += piece_rows) {
        size_t count = MINIMUM(piece_rows, from.rows - first);
        is_copied = tensors_read(&source->weights, from, first, count, piece, error);
        if (is_copied && merges)
            is_copied = lora_merge(source, tensor->name, count, tensor->columns, piece, error);
        is_copied = is_copied && tensors_write(to, tensor->to, first, count, piece, error);
    }
    free(piece);
    return is_copied;
}

static bool is_adapter_matrix(const char *name)
{
    return lora_layer_length(name, LORA_A) || lora_layer_length(name, LORA_B);
}

static bool is_in_head(const ModelDir *source, const char *name)
{
    const json_t *head = json_object_get(json_object_get(source->model, LORA_KEY), "head");
    for (size_t i = 0; i < json_array_size(head); i++)
        if (string_equals(json_string_value(json_array_get(head, i)), name))
            return true;
    return false;
}

/* The merged model has all but the adapters. PEFT's file has the adapters and the head. */
static bool write_tensors(const ModelDir *source, const char *path, bool merges, Error *error)
{
    const TensorFile *from = &source->weights;
    TensorFile to = {0};
    CopiedTensor *tensors = memory_allocate(json_object_size(from->header), sizeof *tensors);
    size_t count = 0;
    bool is_written = true;
    const char *name;
    json_t *description;
    json_object_foreach (from->header, name, description) {
        bool is_wanted =
            merges ? !is_adapter_matrix(name) : is_adapter_matrix(name) || is_in_head(source, name);
        if (!is_written || !is_wanted || !json_object_get(description, "shape"))
            continue;
        CopiedTensor *tensor = &tensors[count++];
        tensor->name = name;
        tensors_describe(from, name, &(Element){0}, &tensor->columns);
        is_written =
            tensors_find(from, name, ELEMENT_F32, SIZE_MAX, tensor->columns, &tensor->from, error);
        char *saved_name = string_format("%s%s", merges ? "" : PEFT_PREFIX, name);
        tensor->to =
            tensors_declare(&to, saved_name, ELEMENT_F32, tensor->from.rows, tensor->columns);
        free(saved_name);
    }
    is_written = is_written && tensors_create(&to, path, error);
    for (size_t i = 0; is_written && i < count; i++)
        is_written = copy_tensor(source, &to, &tensors[i], merges, error);
    is_written = is_written && tensors_finish(&to, error);
    tensors_close(&to);
    free(tensors);
    return is_written;
}

static json_t *describe_merged(const ModelDir *source, const char *from)
{
    json_t *model = json_deep_copy(source->model), *settings = json_object_get(model, "model");
    json_object_del(model, LORA_KEY);
    for (size_t i = json_array_size(settings); i-- > 0;) {
        const char *key = json_string_value(json_array_get(json_array_get(settings, i), 0));
        if (key && !strncmp(key, "lora_", strlen("lora_")))
            json_array_remove(settings, i);
    }
    json_object_set_new(model, MERGED_FROM, json_bits(identity_of(from)));
    json_object_set_new(model, "version", json_count(MODEL_DIR_VERSION));
    return model;
}

bool lora_export_merged(const ModelDir *source, const char *from, const char *folder, Error *error)
{
    json_t *model = describe_merged(source, from);
    bool is_written = folder_create(folder, error) &&
                      write_tensors(source, path_join(folder, MODEL_TENSORS).text, true, error) &&
                      model_dir_finish(folder, model, NULL, source->files, &(uint64_t){0}, error);
    json_decref(model);
    if (is_written && module_folders_have_dense(folder))
        return model_export_add_modules(&source->weights, folder, error);
    return is_written;
}

/* PEFT names a model of the hub without hf:, and has a key for its revision. */
static void describe_base(const char *init, json_t *settings)
{
    bool is_on_hub = !strncmp(init, "hf:", 3);
    init += is_on_hub ? 3 : 0;
    size_t size = is_on_hub ? strcspn(init, "@") : strlen(init);
    if (size)
        json_object_set_new(settings, "base_model_name_or_path", json_stringn(init, size));
    if (init[size])
        json_object_set_new(settings, "revision", json_string(init + size + 1));
}

static json_t *describe_adapter(const ModelDir *source)
{
    json_t *lora = json_object_get(source->model, LORA_KEY), *targets = json_array(), *description;
    const char *name;
    json_object_foreach (source->weights.header, name, description)
        if (lora_layer_length(name, LORA_A))
            json_array_append_new(targets, json_stringn(name, lora_layer_length(name, LORA_A)));
    json_t *settings = json_pack("{ss ss sb so}", "peft_type", "LORA", "bias", "none",
                                 "inference_mode", true, "target_modules", targets);
    static const char *const KEYS[][2] = {{"r", "rank"},
                                          {"lora_alpha", "alpha"},
                                          {"lora_dropout", "dropout"},
                                          {"task_type", "task_type"}};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++)
        json_object_set(settings, KEYS[i][0], json_object_get(lora, KEYS[i][1]));
    if (json_array_size(json_object_get(lora, "head_modules")))
        json_object_set(settings, "modules_to_save", json_object_get(lora, "head_modules"));
    describe_base(json_get_string(lora, "base"), settings);
    return settings;
}

bool lora_export_adapter(const ModelDir *source, const char *folder, Error *error)
{
    json_t *settings = describe_adapter(source);
    Bytes text = {0};
    json_append(&text, settings, true);
    json_decref(settings);
    bool is_written =
        folder_create(folder, error) &&
        write_tensors(source, path_join(folder, ADAPTER_TENSORS).text, false, error) &&
        file_create(path_join(folder, ADAPTER_JSON).text, text.data, text.size, error) &&
        folder_sync(folder, error);
    bytes_free(&text);
    return is_written;
}

bool lora_export_remove_adapter(const char *folder, Error *error)
{
    bool is_removed = path_remove(path_join(folder, ADAPTER_JSON).text, error) &&
                      path_remove(path_join(folder, ADAPTER_TENSORS).text, error);
    rmdir(folder);
    return is_removed;
}
