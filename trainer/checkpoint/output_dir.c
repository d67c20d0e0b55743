#include "trainer/checkpoint/output_dir.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/checkpoint/lora_export.h"
#include "trainer/model/io/delta_chain.h"
#include "trainer/model/io/model_dir.h"
#include "trainer/model/io/model_export.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const char MODEL_DRAFT[] = ".model_draft", SET_ASIDE[] = "set_aside", TRASH[] = ".trash";
static const char REPLACED[] = ".replaced_", CHALLENGERS[] = "challengers";
static const char ADAPTER[] = "adapter";

/* A model is exported here, and then renamed to MODEL_DRAFT. That folder may hold the user's files
 * after a kill, and this one never does. */
static const char EXPORT_DRAFT[] = ".export_draft";

/* A process that has just been killed takes a moment to free a large table and release the
 * lock. */
enum { LOCK_TRIES = 50, LOCK_PAUSE_MICROSECONDS = 20000 };

/* Exchanges `draft` with folder/name, or renames it if that does not exist. A file system without
 * RENAME_EXCHANGE needs three renames, which output_open completes if they are interrupted. */
static bool swap_in(const char *draft, const char *folder, const char *name, Error *error)
{
    Path target = path_join(folder, name);
    if (!file_exists(target.text))
        return file_move(draft, target.text, error) && folder_sync(folder, error);
    if (renameat2(AT_FDCWD, draft, AT_FDCWD, target.text, RENAME_EXCHANGE) == 0)
        return folder_sync(folder, error);
    char *aside = string_format("%s/%s%s", folder, REPLACED, name);
    bool swapped = file_move(target.text, aside, error) && file_move(draft, target.text, error) &&
                   file_move(aside, draft, error);
    free(aside);
    return swapped && folder_sync(folder, error);
}

static bool finish_swaps(const char *folder, Error *error)
{
    Strings names = {0};
    bool finished = folder_list(folder, &names, error);
    for (size_t i = 0; finished && i < names.count; i++) {
        if (strncmp(names.items[i], REPLACED, strlen(REPLACED)) != 0)
            continue;
        Path old = path_join(folder, names.items[i]),
             target = path_join(folder, names.items[i] + strlen(REPLACED));
        finished = file_exists(target.text) ? path_remove(old.text, error)
                                            : file_move(old.text, target.text, error);
    }
    strings_free(&names);
    return finished;
}

/* Deletes the replaced model. Files that the user put in its folder move to the new model's. */
static bool clear_model_draft(const Output *output, Error *error)
{
    Path draft = path_join(output->folder, MODEL_DRAFT);
    Strings others = {0};
    bool cleared = model_dir_remove(draft.text, error) && folder_list(draft.text, &others, error);
    for (size_t i = 0; cleared && i < others.count; i++)
        cleared = file_move(path_join(draft.text, others.items[i]).text,
                            path_join(output->model.text, others.items[i]).text, error);
    strings_free(&others);
    return cleared && path_remove(draft.text, error);
}

static bool take_lock(Output *output, Error *error)
{
    Path path = path_join(output->folder, ".lock");
    if ((output->lock = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666)) < 0)
        return error_system(error, "cannot write to %s", output->folder);
    char owner[24] = "";
    for (int tries = 1; flock(output->lock, LOCK_EX | LOCK_NB) != 0; tries++) {
        if (errno != EWOULDBLOCK) {
            log_warning("%s cannot be locked, so nothing stops a second job from using it",
                        output->folder);
            return true;
        }
        if (tries == LOCK_TRIES) {
            error_set(error, "%s is in use by another process (%ld)", output->folder,
                      read(output->lock, owner, sizeof owner - 1) > 0 ? strtol(owner, NULL, 10)
                                                                      : 0);
            return error_hint(error, "Stop that one first, or set another job.output.");
        }
        usleep(LOCK_PAUSE_MICROSECONDS);
    }
    int size = snprintf(owner, sizeof owner, "%-12d\n", getpid());
    if (!file_write_at(output->lock, path.text, owner, (size_t)size, 0, error))
        return false;

    /* The file stays open, so on NFS the other machines would not see the owner without a sync. */
    return fsync(output->lock) == 0 || error_system(error, "cannot write %s", path.text);
}

