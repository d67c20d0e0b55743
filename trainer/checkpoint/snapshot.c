#include "trainer/checkpoint/snapshot.h"

#include "pipeline/base/memory.h"
#include "trainer/model/io/model_dir.h"
#include "trainer/distributed/downpour.h"
#include "trainer/distributed/protocol.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct Snapshot {
    Job *job;
    Taking taking;
    Path folder;
    Export *export;   /* this process's own, until it is finished */
    uint32_t awaited; /* parts of the others */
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
static Export *begin_own(Job *job, const Taking *taking, const char *folder, Error *error)
{
    const Team *team = job->team;
    Exporting exporting = {.folder = folder,
                           .with_state = taking->sort == SORT_CHECKPOINT,
                           .extras = taking->extras,
                           .extra_count = taking->extra_count,
                           .layers = team ? team->layers : (Share){0},
                           .without_rows = !team_holds_rows(job),
                           .conclude = team ? NULL : taking->conclude,
                           .context = taking->context};
    uint64_t *chosen[GROUPS] = {0};
    for (Group group = 0; taking->sort != SORT_CHECKPOINT && group < GROUPS; group++) {
        if (job->model->training.extra_floats)
            exporting.changed[group] = chosen[group] =
                downpour_choose(job, group, taking->sort == SORT_DELTA, taking->is_head);
        else if (taking->sort == SORT_DELTA)
            exporting.changed[group] = job->changes[group].changed;
        exporting.removed[group] = taking->sort == SORT_DELTA ? &job->changes[group].removed : NULL;
    }
    Export *export =
        folder_create(folder, error) ? export_begin(job->model, &exporting, error) : NULL;
    for (Group group = 0; group < GROUPS; group++)
        free(chosen[group]);
    if (taking->is_head)
        changes_forget(job->changes);
    return export;
}

static Export *begin_part(Job *job, const Taking *taking, Error *error)
{
    Path *folder = &job->team->part_folders[taking->sort];
    *folder = part_folder(snapshot_folder(job, taking->sort).text, job->team->launch.rank);
    return begin_own(job, taking, folder->text, error);
}

/* Each has answered before any trainer goes on, so no later update gets into a part. */
static bool order_parts(Snapshot *snapshot, Error *error)
{
    Team *team = snapshot->job->team;
    uint64_t order[] = {snapshot->taking.sort, snapshot->taking.is_head};
    snapshot->awaited = team_order(team, team->holders, ORDER_PART, order, sizeof order);
    return team_collect(snapshot->job, team->holders, NULL, error);
}

Snapshot *snapshot_begin(Job *job, const Taking *taking, Error *error)
{
    Snapshot *snapshot = memory_allocate(1, sizeof *snapshot);
    snapshot->job = job;
    snapshot->taking = *taking;
    snapshot->folder = snapshot_folder(job, taking->sort);
    if (!job->team)
        snapshot->export = begin_own(job, taking, snapshot->folder.text, error);
    else if (order_parts(snapshot, error))
        snapshot->export = begin_part(job, taking, error);
    if (snapshot->export)
        return snapshot;
    free(snapshot);
    return NULL;
}

static bool join_file(const Snapshot *snapshot, const char *name, Error *error)
{
    const Team *team = snapshot->job->team;
    Strings paths = {0};
    for (uint32_t rank = 0; rank < MAXIMUM(team->holders.end, team->leader + 1); rank++)
        strings_add(&paths, path_join(part_folder(snapshot->folder.text, rank).text, name).text);
    bool joined = tensors_join(&paths, path_join(snapshot->folder.text, name).text, error);
    strings_free(&paths);
    return joined;
}

static void *run_joiner(void *argument)
{
    Snapshot *snapshot = argument;
    const Team *team = snapshot->job->team;
    Error *error = &snapshot->error;
    bool joined =
        join_file(snapshot, MODEL_TENSORS, error) &&
        (snapshot->taking.sort != SORT_CHECKPOINT || join_file(snapshot, STATE_TENSORS, error));
    for (uint32_t rank = 0; joined && rank < MAXIMUM(team->holders.end, team->leader + 1); rank++)
        joined = path_remove(part_folder(snapshot->folder.text, rank).text, error);
    if (joined)
        snapshot->taking.conclude(snapshot->taking.context, error);
    snapshot->is_joined = true;
    return NULL;
}

static void join_when_written(Snapshot *snapshot, double deadline)
{
    Mesh *mesh = snapshot->job->team->mesh;
    Export *export = snapshot->export;
    snapshot->export = NULL;
    if (snapshot->is_joining || snapshot->error.kind ||
        (export && !export_finish(export, &snapshot->error)))
        return;
    for (Message done;
         snapshot->awaited &&
         mesh_take(mesh, ANYONE, KIND_BIT(KIND_PART_DONE + snapshot->taking.sort), deadline, &done);
         snapshot->awaited--)
        mesh_finish(mesh, &done);
    if (mesh_is_healthy(mesh, &snapshot->error) && !snapshot->awaited)
        snapshot->is_joining =
            thread_start(&snapshot->joiner, "joiner", run_joiner, snapshot, &snapshot->error);
}

bool snapshot_pump(Snapshot *snapshot)
{
    if (snapshot->export && !export_pump(snapshot->export))
        return false;
    if (!snapshot->job->team)
        return true;
    join_when_written(snapshot, 0);
    return snapshot->is_joining ? snapshot->is_joined : snapshot->error.kind != 0;
}

bool snapshot_finish(Snapshot *snapshot, Error *error)
{
    if (snapshot->job->team)
        join_when_written(snapshot, INFINITY);
    else
        export_finish(snapshot->export, &snapshot->error);
    if (snapshot->is_joining)
        pthread_join(snapshot->joiner, NULL);
    bool finished = !snapshot->error.kind;
    if (!finished)
        *error = snapshot->error;
    free(snapshot);
    return finished;
}

void snapshot_forget_changes(Job *job)
{
    changes_forget(job->changes);
    if (job->team)
        team_order(job->team, job->team->holders, ORDER_FORGET, NULL, 0);
}

bool snapshot_obey(Job *job, Message *order, Error *error)
{
    uint64_t sort = wire_get_count(order), is_head = wire_get_count(order);
    order->is_malformed |= sort >= SORTS || job->team->parts[sort];
    return team_finish(job, order, error) &&
           (job->team->parts[sort] =
                begin_part(job, &(Taking){.sort = (Sort)sort, .is_head = is_head}, error));
}

bool snapshot_pump_parts(Job *job, bool *is_busy, Error *error)
{
    Team *team = job->team;
    *is_busy = false;
    for (Sort sort = 0; sort < SORTS; sort++) {
        Export *export = team->parts[sort];
        if (export && export_pump(export)) {
            team->parts[sort] = NULL;
            if (!export_finish(export, error))
                return false;
            team_tell(team, team->leader, KIND_PART_DONE + sort, NULL, 0);
        }
        *is_busy |= team->parts[sort] != NULL;
    }
    return true;
}
