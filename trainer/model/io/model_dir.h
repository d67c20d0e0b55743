/* A saved model or checkpoint: a folder of files with their checksums, which appears whole or not
 * at all.
 *
 *   model.json, model.safetensors        the model
 *   state.json, optimizer.safetensors    only in a checkpoint
 *   manifest.json                        only in a checkpoint with shards (shard_manifest.h)
 *   checksums.json                       the size and XXH3 of each of those
 *
 * A text model also has the files of hf_files.h. Only those that checksums.json lists are used. */
#pragma once

#include "pipeline/config/choices.h"
#include "trainer/model/io/hf_files.h"
#include "trainer/model/io/safetensors.h"
#include "trainer/model/io/shard_manifest.h"

#define MODEL_JSON "model.json"
#define MODEL_TENSORS "model.safetensors"
#define STATE_JSON "state.json"
#define STATE_TENSORS "optimizer.safetensors"
#define CHECKSUMS_JSON "checksums.json"

/* Only a model with quantized rows or with shards has a newer version, so older releases read all
 * others. */
enum { MODEL_DIR_VERSION = 1, MODEL_DIR_QUANTIZED_VERSION = 2, MODEL_DIR_SHARDED_VERSION = 3 };

/* Start from a zeroed one. The files stay readable even if the folder is then replaced, and shards
 * until they are deleted. `weights` and `optimizer` include the arrays of any shards, so `model`
 * has the version of a model without shards. */
typedef struct ModelDir {
    json_t *model, *state;
    json_t *files; /* a text model's Hugging Face files, or NULL */
    TensorFile weights, optimizer;
    RowPrecision precision; /* of the weights in its tables */
    uint64_t checksum;      /* of the model's two files together */
} ModelDir;

/* Opens the model's files, and a checkpoint's other two if `whole`, and verifies their checksums. A
 * folder without checksums.json is not verified, so that other tools can edit a model. A format
 * that is newer than this release is an ERROR_USAGE, and damage an ERROR_FAILED. */
bool model_dir_open(ModelDir *dir, const char *folder, bool whole, Error *error);
void model_dir_close(ModelDir *dir);

/* Opens a whole checkpoint, for processes that divide its verification among themselves. Of shards
 * that are not in `summed`, it checks only that they are there and have the right size. */
bool model_dir_open_share(ModelDir *dir, const char *folder, Partition summed, Error *error);

bool model_dir_has_shards(const char *folder);

/* Reads one of a folder's JSON files without verifying it. Returns NULL on failure. */
json_t *model_dir_read_json(const char *folder, const char *name);

/* An upper bound on the parameters that the weights file can hold. If model.json asks for more, the
 * model is refused before it is allocated. The bound is generous, so that a small mismatch is
 * reported with its tensor's name. */
size_t model_dir_most_floats(const ModelDir *dir);

/* Records in a model.json that the weights in its tables have this precision. */
void model_dir_set_precision(json_t *model, RowPrecision precision);

/* Writes a folder's manifest, and records in its model.json that there is one. */
bool model_dir_add_manifest(const char *folder, const json_t *manifest, json_t *model,
                            Error *error);

/* Writes the JSON files, and then checksums.json. `state` and `files` may be NULL. */
bool model_dir_finish(const char *folder, const json_t *model, const json_t *state,
                      const json_t *files, uint64_t *checksum, Error *error);

/* Two steps of model_dir_finish. The second sets the file's entry in `sums`. */
bool model_dir_write_json(const char *folder, const char *name, const json_t *value, Error *error);
bool model_dir_add_checksum(json_t *sums, const char *folder, const char *name, Error *error);

/* Fills a new folder with hard links to a model folder's files, or copies where those cannot be
 * made. Shards are included only if `whole`. */
bool model_dir_link(const char *from, const char *to, bool whole, Error *error);

/* Removes a model folder's files, and then the folder if nothing else is in it. */
bool model_dir_remove(const char *folder, Error *error);