Output output_at(const Config *config)
{
    const char *folder = config->job.output;
    return (Output){config,
                    folder,
                    path_join(folder, "checkpoints"),
                    path_join(folder, "model"),
                    path_join(folder, PUBLISHED_FOLDER),
                    path_join(folder, "checkpoints/.draft"),
                    -1};
}

uint64_t output_owner(const Output *output)
{
    Bytes text = {0};
    Error ignored;
    uint64_t owner = file_read(path_join(output->folder, ".lock").text, 64, &text, &ignored)
                         ? strtoull(text.data, NULL, 10)
                         : UINT64_MAX;
    bytes_free(&text);
    return owner;
}

bool output_check_owner(const Output *output, uint64_t owner, Error *error)
{
    if (owner == output_owner(output))
        return true;
    error_usage(error, "%s is not the folder that the first trainer writes to", output->folder);
    return error_hint(
        error, "All the processes need the same job.output, on a file system that they share.");
}

bool output_open(Output *output, const Config *config, Error *error)
{
    const char *folder = config->job.output;
    *output = output_at(config);
    if (file_exists(path_join(output->model.text, MODEL_TENSORS).text) &&
        !file_exists(path_join(output->model.text, MODEL_JSON).text)) {
        error_usage(error, "%s holds a model that pipeline did not write", output->model.text);
        return error_hint(error, "Set another job.output.");
    }
    return folder_create(output->checkpoints.text, error) && take_lock(output, error) &&
           finish_swaps(folder, error) && finish_swaps(output->checkpoints.text, error) &&
           clear_model_draft(output, error) && path_remove(output->draft.text, error) &&
           path_remove(path_join(folder, EXPORT_DRAFT).text, error) &&
           path_remove(path_join(output->checkpoints.text, TRASH).text, error);
}

void output_close(Output *output)
{
    if (output->folder && output->lock >= 0)
        close(output->lock);
}

bool output_check_lock(const Output *output, Error *error)
{
    struct stat held, named;
    if (output->lock < 0)
        return true;
    if (!fstat(output->lock, &held) && !stat(path_join(output->folder, ".lock").text, &named) &&
        held.st_dev == named.st_dev && held.st_ino == named.st_ino)
        return true;
    return error_set(
        error, "%s has been deleted or replaced, so this job stops and writes nothing more there",
        output->folder);
}

Path output_checkpoint(const Output *output, uint64_t step)
{
    char name[32];
    snprintf(name, sizeof name, "step_%" PRIu64, step);
    return path_join(output->checkpoints.text, name);
}

Path output_challenger(const char *checkpoint, const char *name)
{
    return path_join(path_join(checkpoint, CHALLENGERS).text, name);
}

bool output_list(const Output *output, uint64_t **steps, size_t *count, Error *error)
{
    Strings names = {0};
    bool listed = folder_list(output->checkpoints.text, &names, error);
    *steps = memory_allocate(names.count, sizeof **steps);
    *count = 0;
    for (size_t i = names.count; i-- > 0;) {
        uint64_t step =
            strncmp(names.items[i], "step_", 5) ? 0 : strtoull(names.items[i] + 5, NULL, 10);
        if (!strcmp(output_checkpoint(output, step).text,
                    path_join(output->checkpoints.text, names.items[i]).text))
            (*steps)[(*count)++] = step;
    }
    strings_free(&names);
    return listed;
}

