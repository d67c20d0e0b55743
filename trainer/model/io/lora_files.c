#include "trainer/model/io/lora_files.h"

#include "pipeline/base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const ENDINGS[] = {".lora_A.weight", ".lora_B.weight"};

LoraName lora_matrix_name(const char *weight, LoraMatrix matrix)
{
    const char *dot = strrchr(weight, '.');
    LoraName name;
    snprintf(name.text, sizeof name.text, "%.*s%s", (int)(dot ? (size_t)(dot - weight) : 0), weight,
             ENDINGS[matrix]);
    return name;
}

size_t lora_layer_length(const char *name, LoraMatrix matrix)
{
    size_t size = strlen(name), ending = strlen(ENDINGS[matrix]);
    return size > ending && !strcmp(name + size - ending, ENDINGS[matrix]) ? size - ending : 0;
}

/* The product is summed before it is added, so that the weight is rounded once. */
static void add_product(size_t rows, size_t rank, size_t columns, float scale, const float *b,
                        const float *restrict a, float *restrict values)
{
    float *restrict sums = memory_resize(NULL, columns, sizeof *sums);
    for (size_t row = 0; row < rows; row++) {
        memset(sums, 0, columns * sizeof *sums);
        for (size_t k = 0; k < rank; k++)
            for (size_t column = 0; column < columns; column++)
                sums[column] += b[row * rank + k] * a[k * columns + column];
        for (size_t column = 0; column < columns; column++)
            values[row * columns + column] += scale * sums[column];
    }
    free(sums);
}

bool lora_merge(const ModelDir *dir, const char *weight, size_t rows, size_t columns, float *values,
                Error *error)
{
    enum { MOST_RANK = 1024 };
    LoraName a_name = lora_matrix_name(weight, LORA_A);
    if (columns == FLAT || !tensors_has(&dir->weights, a_name.text))
        return true;
    const json_t *lora = json_object_get(dir->model, LORA_KEY);
    size_t rank = json_get_count(lora, "rank");
    double alpha = json_number_value(json_object_get(lora, "alpha"));
    if (json_get_count(lora, "version") > LORA_VERSION)
        return error_usage(error, "%s has adapters of a newer release", dir->weights.path);
    if (!rank || rank > MOST_RANK || !(alpha > 0))
        return error_set(error, "%s has %s, and no %s gives its rank and alpha", dir->weights.path,
                         a_name.text, MODEL_JSON);
    float *a = memory_resize(NULL, rank * (columns + rows), sizeof *a), *b = a + rank * columns;
    bool is_read = tensors_read_floats(&dir->weights, a_name.text, rank, columns, a, error) &&
                   tensors_read_floats(&dir->weights, lora_matrix_name(weight, LORA_B).text, rows,
                                       rank, b, error);
    if (is_read)
        add_product(rows, rank, columns, (float)(alpha / (double)rank), b, a, values);
    free(a);
    return is_read;
}
