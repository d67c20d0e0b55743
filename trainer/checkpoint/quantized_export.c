#include "trainer/checkpoint/quantized_export.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "trainer/model/io/delta_chain.h"
#include "trainer/model/io/model_dir.h"
#include "trainer/model/io/row_column.h"

#include <stdio.h>
#include <stdlib.h>

enum { PIECE_BYTES = 1 << 20 };

/* A tensor of model/, and its place in the copy. */
typedef struct CopiedTensor {
    ManifestEntry entry;
    Array from;
    RowColumn to;
} CopiedTensor;

static bool find_tensor(const TensorFile *file, const char *name, CopiedTensor *tensor,
                        Error *error)
{
    ManifestEntry *entry = &tensor->entry;
    snprintf(entry->name, sizeof entry->name, "%s", name);
    tensors_describe(file, name, &entry->element, &entry->columns);
    entry->is_row_weights = manifest_names_row_weights(file, name, &entry->kind);
    return tensors_find(file, name, entry->element, SIZE_MAX, entry->columns, &tensor->from, error);
}

static bool copy_tensor(const TensorFile *from, const TensorFile *to, const CopiedTensor *tensor,
                        Error *error)
{
    Array array = tensor->from;
    size_t piece_rows = PIECE_BYTES / MAXIMUM(array.row_bytes, 1) + 1;
    void *piece = memory_resize(NULL, piece_rows, array.row_bytes);
    bool copied = true;
    for (size_t first = 0; copied && first < array.rows; first += piece_rows) {
        size_t count = MINIMUM(piece_rows, array.rows - first);
        copied = tensors_read(from, array, first, count, piece, error) &&
                 row_column_write(to, &tensor->to, first, count, piece, error);
    }
    free(piece);
    return copied;
}

static bool copy_tensors(const TensorFile *from, TensorFile *to, const char *path,
                         RowPrecision precision, Error *error)
{
    CopiedTensor *tensors = memory_allocate(json_object_size(from->header), sizeof *tensors);
    size_t count = 0;
    bool copied = true;
    const char *name;
    json_t *description;
    json_object_foreach (from->header, name, description) {
        if (!copied || !json_object_get(description, "shape"))
            continue;
        CopiedTensor *tensor = &tensors[count++];
        copied = find_tensor(from, name, tensor, error);
        if (copied)
            tensor->to = row_column_declare(to, &tensor->entry, precision, tensor->from.rows);
    }
    copied = copied && tensors_create(to, path, error);
    for (size_t i = 0; copied && i < count; i++)
        copied = copy_tensor(from, to, &tensors[i], error);
    free(tensors);
    return copied && tensors_finish(to, error);
}

static bool write_copy(const Output *output, ModelDir *dir, Error *error)
{
    RowPrecision precision = output->config->publish.precision;
    const char *draft = output->draft.text;
    Path base = delta_chain_path(output->published.text,
                                 (PublishedVersion){(uint64_t)timestamp_now(), true});
    model_dir_set_precision(dir->model, precision);
    TensorFile copy = {0};
    uint64_t checksum;
    bool written = output_check_lock(output, error) && folder_create(draft, error) &&
                   copy_tensors(&dir->weights, &copy, path_join(draft, MODEL_TENSORS).text,
                                precision, error) &&
                   model_dir_finish(draft, dir->model, NULL, NULL, &checksum, error) &&
                   folder_create(output->published.text, error) &&
                   file_move(draft, base.text, error) && folder_sync(output->published.text, error);
    if (written)
        log_info("the model with %s rows is in %s: %.1f MB, and %.1f MB in %s",
                 CHOICE_NAME(ROW_PRECISION_CHOICES, precision), output->published.text,
                 (double)copy.data_size / 1e6, (double)dir->weights.data_size / 1e6,
                 output->model.text);
    tensors_close(&copy);
    return written;
}

bool quantized_export(const Output *output, const Model *model, Error *error)
{
    const Config *config = output->config;
    if (config->publish.every > 0 || model_published_precision(model) == ROW_PRECISION_FP32)
        return true;
    ModelDir dir = {0};
    bool exported =
        model_dir_open(&dir, output->model.text, false, error) && write_copy(output, &dir, error);
    model_dir_close(&dir);
    return exported;
}
