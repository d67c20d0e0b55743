#include "trainer/checkpoint/snapshot.h"

#include "pipeline/base/memory.h"
#include "trainer/distributed/downpour.h"
#include "trainer/model/io/feature_tensors.h"
#include "trainer/model/io/metadata.h"
#include "trainer/model/io/model_dir.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

struct Snapshot {
    Snapshots *snapshots;
    SnapshotOptions options;
    AsyncWriter *writer; /* this process's own, until it is finished */
    uint32_t awaited;    /* the number of parts that other processes have yet to finish */
    pthread_t committer; /* runs once all parts are durable */
    bool is_committing;
    _Atomic bool is_committed;
    Error error; /* belongs to the committer, while that runs */
};

/* Starts this process's writer. */
static AsyncWriter *begin_own(Snapshots *snapshots, const SnapshotOptions *options, Error *error)
{
    const ProcessGroup *processes = snapshots->processes;
    bool is_checkpoint = options->draft_kind == DRAFT_CHECKPOINT;
    Path *folder = &snapshots->folders[options->draft_kind];
    *folder = output_draft(snapshots->output, options->draft_kind);
    WriteOptions write = {.folder = folder->text,
                          .with_state = is_checkpoint,
                          .extras = options->extras,
                          .extra_count = options->extra_count,
                          .part = parts_own(processes, snapshots->learner->model,
                                            is_checkpoint ? snapshots->own_sums.models : NULL),
                          .on_durable = processes ? NULL : options->on_durable,
                          .context = options->context};
    Learner *learner = snapshots->learner;
    if (!is_checkpoint)
        write.precision = model_published_precision(learner->model);
    bool is_delta = options->draft_kind == DRAFT_DELTA;
    uint64_t *chosen[GROUPS] = {0};
    for (Group group = 0; !is_checkpoint && group < GROUPS; group++) {
        if (learner->model->options.extra_floats) {
            chosen[group] = downpour_choose(learner->model, group, is_delta, options->is_head);
            write.changed[group] = chosen[group];
        } else if (is_delta) {
            write.changed[group] = learner->dirty_rows[group].changed;
        }
        if (is_delta)
            write.removed[group] = &learner->dirty_rows[group].removed;
    }
    Bytes extras = {0}, words = {0};
    if (snapshots->rollback && write.with_state) {
        rollback_list(snapshots->rollback, &words, &extras);
        if (write.extra_count)
            bytes_append(&extras, write.extras, write.extra_count * sizeof(ManifestEntry));
        write.extras = (const ManifestEntry *)extras.data;
        write.extra_count = extras.size / sizeof(ManifestEntry);
    }
    AsyncWriter *writer = NULL;
    if (folder_create(folder->text, error))
        writer = async_writer_begin(learner->model, &write, error);
    bytes_free(&extras);
    bytes_free(&words);
    for (Group group = 0; group < GROUPS; group++)
        free(chosen[group]);
    if (options->is_head)
        dirty_rows_clear(learner->dirty_rows);
    return writer;
}

/* Only a checkpoint has the challengers. */
static bool begin_challengers(Snapshots *snapshots, DraftKind kind, const ManifestEntry *shared,
                              size_t shared_count, Error *error)
{
    return kind != DRAFT_CHECKPOINT ||
           challenger_writers_begin(&snapshots->challengers, snapshots->learner->challengers,
                                    snapshots->output->draft.text, shared, shared_count,
                                    &snapshots->own_sums, error);
}

/* Returns whether the champion's writer may go on. */
static bool pump_challengers(Snapshots *snapshots, DraftKind kind)
{
    return kind != DRAFT_CHECKPOINT || challenger_writers_pump(&snapshots->challengers);
}

/* Asks the other holders to begin their parts. */
static void request_parts(Snapshot *snapshot)
{
    Snapshots *snapshots = snapshot->snapshots;
    ProcessGroup *processes = snapshots->processes;
    if (!snapshots->holder_sums)
        snapshots->holder_sums = memory_allocate(processes->holders.end, sizeof(HolderSums));
    uint64_t order[] = {snapshot->options.draft_kind, snapshot->options.is_head};
    snapshot->awaited =
        process_group_order(processes, processes->holders, ORDER_PART, order, sizeof order);
}

/* A checkpoint must match its position in every mode, so the trainers stay paused until each holder
 * has begun. A base or a delta waits for nothing. In sync mode the order still reaches a holder
 * before the next step does, since that step begins there with a message from the leader. */
static bool await_holders(const Snapshot *snapshot, Error *error)
{
    ProcessGroup *processes = snapshot->snapshots->processes;
    return !processes || snapshot->options.draft_kind != DRAFT_CHECKPOINT ||
           process_group_collect(processes, processes->holders, NULL, NULL, error);
}