/* Renames the checkpoint first, so that a half-deleted one is never taken for a damaged one. */
static bool discard(const Output *output, uint64_t step, Error *error)
{
    Path trash = path_join(output->checkpoints.text, TRASH);
    return file_move(output_checkpoint(output, step).text, trash.text, error) &&
           path_remove(trash.text, error);
}

bool output_clear(const Output *output, Error *error)
{
    static const char *const FILES[] = {"summary.json",          "report.html",
                                        "metrics.jsonl",         "metrics.jsonl.1",
                                        "rejects.jsonl",         "rejects.jsonl.1",
                                        "dev_predictions.json",  "dev_nbest_predictions.json",
                                        "test_predictions.json", "test_nbest_predictions.json"};
    uint64_t *steps;
    size_t count;
    bool had_adapter = lora_export_is_merged(output->model.text);
    bool cleared = output_list(output, &steps, &count, error);
    for (size_t i = count; cleared && i-- > 0;)
        cleared = discard(output, steps[i], error);
    free(steps);
    for (size_t i = 0; cleared && i < COUNT_OF(FILES); i++)
        cleared = path_remove(path_join(output->folder, FILES[i]).text, error);
    return cleared && path_remove(path_join(output->checkpoints.text, SET_ASIDE).text, error) &&
           model_dir_remove(output->model.text, error) &&
           (!had_adapter ||
            lora_export_remove_adapter(path_join(output->folder, ADAPTER).text, error)) &&
           delta_chain_prune(output->published.text, 0, error);
}

/* Which span of train.keep_every the checkpoint lies in. */
static uint64_t span_of(const Output *output, uint64_t step)
{
    Interval every = output->config->train.keep_every;
    struct stat status;
    if (every.steps)
        return step / every.steps;
    if (stat(path_join(output_checkpoint(output, step).text, STATE_JSON).text, &status) != 0)
        return 0;
    return (uint64_t)(((double)status.st_mtim.tv_sec + 1e-9 * (double)status.st_mtim.tv_nsec) /
                      every.seconds);
}

static bool is_needed(const Retention *retention, uint64_t step)
{
    bool is_listed = retention->model && step == retention->model;
    for (size_t i = 0; i < retention->count; i++)
        is_listed |= step == retention->steps[i];
    return is_listed;
}

bool output_prune(const Output *output, const Retention *retention, uint64_t in_use, Error *error)
{
    Interval every = output->config->train.keep_every;
    uint64_t *steps;
    size_t count;
    bool pruned = output_list(output, &steps, &count, error);
    for (size_t i = output->config->train.keep_last; pruned && i < count; i++) {
        bool is_first_of_span =
            (every.steps || every.seconds > 0) &&
            (i + 1 == count || span_of(output, steps[i]) != span_of(output, steps[i + 1]));
        if (!is_first_of_span && steps[i] != in_use && !is_needed(retention, steps[i]))
            pruned = discard(output, steps[i], error);
    }
    free(steps);
    return pruned;
}

