#include "trainer/checkpoint/snapshot.h"

#include "pipeline/base/memory.h"
#include "trainer/distributed/downpour.h"
#include "trainer/distributed/protocol.h"
#include "trainer/model/io/model_dir.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct Snapshot {
    Job *job;
    SnapshotOptions options;
    Path folder;
    AsyncWriter *writer; /* this process's own, until it is finished */
    uint32_t awaited;    /* parts of the others */
    pthread_t joiner;
    bool is_joining;
    _Atomic bool is_joined;
    Error error; /* the joiner's, while there is one */
};

Path snapshot_folder(const Job *job, Sort sort)
{
    return sort == SORT_CHECKPOINT
               ? job->output.draft
               : path_join(job->output.published.text, sort == SORT_BASE ? ".base" : ".delta");
}

static Path part_folder(const char *folder, uint32_t rank)
{
    char name[24];
    snprintf(name, sizeof name, "part_%u", rank);
    return path_join(folder, name);
}

/* The folder outlives the export. */
static AsyncWriter *begin_own(Job *job, const SnapshotOptions *options, const char *folder,
                              Error *error)
{
    const ProcessGroup *processes = job->processes;
    WriteOptions write = {.folder = folder,
                          .with_state = options->sort == SORT_CHECKPOINT,
                          .extras = options->extras,
                          .extra_count = options->extra_count,
                          .layers = processes ? processes->layers : (Partition){0},
                          .without_rows = !process_group_holds_rows(job),
                          .conclude = processes ? NULL : options->conclude,
                          .context = options->context};
    uint64_t *chosen[GROUPS] = {0};
    for (Group group = 0; options->sort != SORT_CHECKPOINT && group < GROUPS; group++) {
        if (job->model->training.extra_floats)
            write.changed[group] = chosen[group] =
                downpour_choose(job, group, options->sort == SORT_DELTA, options->is_head);
        else if (options->sort == SORT_DELTA)
            write.changed[group] = job->changes[group].changed;
        write.removed[group] = options->sort == SORT_DELTA ? &job->changes[group].removed : NULL;
    }
    AsyncWriter *writer =
        folder_create(folder, error) ? async_writer_begin(job->model, &write, error) : NULL;
    for (Group group = 0; group < GROUPS; group++)
        free(chosen[group]);
    if (options->is_head)
        dirty_rows_forget(job->changes);
    return writer;
}

static AsyncWriter *begin_part(Job *job, const SnapshotOptions *options, Error *error)
{
    Path *folder = &job->processes->part_folders[options->sort];
    *folder = part_folder(snapshot_folder(job, options->sort).text, job->processes->launch.rank);
    return begin_own(job, options, folder->text, error);
}

/* Each has answered before any trainer goes on, so no later update gets into a part. */
static bool order_parts(Snapshot *snapshot, Error *error)
{
    ProcessGroup *processes = snapshot->job->processes;
    uint64_t order[] = {snapshot->options.sort, snapshot->options.is_head};
    snapshot->awaited =
        process_group_order(processes, processes->holders, ORDER_PART, order, sizeof order);
    return process_group_collect(snapshot->job, processes->holders, NULL, error);
}

Snapshot *snapshot_begin(Job *job, const SnapshotOptions *options, Error *error)
{
    Snapshot *snapshot = memory_allocate(1, sizeof *snapshot);
    snapshot->job = job;
    snapshot->options = *options;
    snapshot->folder = snapshot_folder(job, options->sort);
    if (!job->processes)
        snapshot->writer = begin_own(job, options, snapshot->folder.text, error);
    else if (order_parts(snapshot, error))
        snapshot->writer = begin_part(job, options, error);
    if (snapshot->writer)
        return snapshot;
    free(snapshot);
    return NULL;
}

