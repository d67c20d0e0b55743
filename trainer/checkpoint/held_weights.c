#include "trainer/checkpoint/held_weights.h"

#include "trainer/model/io/load.h"

bool held_weights_are_replaceable(const Snapshots *snapshots)
{
    const Model *model = snapshots->learner->model;
    return snapshots->processes && snapshots->processes->mode != MODE_GEO && !snapshots->rollback &&
           model_has_sparse_features(model) && !model->store;
}

static void remove_rows(Table *table)
{
    for (uint32_t row = 1; table && row < table->end; row++)
        if (table_is_live(table, row))
            table_remove(table, row);
}

static bool load_share(const Snapshots *snapshots, uint64_t step, Error *error)
{
    Learner *learner = snapshots->learner;
    Model *model = learner->model;
    learner_wait(learner);
    for (Group group = 0; group < GROUPS; group++)
        remove_rows(model->embeddings[group].table);
    learner->rollbacks++;

    ModelDir dir = {0};
    bool is_loaded = model_dir_open_share(&dir, output_checkpoint(snapshots->output, step).text,
                                          process_group_shards(snapshots->processes), error) &&
                     model_load_layers(model, &dir, error) &&
                     model_load_rows(model, &dir, false, error);
    model_dir_close(&dir);
    return is_loaded;
}

bool held_weights_load(const Snapshots *snapshots, uint64_t step, Error *error)
{
    ProcessGroup *processes = snapshots->processes;
    process_group_order(processes, processes->holders, ORDER_LOAD, &step, sizeof step);
    return load_share(snapshots, step, error) &&
           process_group_collect(processes, processes->holders, NULL, NULL, error);
}

bool held_weights_load_requested(const Snapshots *snapshots, Message *order, Error *error)
{
    ProcessGroup *processes = snapshots->processes;
    uint64_t step = wire_get_count(order);
    if (!process_group_finish(processes, order, error) || !load_share(snapshots, step, error))
        return false;
    process_group_tell(processes, processes->leader, KIND_REPLY, NULL, 0);
    return true;
}