static bool is_same_file(const char *one, const char *other)
{
    struct stat a, b;
    return !stat(one, &a) && !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* The two files are replaced one by one, since the user may keep others beside them. */
static bool set_adapter(const Output *output, const char *draft, Error *error)
{
    Path adapter = path_join(output->folder, ADAPTER);
    Strings names = {0};
    bool moved = folder_create(adapter.text, error) && folder_list(draft, &names, error);
    for (size_t i = 0; moved && i < names.count; i++)
        moved = file_move(path_join(draft, names.items[i]).text,
                          path_join(adapter.text, names.items[i]).text, error);
    strings_free(&names);
    return moved && folder_sync(adapter.text, error);
}

/* The adapter comes first, so it is current whenever model/ is. */
static bool export_with_adapters(const Output *output, const char *folder, const char *draft,
                                 Error *error)
{
    ModelDir source = {0};
    bool is_exported = model_dir_open(&source, folder, false, error) &&
                       lora_export_adapter(&source, draft, error) &&
                       set_adapter(output, draft, error) &&
                       lora_export_merged(&source, folder, draft, error);
    model_dir_close(&source);
    return is_exported;
}

bool output_model_is_current(const Output *output, const char *folder)
{
    if (!lora_export_is_needed(folder))
        return model_export_is_current(folder, output->model.text);
    return lora_export_is_current(folder, output->model.text) &&
           file_exists(path_join(output->folder, ADAPTER).text);
}

bool output_set_model(const Output *output, const char *folder, const _Atomic bool *stop,
                      Error *error)
{
    Path exported = path_join(output->folder, EXPORT_DRAFT),
         draft = path_join(output->folder, MODEL_DRAFT);
    if (!output_check_lock(output, error))
        return false;
    if (output_model_is_current(output, folder))
        return true;
    bool is_exported = lora_export_is_needed(folder)
                           ? export_with_adapters(output, folder, exported.text, error)
                           : model_export(folder, exported.text, stop, error);
    if (!is_exported) {
        path_remove(exported.text, &(Error){0});
        return false;
    }
    return output_check_lock(output, error) && file_move(exported.text, draft.text, error) &&
           swap_in(draft.text, output->folder, "model", error) && clear_model_draft(output, error);
}

uint64_t output_model_step(const Output *output, uint64_t newest, const Retention *retention)
{
    if (retention->model && file_exists(output_checkpoint(output, retention->model).text))
        return retention->model;
    return newest;
}

static bool place_draft(const Output *output, uint64_t step, Error *error)
{
    Path target = output_checkpoint(output, step);
    return swap_in(output->draft.text, output->checkpoints.text, strrchr(target.text, '/') + 1,
                   error) &&
           path_remove(output->draft.text, error);
}

bool output_commit(const Output *output, uint64_t step, Error *error)
{
    return output_check_lock(output, error) && place_draft(output, step, error);
}

/* The newest checkpoint is moved last, so after an interrupted rollback the job resumes as
 * before. */
static bool set_aside_from(const Output *output, uint64_t first, Error *error)
{
    Path aside = path_join(output->checkpoints.text, SET_ASIDE);
    uint64_t *steps;
    size_t count, later = 0;
    bool moved = output_list(output, &steps, &count, error);
    while (later < count && steps[later] >= first)
        later++;
    if (moved && later) {
        log_info("moving %zu later checkpoint%s to %s", later, later == 1 ? "" : "s", aside.text);
        moved = path_remove(aside.text, error) && folder_create(aside.text, error);
    }
    while (moved && later-- > 0) {
        Path path = output_checkpoint(output, steps[later]);
        moved =
            file_move(path.text, path_join(aside.text, strrchr(path.text, '/') + 1).text, error);
    }
    free(steps);
    return moved;
}

static bool link_checkpoint(const char *from, const char *to, Error *error)
{
    Strings names = {0};
    bool linked = folder_list(path_join(from, CHALLENGERS).text, &names, error);
    for (size_t i = 0; linked && i < names.count; i++)
        linked = model_dir_link(output_challenger(from, names.items[i]).text,
                                output_challenger(to, names.items[i]).text, true, error);
    if (linked && names.count)
        linked = folder_sync(path_join(to, CHALLENGERS).text, error);
    strings_free(&names);
    return linked && model_dir_link(from, to, true, error);
}

bool output_adopt(const Output *output, const char *folder, uint64_t step, Error *error)
{
    if (is_same_file(folder, output_checkpoint(output, step).text))
        return set_aside_from(output, step + 1, error);
    return link_checkpoint(folder, output->draft.text, error) &&
           set_aside_from(output, step, error) && place_draft(output, step, error);
}

Path output_draft(const Output *output, DraftKind kind)
{
    if (kind == DRAFT_CHECKPOINT)
        return output->draft;
    return path_join(output->published.text, kind == DRAFT_BASE ? ".base" : ".delta");
}