static bool join_file(const Snapshot *snapshot, const char *name, Error *error)
{
    const ProcessGroup *processes = snapshot->job->processes;
    Strings paths = {0};
    for (uint32_t rank = 0; rank < MAXIMUM(processes->holders.end, processes->leader + 1); rank++)
        strings_add(&paths, path_join(part_folder(snapshot->folder.text, rank).text, name).text);
    bool joined = tensors_join(&paths, path_join(snapshot->folder.text, name).text, error);
    strings_free(&paths);
    return joined;
}

static void *run_joiner(void *argument)
{
    Snapshot *snapshot = argument;
    const ProcessGroup *processes = snapshot->job->processes;
    Error *error = &snapshot->error;
    bool joined =
        join_file(snapshot, MODEL_TENSORS, error) &&
        (snapshot->options.sort != SORT_CHECKPOINT || join_file(snapshot, STATE_TENSORS, error));
    for (uint32_t rank = 0; joined && rank < MAXIMUM(processes->holders.end, processes->leader + 1);
         rank++)
        joined = path_remove(part_folder(snapshot->folder.text, rank).text, error);
    if (joined)
        snapshot->options.conclude(snapshot->options.context, error);
    snapshot->is_joined = true;
    return NULL;
}

static void join_when_written(Snapshot *snapshot, double deadline)
{
    Messenger *messenger = snapshot->job->processes->messenger;
    AsyncWriter *writer = snapshot->writer;
    snapshot->writer = NULL;
    if (snapshot->is_joining || snapshot->error.kind ||
        (writer && !async_writer_finish(writer, &snapshot->error)))
        return;
    for (Message done;
         snapshot->awaited &&
         messenger_take(messenger, ANYONE, KIND_BIT(KIND_PART_DONE + snapshot->options.sort),
                        deadline, &done);
         snapshot->awaited--)
        messenger_finish(messenger, &done);
    if (messenger_is_healthy(messenger, &snapshot->error) && !snapshot->awaited)
        snapshot->is_joining =
            thread_start(&snapshot->joiner, "joiner", run_joiner, snapshot, &snapshot->error);
}

bool snapshot_pump(Snapshot *snapshot)
{
    if (snapshot->writer && !async_writer_pump(snapshot->writer))
        return false;
    if (!snapshot->job->processes)
        return true;
    join_when_written(snapshot, 0);
    return snapshot->is_joining ? snapshot->is_joined : snapshot->error.kind != 0;
}

bool snapshot_finish(Snapshot *snapshot, Error *error)
{
    if (snapshot->job->processes)
        join_when_written(snapshot, INFINITY);
    else
        async_writer_finish(snapshot->writer, &snapshot->error);
    if (snapshot->is_joining)
        pthread_join(snapshot->joiner, NULL);
    bool finished = !snapshot->error.kind;
    if (!finished)
        *error = snapshot->error;
    free(snapshot);
    return finished;
}

void snapshot_clear_dirty_rows(Job *job)
{
    dirty_rows_forget(job->changes);
    if (job->processes)
        process_group_order(job->processes, job->processes->holders, ORDER_FORGET, NULL, 0);
}

bool snapshot_obey(Job *job, Message *order, Error *error)
{
    uint64_t sort = wire_get_count(order), is_head = wire_get_count(order);
    order->is_malformed |= sort >= SORTS || job->processes->parts[sort];
    return process_group_finish(job, order, error) &&
           (job->processes->parts[sort] =
                begin_part(job, &(SnapshotOptions){.sort = (Sort)sort, .is_head = is_head}, error));
}

bool snapshot_pump_parts(Job *job, bool *is_busy, Error *error)
{
    ProcessGroup *processes = job->processes;
    *is_busy = false;
    for (Sort sort = 0; sort < SORTS; sort++) {
        AsyncWriter *writer = processes->parts[sort];
        if (writer && async_writer_pump(writer)) {
            processes->parts[sort] = NULL;
            if (!async_writer_finish(writer, error))
                return false;
            process_group_tell(processes, processes->leader, KIND_PART_DONE + sort, NULL, 0);
        }
        *is_busy |= processes->parts[sort] != NULL;
    }
    return true;
}