Snapshot *snapshot_begin(Snapshots *snapshots, const SnapshotOptions *options, Error *error)
{
    if (!output_check_lock(snapshots->output, error))
        return NULL;
    Snapshot *snapshot = memory_allocate(1, sizeof *snapshot);
    snapshot->snapshots = snapshots;
    snapshot->options = *options;

    /* The leader's part also has the features' state. The writer copies it. */
    Model *model = snapshots->learner->model;
    Bytes buffers[MOST_FEATURE_TENSORS] = {0};
    SnapshotOptions own = *options;
    ManifestEntry *extras = memory_allocate(own.extra_count + MOST_FEATURE_TENSORS, sizeof *extras);
    for (size_t i = 0; i < own.extra_count; i++)
        extras[i] = own.extras[i];
    own.extras = extras;
    own.extra_count +=
        feature_tensors_save(model, own.draft_kind == DRAFT_DELTA,
                             own.draft_kind == DRAFT_CHECKPOINT, buffers, extras + own.extra_count);
    if (own.is_head && model->store)
        store_mark_published(model->store);
    bool may_begin = begin_challengers(snapshots, own.draft_kind, extras + options->extra_count,
                                       own.extra_count - options->extra_count, error);
    if (may_begin && snapshots->processes)
        request_parts(snapshot);
    if (may_begin)
        snapshot->writer = begin_own(snapshots, &own, error);
    for (size_t i = 0; i < MOST_FEATURE_TENSORS; i++)
        bytes_free(&buffers[i]);
    free(extras);
    if (snapshot->writer && await_holders(snapshot, error))
        return snapshot;
    if (snapshot->writer)
        async_writer_finish(snapshot->writer, &(Error){0});
    if (own.draft_kind == DRAFT_CHECKPOINT)
        challenger_writers_finish(&snapshots->challengers);
    free(snapshot);
    return NULL;
}

static void *run_committer(void *argument)
{
    Snapshot *snapshot = argument;
    const Snapshots *snapshots = snapshot->snapshots;
    DraftKind kind = snapshot->options.draft_kind;
    uint32_t shards = parts_count_shards(snapshots->processes, snapshots->learner->model);
    Error *error = &snapshot->error;
    if (kind == DRAFT_CHECKPOINT || parts_join(snapshots->folders[kind].text, shards, error))
        snapshot->options.on_durable(snapshot->options.context, error);
    snapshot->is_committed = true;
    return NULL;
}

/* A holder's report on its part of a checkpoint has the checksums of its shards. */
static void take_reports(Snapshot *snapshot, double deadline)
{
    const ProcessGroup *processes = snapshot->snapshots->processes;
    DraftKind kind = snapshot->options.draft_kind;
    for (; snapshot->awaited; snapshot->awaited--) {
        Message done;
        if (!messenger_take(processes->messenger, ANYONE, KIND_BIT(KIND_PART_DONE + kind), deadline,
                            &done))
            break;
        done.is_malformed |= done.from >= processes->holders.end;
        if (kind == DRAFT_CHECKPOINT && !done.is_malformed)
            wire_get(&done, &snapshot->snapshots->holder_sums[done.from], 1, sizeof(HolderSums));
        messenger_finish(processes->messenger, &done);
    }
}

static void commit_when_written(Snapshot *snapshot, double deadline)
{
    Snapshots *snapshots = snapshot->snapshots;
    const ProcessGroup *processes = snapshots->processes;
    AsyncWriter *writer = snapshot->writer;
    snapshot->writer = NULL;
    if (snapshot->is_committing || snapshot->error.kind)
        return;
    if (writer && !async_writer_finish(writer, &snapshot->error))
        return;
    take_reports(snapshot, deadline);
    if (!messenger_is_healthy(processes->messenger, &snapshot->error) || snapshot->awaited)
        return;
    if (snapshot->options.draft_kind == DRAFT_CHECKPOINT && process_group_holds_rows(processes))
        snapshots->holder_sums[processes->launch.rank] = snapshots->own_sums;
    snapshot->is_committing =
        thread_start(&snapshot->committer, "committer", run_committer, snapshot, &snapshot->error);
}

bool snapshot_pump(Snapshot *snapshot)
{
    if (!pump_challengers(snapshot->snapshots, snapshot->options.draft_kind))
        return false;
    if (snapshot->writer && !async_writer_pump(snapshot->writer))
        return false;
    if (!snapshot->snapshots->processes)
        return true;
    commit_when_written(snapshot, 0);
    return snapshot->is_committing ? snapshot->is_committed : snapshot->error.kind != 0;
}

