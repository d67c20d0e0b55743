#include "trainer/model/io/model_export.h"

#include "pipeline/base/files.h"
#include "trainer/model/io/model_dir.h"
#include "trainer/model/io/module_files.h"

#include <sys/stat.h>

/* The files in `to` are links to the checkpoint's, so they are removed and not overwritten. The new
 * checksums.json keeps its entries for state.json and manifest.json, which identify the
 * checkpoint. */
static bool replace_sharded_files(const ModelDir *dir, const char *to, const _Atomic bool *stop,
                                  Error *error)
{
    Path weights = path_join(to, MODEL_TENSORS);
    json_t *sums = model_dir_read_json(to, CHECKSUMS_JSON);
    bool replaced = sums || error_set(error, "cannot read %s in %s", CHECKSUMS_JSON, to);
    replaced = replaced && path_remove(weights.text, error) &&
               path_remove(path_join(to, MODEL_JSON).text, error) &&
               path_remove(path_join(to, CHECKSUMS_JSON).text, error) &&
               tensors_copy(&dir->weights, weights.text, stop, error) &&
               model_dir_write_json(to, MODEL_JSON, dir->model, error) &&
               model_dir_add_checksum(sums, to, MODEL_TENSORS, error) &&
               model_dir_add_checksum(sums, to, MODEL_JSON, error) &&
               model_dir_write_json(to, CHECKSUMS_JSON, sums, error) && folder_sync(to, error);
    json_decref(sums);
    return replaced;
}

bool model_export_add_modules(const TensorFile *weights, const char *to, Error *error)
{
    Strings written = {0};
    json_t *sums = model_dir_read_json(to, CHECKSUMS_JSON);
    bool added = sums || error_set(error, "cannot read %s in %s", CHECKSUMS_JSON, to);
    added = added && module_weights_write(weights, to, &written, error);
    for (size_t i = 0; added && i < written.count; i++)
        added = model_dir_add_checksum(sums, to, written.items[i], error);
    added = added && path_remove(path_join(to, CHECKSUMS_JSON).text, error) &&
            model_dir_write_json(to, CHECKSUMS_JSON, sums, error) && folder_sync(to, error);
    json_decref(sums);
    strings_free(&written);
    return added;
}

bool model_export(const char *checkpoint, const char *to, const _Atomic bool *stop, Error *error)
{
    if (!model_dir_link(checkpoint, to, false, error))
        return false;
    bool has_shards = model_dir_has_shards(checkpoint), has_dense = module_folders_have_dense(to);
    if (!has_shards && !has_dense)
        return true;
    ModelDir dir = {0};
    bool exported = model_dir_open(&dir, checkpoint, false, error);
    if (exported && has_shards)
        exported = replace_sharded_files(&dir, to, stop, error);
    if (exported && has_dense)
        exported = model_export_add_modules(&dir.weights, to, error);
    model_dir_close(&dir);
    return exported;
}

static bool have_same_entry(const json_t *one, const json_t *other, const char *name)
{
    return json_equal(json_object_get(one, name), json_object_get(other, name));
}

bool model_export_is_current(const char *checkpoint, const char *model)
{
    struct stat source, exported;
    if (stat(path_join(checkpoint, MODEL_TENSORS).text, &source) != 0 ||
        stat(path_join(model, MODEL_TENSORS).text, &exported) != 0)
        return false;
    if (!model_dir_has_shards(checkpoint))
        return source.st_dev == exported.st_dev && source.st_ino == exported.st_ino;
    json_t *one = model_dir_read_json(checkpoint, CHECKSUMS_JSON),
           *other = model_dir_read_json(model, CHECKSUMS_JSON);
    bool is_same =
        have_same_entry(one, other, STATE_JSON) && have_same_entry(one, other, MANIFEST_JSON);
    json_decref(one);
    json_decref(other);
    return is_same;
}
