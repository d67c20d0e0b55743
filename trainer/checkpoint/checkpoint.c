#include "trainer/checkpoint/checkpoint.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/checkpoint/snapshot.h"
#include "trainer/distributed/process_group.h"
#include "trainer/model/io/load.h"
#include "trainer/model/io/metadata.h"
#include "trainer/model/text/pretrained.h"
#include "trainer/model/text/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { METRIC_CONTENTS = 2, METRIC_SUMS = 5 };

#define PENDING "join.pending"

typedef struct Saving {
    const Output *output;
    DataLoader *loader;
    uint64_t step;
    json_t *model, *state;
    const json_t *files;
    Retention retention;
    Snapshot *snapshot;
} Saving;

/* Returns how many there are. */
static size_t list_accumulators(const Job *job, ManifestEntry *contents)
{
    ManifestEntry *next = contents;
    for (size_t i = 0; i < model_label_count(job->model); i++, next += METRIC_CONTENTS) {
        MetricAccumulator *accumulator = &job->totals[i];
        next[0] = (ManifestEntry){"", ELEMENT_F64, FLAT, true, accumulator, .rows = METRIC_SUMS};
        next[1] = (ManifestEntry){"", ELEMENT_I64, METRIC_BINS, true, accumulator->bins, .rows = 2};
        for (size_t j = 0; j < METRIC_CONTENTS; j++)
            snprintf(next[j].name, sizeof next->name, "tally%.0u.%s", (uint8_t)i,
                     j ? "bins" : "sums");
    }
    return (size_t)(next - contents);
}

static void log_change(const char *key, const json_t *then, const json_t *now)
{
    if (json_equal(then, now))
        return;
    Bytes texts[2] = {0};
    for (size_t side = 0; side < 2; side++) {
        const json_t *values = side ? now : then;
        bytes_print(&texts[side], "%s", values ? "" : "its default");
        for (size_t i = 0; i < json_array_size(values); i++) {
            char *value = json_copy_text(json_array_get(values, i));
            bytes_print(&texts[side], "%s%s", i ? ", " : "", value);
            free(value);
        }
    }
    log_info("%s changes from %.300s to %.300s", key, texts[0].data, texts[1].data);
    if (now && (!strcmp(key, "model.init") || !strcmp(key, "model.tokenizer") ||
                !strcmp(key, "model.config")))
        log_warning("%s has no effect on a job that has begun; --fresh starts over with it", key);
    bytes_free(&texts[0]);
    bytes_free(&texts[1]);
}

void checkpoint_announce(const Job *job, const Found *found)
{
    log_info("resuming from step %" PRIu64 ", after %" PRIu64 " examples", job->step,
             job->examples);
    json_t *then = json_object_get(found->dir.state, "settings"),
           *now = config_to_json(job->config), *value;
    const char *key;
    json_object_foreach (then, key, value)
        log_change(key, value, json_object_get(now, key));
    json_object_foreach (now, key, value)
        if (!json_object_get(then, key))
            log_change(key, NULL, value);
    json_decref(now);
}