bool snapshot_finish(Snapshot *snapshot, Error *error)
{
    if (snapshot->options.draft_kind == DRAFT_CHECKPOINT)
        challenger_writers_finish(&snapshot->snapshots->challengers);
    if (snapshot->snapshots->processes)
        commit_when_written(snapshot, INFINITY);
    else
        async_writer_finish(snapshot->writer, &snapshot->error);
    if (snapshot->is_committing)
        pthread_join(snapshot->committer, NULL);
    bool finished = !snapshot->error.kind;
    if (!finished)
        *error = snapshot->error;
    free(snapshot);
    return finished;
}

void snapshot_clear_dirty_rows(Snapshots *snapshots)
{
    dirty_rows_clear(snapshots->learner->dirty_rows);
    if (snapshots->processes)
        process_group_order(snapshots->processes, snapshots->processes->holders, ORDER_FORGET, NULL,
                            0);
}

bool snapshot_begin_requested_part(Snapshots *snapshots, Message *order, Error *error)
{
    uint64_t draft_kind = wire_get_count(order), is_head = wire_get_count(order);
    order->is_malformed |= draft_kind >= DRAFT_KINDS || snapshots->parts[draft_kind];
    if (!process_group_finish(snapshots->processes, order, error))
        return false;
    SnapshotOptions options = {.draft_kind = (DraftKind)draft_kind, .is_head = is_head};
    if (!begin_challengers(snapshots, options.draft_kind, NULL, 0, error))
        return false;
    snapshots->parts[draft_kind] = begin_own(snapshots, &options, error);
    if (!snapshots->parts[draft_kind])
        return false;
    if (draft_kind == DRAFT_CHECKPOINT)
        process_group_tell(snapshots->processes, snapshots->processes->leader, KIND_REPLY, NULL, 0);
    return true;
}

bool snapshot_pump_parts(Snapshots *snapshots, bool *is_busy, Error *error)
{
    ProcessGroup *processes = snapshots->processes;
    *is_busy = false;
    for (DraftKind draft_kind = 0; draft_kind < DRAFT_KINDS; draft_kind++) {
        AsyncWriter *writer = snapshots->parts[draft_kind];
        if (writer && pump_challengers(snapshots, draft_kind) && async_writer_pump(writer)) {
            snapshots->parts[draft_kind] = NULL;
            if (!async_writer_finish(writer, error) ||
                !challenger_writers_check(&snapshots->challengers, error))
                return false;
            process_group_tell(processes, processes->leader, KIND_PART_DONE + draft_kind,
                               &snapshots->own_sums,
                               draft_kind == DRAFT_CHECKPOINT ? sizeof(HolderSums) : 0);
        }
        *is_busy |= snapshots->parts[draft_kind] != NULL;
    }
    return true;
}

void snapshots_close(Snapshots *snapshots)
{
    Error ignored;
    challenger_writers_finish(&snapshots->challengers);
    for (DraftKind kind = 0; kind < DRAFT_KINDS; kind++)
        if (snapshots->parts[kind])
            async_writer_finish(snapshots->parts[kind], &ignored);
    free(snapshots->holder_sums);
}

/* With data.shard = splits, the values of all trainers are known only from a checkpoint's position.
 */
void snapshots_note_inputs(const Snapshots *snapshots, const json_t *position)
{
    Model *model = snapshots->learner->model;
    if (!*model->layout.format)
        loader_layout(snapshots->loader, &model->layout);
    if (position) {
        value_counts_load(&model->values, &model->schema, json_object_get(position, "values"));
    } else if (!snapshots->processes || !snapshots->processes->has_splits ||
               !model->values.field_count) {
        value_counts_clear(&model->values);
        value_counts_add(&model->values, &loader_position(snapshots->loader)->values);
    }
}

static json_t *describe_model(const Learner *learner)
{
    json_t *metadata = metadata_of(learner->model);
    json_object_set_new(metadata, "step", json_count(learner->state->step));
    if (learner->state->synthetic)
        json_object_set_new(metadata, "synthetic", json_true());
    return metadata;
}

json_t *snapshots_describe_model(const Snapshots *snapshots)
{
    snapshots_note_inputs(snapshots, NULL);
    return describe_model(snapshots->learner);
}

json_t *snapshots_describe_other(const Snapshots *snapshots, const Learner *challenger)
{
    json_t *of_champion = snapshots_describe_model(snapshots);
    metadata_copy_layout(of_champion, challenger->model);
    challenger->model->knows_values &= !challenger->settings->config->model.init;
    json_decref(of_champion);
    return describe_model(challenger);
}
