/* A saved model or checkpoint: a folder of files with their checksums, which appears whole or not
 * at all.
 *
 *   model.json, model.safetensors        the model
 *   state.json, optimizer.safetensors    a checkpoint's other half
 *   checksums.json                       the size and XXH3 of each of those
 *
 * A text model has its companions too, and they are a part of it if checksums.json lists them. */
#pragma once

#include "trainer/model/io/hf_files.h"
#include "trainer/model/io/safetensors.h"

#define MODEL_JSON "model.json"
#define MODEL_TENSORS "model.safetensors"
#define STATE_JSON "state.json"
#define STATE_TENSORS "optimizer.safetensors"
#define CHECKSUMS_JSON "checksums.json"

enum { MODEL_DIR_VERSION = 1 };

/* Start from a zeroed one. The files stay readable even if the folder is then replaced. */
typedef struct ModelDir {
    json_t *model, *state;
    json_t *files; /* a text model's companions, or NULL */
    TensorFile weights, optimizer;
    uint64_t checksum; /* of the model's two files together */
} ModelDir;

/* Opens the model, and the rest if `whole`, and checks their sums. A model that has no
 * checksums.json is taken on trust, so that other tools can edit one. A format that is newer than
 * this release is an ERROR_USAGE, and damage an ERROR_FAILED. */
bool model_dir_open(ModelDir *dir, const char *folder, bool whole, Error *error);
void model_dir_close(ModelDir *dir);

/* One of a folder's JSON files, unchecked; or NULL. */
json_t *model_dir_peek(const char *folder, const char *name);

/* A model that is described as larger than this cannot be the one in the weights, and is refused
 * before it is allocated. There is room to spare, so that a small mismatch is reported by its
 * tensor's name. */
size_t model_dir_most_floats(const ModelDir *dir);

/* Writes the JSON files, and the sums of all. `state` and `files` may be NULL. */
bool model_dir_seal(const char *folder, const json_t *model, const json_t *state,
                    const json_t *files, uint64_t *checksum, Error *error);

/* Fills a new folder with hard links to a bundle's files, or copies where those cannot be made. */
bool model_dir_link(const char *from, const char *to, bool whole, Error *error);

/* Removes a bundle's files, and then the folder if nothing else is in it. */
bool model_dir_remove(const char *folder, Error *error);
