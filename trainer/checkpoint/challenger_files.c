#include "trainer/checkpoint/challenger_files.h"

#include "pipeline/base/memory.h"
#include "trainer/checkpoint/metric_tensors.h"
#include "trainer/model/io/feature_tensors.h"

/* A process creates this file in a challenger's folder if its own part has diverged. */
#define DIVERGED "diverged"

static ManifestEntry comparisons_of(const Challenger *challenger)
{
    return (ManifestEntry){"comparisons",
                           ELEMENT_F64,
                           sizeof(Comparison) / sizeof(double),
                           true,
                           (void *)challenger->comparisons,
                           .rows = challenger->learner.model->outputs};
}

static void note_failure(ChallengerWriters *writers, size_t index, Error *failure)
{
    Path mark = path_join(writers->items[index].folder.text, DIVERGED);
    if (writers->items[index].has_diverged && file_create(mark.text, "", 0, failure))
        return;
    if (!writers->error.kind)
        writers->error = *failure;
}

static void begin_writer(ChallengerWriters *writers, const Challengers *challengers, size_t index,
                         const ManifestEntry *shared, size_t shared_count, HolderSums *sums)
{
    const Challenger *challenger = challengers->items[index];
    const ProcessGroup *processes = challengers->processes;
    Model *model = challenger->learner.model;
    __typeof__(*writers->items) *item = &writers->items[index];
    item->has_diverged = false;

    ManifestEntry extras[MOST_METRIC_TENSORS + 1 + MOST_FEATURE_TENSORS];
    size_t count = 0;
    if (process_group_is_leader(processes)) {
        count = metric_tensors_list(challenger->state.totals, model->outputs, extras);
        extras[count++] = comparisons_of(challenger);
        for (size_t i = 0; i < shared_count; i++)
            extras[count++] = shared[i];
    }
    WriteOptions options = {.folder = item->folder.text,
                            .with_state = true,
                            .extras = extras,
                            .extra_count = count,
                            .part = parts_own(processes, model, &sums->models[1 + index]),
                            .has_diverged = &item->has_diverged};
    Error failure;
    if (folder_create(options.folder, &failure))
        item->writer = async_writer_begin(model, &options, &failure);
    if (!item->writer)
        note_failure(writers, index, &failure);
}

bool challenger_writers_begin(ChallengerWriters *writers, const Challengers *challengers,
                              const char *draft, const ManifestEntry *shared, size_t shared_count,
                              HolderSums *sums, Error *error)
{
    for (size_t i = 0; i < challengers_count(challengers) && !writers->error.kind; i++) {
        if (!challengers_running(challengers, i))
            continue;
        writers->items[i].folder = output_challenger(draft, challengers->items[i]->name);
        begin_writer(writers, challengers, i, shared, shared_count, sums);
    }
    return challenger_writers_check(writers, error);
}

bool challenger_writers_check(const ChallengerWriters *writers, Error *error)
{
    if (writers->error.kind)
        *error = writers->error;
    return !writers->error.kind;
}

static void finish_writer(ChallengerWriters *writers, size_t index)
{
    Error failure;
    if (!async_writer_finish(writers->items[index].writer, &failure))
        note_failure(writers, index, &failure);
    writers->items[index].writer = NULL;
}

bool challenger_writers_pump(ChallengerWriters *writers)
{
    bool are_finished = true;
    for (size_t i = 0; i < MOST_CHALLENGERS; i++) {
        if (writers->items[i].writer && async_writer_pump(writers->items[i].writer))
            finish_writer(writers, i);
        are_finished &= !writers->items[i].writer;
    }
    return are_finished;
}

void challenger_writers_finish(ChallengerWriters *writers)
{
    for (size_t i = 0; i < MOST_CHALLENGERS; i++)
        if (writers->items[i].writer)
            finish_writer(writers, i);
}

bool challenger_files_finish(const char *draft, const Challengers *challengers, size_t index,
                             const HolderSums *holders, json_t *model, const json_t *state,
                             bool *has_diverged, Error *error)
{
    const Challenger *challenger = challengers->items[index];
    Path folder = output_challenger(draft, challenger->name);
    *has_diverged = file_exists(path_join(folder.text, DIVERGED).text);
    if (*has_diverged)
        return path_remove(folder.text, error);
    uint32_t shards = parts_count_shards(challengers->processes, challenger->learner.model);
    uint64_t checksum;
    return parts_write_manifest(folder.text, holders, shards, 1 + index, model, error) &&
           model_dir_finish(folder.text, model, state, challenger->learner.model->files, &checksum,
                            error) &&
           folder_sync(path_join(folder.text, "..").text, error);
}

bool challenger_files_read_comparisons(const TensorFile *file, Challenger *challenger, Error *error)
{
    ManifestEntry entry = comparisons_of(challenger);
    if (!metric_tensors_read(file, &entry, 1, error))
        return false;
    for (size_t i = 0; i < entry.rows; i++)
        if (!comparison_is_valid(&challenger->comparisons[i]))
            return error_set(error, "%s is damaged: its comparisons are out of range", file->path);
    return true;
}