static bool is_count(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

/* The first entry that a job could not go on from, or NULL. What is missing would read as zero, and
 * records would then be trained again. */
static const char *find_flaw(const json_t *state)
{
    enum { SMALLEST_SPLIT = 1024 }; /* as for data.split_size; each piece of a file is an input */
    const json_t *position = json_object_get(state, "position");
    uint64_t split = json_get_count(position, "split_size");
    return !is_count(state, "step")                                         ? "step"
           : !is_count(state, "examples")                                   ? "examples"
           : !json_is_object(position) || (split && split < SMALLEST_SPLIT) ? "position"
           : !optimizer_is_whole(json_object_get(state, "optimizer"), json_get_count(state, "step"))
               ? "optimizer"
               : NULL;
}

static bool open_found(Found *found, Error *error)
{
    const char *folder = found->folder.text;
    if (!model_dir_open(&found->dir, folder, true, error))
        return false;
    const char *flaw = find_flaw(found->dir.state);
    if (flaw)
        error_set(error, "%s is damaged: \"%s\" is missing or out of range",
                  path_join(folder, STATE_JSON).text, flaw);
    else if (pretrained_check_size(&found->dir, folder, error))
        return true;
    model_dir_close(&found->dir);
    return false;
}

static bool find_newest(const Output *output, Found *found, Error *error)
{
    uint64_t *steps;
    size_t count;
    bool going = output_list(output, &steps, &count, error);
    for (size_t i = 0; going && i < count && !found->dir.state; i++) {
        found->folder = output_checkpoint(output, steps[i]);
        if (open_found(found, error))
            break;
        going = error->kind != ERROR_USAGE && i + 1 < count;
        if (going)
            log_warning("%s; falling back to the checkpoint before it", error->message);
        else if (error->kind != ERROR_USAGE)
            error_hint(error,
                       "There is no older checkpoint that is whole. To start over, add --fresh.");
    }
    free(steps);
    return going;
}

bool checkpoint_find(const Output *output, const char *from, Found *found, Error *error)
{
    if (!from)
        return find_newest(output, found, error);
    found->folder = path_join(output->checkpoints.text, from);
    if (file_exists(from) || !file_exists(found->folder.text))
        found->folder = *from == '/' ? path_join("", from + 1) : path_join(".", from);
    return open_found(found, error) || error_prefix(error, "--from");
}

static bool restore_accumulator(Job *job, const TensorFile *file, Error *error)
{
    ManifestEntry contents[MOST_LABELS * METRIC_CONTENTS];
    for (const ManifestEntry *content = contents,
                             *end = contents + list_accumulators(job, contents);
         content < end; content++) {
        Array array;
        if (!tensors_find(file, content->name, content->element, content->rows, content->columns,
                          &array, error) ||
            !tensors_read(file, array, 0, array.rows, content->memory, error))
            return false;
    }
    job->devices.chosen->upload(job->devices.chosen, job->accumulator, job->totals,
                                model_label_count(job->model) * sizeof(MetricAccumulator));

    return true;
}

bool checkpoint_read_pending(const Found *found, Bytes *pending, Error *error)
{
    const TensorFile *file = &found->dir.optimizer;
    Array array;
    return !tensors_has(file, PENDING) ||
           (tensors_find(file, PENDING, ELEMENT_I64, SIZE_MAX, FLAT, &array, error) &&
            tensors_read(file, array, 0, array.rows,
                         bytes_reserve(pending, array.rows * array.row_bytes), error) &&
            (pending->size = array.rows * array.row_bytes, true));
}

bool checkpoint_refuse(const Found *found, Error *error)
{
    error_prefix(error, "%s", found->folder.text);
    return error_hint(error, "To start over, add --fresh. Or set another job.output.");
}

bool checkpoint_restore(Job *job, const Found *found, Error *error)
{
    const json_t *state = found->dir.state;
    Model *model = job->model;
    if (!metadata_check(found->dir.model, model, error))
        return checkpoint_refuse(found, error);
    metadata_take_layout(found->dir.model, model);
    job->step = json_get_count(state, "step");
    job->examples = json_get_count(state, "examples");
    job->tokens = json_get_count(state, "tokens");
    for (JoinCount what = 0; process_group_is_leader(job) && what < JOIN_COUNTS; what++)
        job->joined_before[what] =
            json_get_count(json_object_get(state, "join"), JOIN_COUNT_NAMES[what]);
    best_checkpoint_restore(&job->best, json_object_get(state, "selection"));
    job->seconds = json_number_value(json_object_get(state, "seconds"));
    job->synthetic = json_is_true(json_object_get(found->dir.model, "synthetic"));
    optimizer_restore(&job->optimizer, job->devices.chosen, json_object_get(state, "optimizer"),
                      job->step);

    /* Ages in another unit mean nothing. A clock of 0 is set by the first time in the data. */
    bool same_unit = json_is_true(json_object_get(state, "ages_by_time")) == job_ages_by_time(job);
    job->clock = same_unit ? json_get_count(state, "clock") : job_ages_by_time(job) ? 0 : job->step;
    for (Group group = 0; group < GROUPS; group++)
        if (model->embeddings[group].table)
            table_restamp(model->embeddings[group].table, job->clock);
    if (!model_import(model, &found->dir, error))
        return false;
    for (Group group = 0; !same_unit && group < GROUPS; group++)
        if (model->embeddings[group].table)
            table_restamp(model->embeddings[group].table, job->clock);
    return !process_group_is_leader(job) || restore_accumulator(job, &found->dir.optimizer, error);
}

/* On the writer's thread. The sources hear of it only once it is durable. */
static bool conclude(void *context, Error *error)
{
    const Saving *saving = context;
    uint64_t checksum;
    if (!model_dir_seal(saving->output->draft.text, saving->model, saving->state, saving->files,
                        &checksum, error) ||
        !output_commit(saving->output, saving->step, &saving->retention, error))
        return false;
    loader_commit(saving->loader, json_object_get(saving->state, "position"));
    return true;
}

static json_t *describe_state(Job *job, json_t *position)
{
    json_t *state = json_pack("{si so so so so sb so so so}", "version", MODEL_DIR_VERSION, "step",
                              json_count(job->step), "examples", json_count(job->examples),
                              "seconds", json_measure(job->seconds), "clock",
                              json_count(job->saved_clock), "ages_by_time", job_ages_by_time(job),
                              "optimizer", optimizer_save(&job->optimizer, job->devices.chosen),
                              "settings", config_to_json(job->config), "position", position);
    if (job->model->text)
        json_object_update_new(state, json_pack("{so so}", "tokens", json_count(job->tokens),
                                                "selection", best_checkpoint_save(&job->best)));
    if (job->config->data.clicks.count)
        json_object_set_new(state, "join", job_describe_join(job));
    return state;
}

bool checkpoint_begin(Job *job, Error *error)
{
    json_t *position = NULL;
    Bytes pending = {0};
    if (!checkpoint_finish(job, error) || !process_group_cut(job, true, error) ||
        !job_read_metrics(job, error) || !jsonl_log_sync(&job->rejects, error) ||
        !(position = process_group_position(job, &pending, error)))
        return bytes_free(&pending), false;
    Saving *saving = job->saving = memory_allocate(1, sizeof *saving);
    *saving = (Saving){&job->output,
                       job->loader,
                       job->step,
                       job_describe_model(job),
                       describe_state(job, position),
                       job->model->text ? job->model->text->files : NULL,
                       job->best.retention,
                       NULL};
    ManifestEntry extras[MOST_LABELS * METRIC_CONTENTS + 1];
    size_t count = list_accumulators(job, extras);
    if (pending.size)
        extras[count++] =
            (ManifestEntry){PENDING, ELEMENT_I64,  FLAT,
                            true,    pending.data, .rows = pending.size / sizeof(uint64_t)};
    job->unsaved = job->must_save = false;
    SnapshotOptions options = {SORT_CHECKPOINT, false, extras, count, conclude, saving};
    saving->snapshot = snapshot_begin(job, &options, error);
    bytes_free(&pending);
    return saving->snapshot;
}

bool checkpoint_pump(Job *job, Error *error)
{
    return !job->saving || !snapshot_pump(job->saving->snapshot) || checkpoint_finish(job, error);
}

bool checkpoint_finish(Job *job, Error *error)
{
    Saving *saving = job->saving;
    if (!saving)
        return true;
    Error ignored;
    bool saved = saving->snapshot && snapshot_finish(saving->snapshot, error);
    if (saved)
        job->saved_at = clock_seconds();
    else
        path_remove(job->output.draft.text, &ignored);
    json_decref(saving->model);
    json_decref(saving->state);
    free(saving);
    job->saving = NULL;
    return saved;
}
