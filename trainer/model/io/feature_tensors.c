#include "trainer/model/io/feature_tensors.h"

#define STATE "features.state"
#define EPOCHS "features.epochs"

size_t feature_tensors_save(const Model *model, bool is_delta, bool with_state,
                            Bytes buffers[MOST_FEATURE_TENSORS], ManifestEntry *entries)
{
    if (!model->store)
        return 0;
    store_save(model->store, is_delta, &buffers[0]);
    if (with_state)
        store_save_epochs(model->store, &buffers[1]);
    entries[0] =
        (ManifestEntry){STATE, ELEMENT_I64,     FLAT,
                        false, buffers[0].data, .rows = buffers[0].size / sizeof(uint64_t)};
    entries[1] =
        (ManifestEntry){EPOCHS, ELEMENT_I64,     FLAT,
                        true,   buffers[1].data, .rows = buffers[1].size / sizeof(uint64_t)};
    return buffers[1].size ? 2 : 1;
}

static bool read_words(const TensorFile *file, const char *name, Bytes *words, Error *error)
{
    Array array;
    if (!tensors_has(file, name))
        return true;
    if (!tensors_find(file, name, ELEMENT_I64, SIZE_MAX, FLAT, &array, error))
        return false;
    char *room = bytes_reserve(words, array.rows * sizeof(uint64_t));
    words->size = array.rows * sizeof(uint64_t);
    return tensors_read(file, array, 0, array.rows, room, error);
}

bool feature_tensors_read(const TensorFile *weights, Bytes *saved, Error *error)
{
    return read_words(weights, STATE, saved, error);
}

bool feature_tensors_load(Model *model, const ModelDir *dir, Error *error)
{
    FeatureStore *store = model->store;
    if (!store)
        return true;
    Bytes state = {0}, epochs = {0};
    bool loaded = read_words(&dir->weights, STATE, &state, error) &&
                  read_words(&dir->optimizer, EPOCHS, &epochs, error);
    loaded = loaded && (!state.size || store_stage(store, &state, error));
    if (loaded)
        store_merge_staged(store);
    loaded = loaded && (!epochs.size || store_load_epochs(store, &epochs, error));
    bytes_free(&state);
    bytes_free(&epochs);

    size_t tables = 0;
    while (tables < store->plan->lookup_count && store->tables[tables])
        tables++;
    if (tables == store->plan->lookup_count)
        plan_derive_input(store->plan, store->tables);
    return loaded;
}
