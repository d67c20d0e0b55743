/* LoRA adapters in a checkpoint. Beside a frozen weight NAME.weight it has NAME.lora_A.weight and
 * NAME.lora_B.weight, as PEFT names them. Its model.json has an object `lora`, with `rank` and
 * `alpha`. Whatever reads a checkpoint for anything but resuming merges the three. */
#pragma once

#include "trainer/model/io/model_dir.h"

#define LORA_KEY "lora"
enum { LORA_VERSION = 1 };

/* In the model.json of a merged model: identifies the checkpoint that had the adapters. */
#define MERGED_FROM "merged_from"

typedef enum LoraMatrix { LORA_A, LORA_B } LoraMatrix;

typedef struct LoraName {
    char text[128];
} LoraName;

/* The name of a matrix of the adapter of this weight. */
LoraName lora_matrix_name(const char *weight, LoraMatrix matrix);

/* For the name of an adapter's matrix, the length of its layer's name. Otherwise 0. */
size_t lora_layer_length(const char *name, LoraMatrix matrix);

/* Adds alpha / rank * B A to the values of this weight, if the folder has an adapter for it. */
bool lora_merge(const ModelDir *dir, const char *weight, size_t rows, size_t columns, float *values,
                Error *error);
