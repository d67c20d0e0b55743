#include "trainer/checkpoint/checkpoint.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/model/io/load.h"
#include "trainer/model/io/metadata.h"
#include "trainer/telemetry/guard_events.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { METRIC_CONTENTS = 2, METRIC_SUMS = 5 };

#define PENDING "join.pending"
#define START_OVER "To start over, add --fresh. Or set another job.output."

typedef struct Saving {
    const Output *output;
    DataLoader *loader;
    uint64_t step;
    json_t *model, *state;
    const json_t *files;
    Retention retention;
    Snapshot *snapshot;
} Saving;

/* Lists the tensors that hold the metrics, and returns how many there are. */
static size_t list_accumulators(MetricAccumulator *totals, size_t outputs, ManifestEntry *contents)
{
    ManifestEntry *next = contents;
    for (size_t i = 0; i < outputs; i++, next += METRIC_CONTENTS) {
        MetricAccumulator *accumulator = &totals[i];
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
        log_warning("%s has no effect on a resumed job; add --fresh to start over with it", key);
    bytes_free(&texts[0]);
    bytes_free(&texts[1]);
}

void checkpoint_announce(const Checkpoint *found, const Config *config)
{
    log_info("resuming from step %" PRIu64 ", after %" PRIu64 " examples",
             json_get_count(found->dir.state, "step"),
             json_get_count(found->dir.state, "examples"));
    json_t *then = json_object_get(found->dir.state, "settings"), *now = config_to_json(config),
           *value;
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

/* Returns the name of the first missing or invalid entry, or NULL. A missing entry would read as
 * zero, and records would then be trained again. */
static const char *find_invalid_entry(const json_t *state)
{
    enum { SMALLEST_SPLIT = 1024 }; /* as for data.split_size; each piece of a file is an input */
    const json_t *position = json_object_get(state, "position");
    uint64_t split = json_get_count(position, "split_size");
    if (!is_count(state, "step"))
        return "step";
    if (!is_count(state, "examples"))
        return "examples";
    if (!json_is_object(position) || (split && split < SMALLEST_SPLIT))
        return "position";
    if (!optimizer_can_restore(json_object_get(state, "optimizer"), json_get_count(state, "step")))
        return "optimizer";
    return NULL;
}

static bool open_found(Checkpoint *found, Error *error)
{
    const char *folder = found->folder.text;
    if (!model_dir_open(&found->dir, folder, true, error))
        return false;
    const char *invalid = find_invalid_entry(found->dir.state);
    if (!invalid)
        return true;
    error_set(error, "%s is damaged: \"%s\" is missing or out of range",
              path_join(folder, STATE_JSON).text, invalid);
    model_dir_close(&found->dir);
    return false;
}

static bool find_newest(const Output *output, Checkpoint *found, Error *error)
{
    uint64_t *steps;
    size_t count;
    bool can_continue = output_list(output, &steps, &count, error);
    for (size_t i = 0; can_continue && i < count && !found->dir.state; i++) {
        found->folder = output_checkpoint(output, steps[i]);
        if (open_found(found, error))
            break;
        can_continue = error->kind != ERROR_USAGE && i + 1 < count;
        if (can_continue)
            log_warning("%s; falling back to the checkpoint before it", error->message);
        else if (error->kind != ERROR_USAGE)
            error_hint(error,
                       "There is no older undamaged checkpoint. To start over, add --fresh.");
    }
    free(steps);
    return can_continue;
}

bool checkpoint_find(const Output *output, const char *from, Checkpoint *found, Error *error)
{
    if (!from)
        return find_newest(output, found, error);
    found->folder = path_join(output->checkpoints.text, from);
    if (file_exists(from) || !file_exists(found->folder.text))
        found->folder = *from == '/' ? path_join("", from + 1) : path_join(".", from);
    return open_found(found, error) || error_prefix(error, "--from");
}

static bool restore_accumulator(const Learner *learner, MetricAccumulator *totals,
                                const TensorFile *file, Error *error)
{
    ManifestEntry contents[MOST_LABELS * METRIC_CONTENTS];
    size_t count = list_accumulators(totals, learner->model->outputs, contents);
    for (const ManifestEntry *content = contents; content < contents + count; content++) {
        Array array;
        if (!tensors_find(file, content->name, content->element, content->rows, content->columns,
                          &array, error) ||
            !tensors_read(file, array, 0, array.rows, content->memory, error))
            return false;
    }
    Device *device = learner->devices.chosen;
    device->upload(device, learner->accumulator, totals, learner->model->outputs * sizeof *totals);
    return true;
}

bool checkpoint_read_pending(const Checkpoint *found, Bytes *pending, Error *error)
{
    const TensorFile *file = &found->dir.optimizer;
    Array array;
    if (!tensors_has(file, PENDING))
        return true;
    if (!tensors_find(file, PENDING, ELEMENT_I64, SIZE_MAX, FLAT, &array, error))
        return false;
    size_t size = array.rows * array.row_bytes;
    if (!tensors_read(file, array, 0, array.rows, bytes_reserve(pending, size), error))
        return false;
    pending->size = size;
    return true;
}

bool checkpoint_refuse(const Checkpoint *found, Error *error)
{
    error_prefix(error, "%s", found->folder.text);
    return error_hint(error, START_OVER);
}

static void restore_state(const Checkpoint *found, const JobSettings *settings, bool is_leader,
                          TrainState *state)
{
    const json_t *saved = found->dir.state, *join = json_object_get(saved, "join");
    state->step = json_get_count(saved, "step");
    guard_events_restore(&state->guard, json_object_get(saved, "guard"));
    state->examples = json_get_count(saved, "examples") + state->guard.skipped;
    state->tokens = json_get_count(saved, "tokens");
    state->seconds = json_number_value(json_object_get(saved, "seconds"));
    state->synthetic = json_is_true(json_object_get(found->dir.model, "synthetic"));
    for (JoinCount what = 0; is_leader && what < JOIN_COUNTS; what++)
        state->joined_before[what] = json_get_count(join, JOIN_COUNT_NAMES[what]);
    state->cut_crosses = is_leader ? json_get_count(saved, "cut_crosses") : 0;
    if (settings->keeps_best && !found->has_other_fields)
        best_checkpoint_restore(&state->best, json_object_get(saved, "selection"));
}

/* The other processes follow the leader's --continue. */
static bool check_model(Checkpoint *found, const Learner *learner, bool is_leader, Error *error)
{
    const JobSettings *settings = learner->settings;
    if (!metadata_follow_value_rules(found->dir.model, learner->model, error) ||
        !metadata_check_task(found->dir.model, settings->config, error))
        return checkpoint_refuse(found, error);
    Error difference;
    if (metadata_check(found->dir.model, learner->model, &difference))
        return true;
    if (settings->task->carry_over && (settings->flags.may_continue || !is_leader)) {
        found->has_other_fields = true;
        return true;
    }
    *error = difference;
    checkpoint_refuse(found, error);
    if (settings->task->carry_over)
        error_hint(error, "To add or drop fields, and keep the position and the other weights, add "
                          "--continue. " START_OVER);
    return false;
}

static bool load_model(const Checkpoint *found, Learner *learner, Error *error)
{
    if (!found->has_other_fields)
        return model_load(learner->model, &found->dir, error);
    if (learner->settings->task->carry_over(learner->model, &found->dir, &learner->devices, error))
        return true;
    return checkpoint_refuse(found, error);
}

bool checkpoint_restore(Checkpoint *found, Learner *learner, TrainState *state, bool is_leader,
                        Error *error)
{
    const json_t *saved = found->dir.state;
    Model *model = learner->model;
    if (!check_model(found, learner, is_leader, error))
        return false;
    metadata_copy_layout(found->dir.model, model);
    restore_state(found, learner->settings, is_leader, state);
    optimizer_restore(&learner->optimizer, learner->devices.chosen,
                      json_object_get(saved, "optimizer"), state->step);

    /* If the clock has changed its unit, every row counts as seen just now. A clock of 0 is set by
     * the first time in the data. */
    bool by_time = learner->settings->ages_by_time;
    bool same_unit = json_is_true(json_object_get(saved, "ages_by_time")) == by_time;
    if (same_unit)
        learner->clock = json_get_count(saved, "clock");
    else
        learner->clock = by_time ? 0 : learner_step(learner);
    model_restamp_tables(model, learner->clock);
    if (!load_model(found, learner, error))
        return false;
    if (!same_unit)
        model_restamp_tables(model, learner->clock);
    return !is_leader || restore_accumulator(learner, state->totals, &found->dir.optimizer, error);
}

/* Runs on the writer thread. The sources commit their offsets only once the checkpoint is
 * durable. */
static bool commit_checkpoint(void *context, Error *error)
{
    const Saving *saving = context;
    uint64_t checksum;
    if (!model_dir_finish(saving->output->draft.text, saving->model, saving->state, saving->files,
                          &checksum, error) ||
        !output_commit(saving->output, saving->step, &saving->retention, error))
        return false;
    loader_commit(saving->loader, json_object_get(saving->state, "position"));
    return true;
}

static json_t *describe_state(const Learner *learner, json_t *position)
{
    const JobSettings *settings = learner->settings;
    const TrainState *state = learner->state;
    json_t *saved =
        json_pack("{si so so so so sb so so so}", "version", MODEL_DIR_VERSION, "step",
                  json_count(state->step), "examples", json_count(state_trained(state)), "seconds",
                  json_measure(state->seconds), "clock", json_count(state->clock), "ages_by_time",
                  settings->ages_by_time, "optimizer",
                  optimizer_save(&learner->optimizer, learner->devices.chosen), "settings",
                  config_to_json(settings->config), "position", position);
    json_object_set_new(saved, "guard", guard_events_describe(settings, &state->guard));
    if (settings->task->counts_tokens)
        json_object_set_new(saved, "tokens", json_count(state->tokens));
    if (settings->keeps_best)
        json_object_set_new(saved, "selection", best_checkpoint_save(&state->best));
    if (state->counters.cut_crosses)
        json_object_set_new(saved, "cut_crosses", json_count(state->counters.cut_crosses));
    if (settings->config->data.clicks.count)
        json_object_set_new(saved, "join", counters_describe_join(&state->counters));
    return saved;
}

bool checkpoint_begin(CheckpointWriter *writer, json_t *position, const Bytes *pending,
                      const Bytes *guard, Error *error)
{
    Snapshots *snapshots = writer->snapshots;
    const Learner *learner = snapshots->learner;
    const TrainState *state = learner->state;
    Saving *saving = writer->saving = memory_allocate(1, sizeof *saving);
    *saving = (Saving){.output = snapshots->output,
                       .loader = snapshots->loader,
                       .step = state->step,
                       .model = snapshots_describe_model(snapshots),
                       .state = describe_state(learner, position),
                       .files = learner->model->files,
                       .retention = state->best.retention};

    /* The snapshot copies these tensors, and does not write to them. */
    ManifestEntry extras[MOST_LABELS * METRIC_CONTENTS + 2];
    size_t count =
        list_accumulators((MetricAccumulator *)state->totals, learner->model->outputs, extras);
    if (pending->size)
        extras[count++] =
            (ManifestEntry){PENDING, ELEMENT_I64,   FLAT,
                            true,    pending->data, .rows = pending->size / sizeof(uint64_t)};
    if (guard->size)
        extras[count++] =
            (ManifestEntry){GUARD_TENSOR, ELEMENT_I64, FLAT,
                            true,         guard->data, .rows = guard->size / sizeof(uint64_t)};
    SnapshotOptions options = {DRAFT_CHECKPOINT, false, extras, count, commit_checkpoint, saving};
    saving->snapshot = snapshot_begin(snapshots, &options, error);
    return saving->snapshot;
}

bool checkpoint_pump(CheckpointWriter *writer, Error *error)
{
    if (!writer->saving || !snapshot_pump(writer->saving->snapshot))
        return true;
    return checkpoint_finish(writer, error);
}

bool checkpoint_finish(CheckpointWriter *writer, Error *error)
{
    Saving *saving = writer->saving;
    if (!saving)
        return true;
    Error ignored;
    bool saved = saving->snapshot && snapshot_finish(saving->snapshot, error);
    if (saved)
        writer->saved_at = clock_seconds();
    else
        path_remove(writer->snapshots->output->draft.text, &ignored);
    json_decref(saving->model);
    json_decref(saving->state);
    free(saving);
    writer->saving = NULL;
    return saved;
}
