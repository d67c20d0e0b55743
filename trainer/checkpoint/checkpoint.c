#include "trainer/checkpoint/checkpoint.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/checkpoint/metric_tensors.h"
#include "trainer/model/io/load.h"
#include "trainer/model/io/metadata.h"
#include "trainer/telemetry/guard_events.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define PENDING "join.pending"
#define START_OVER "To start over, add --fresh. Or set another job.output."

typedef struct Saving {
    const Output *output;
    DataLoader *loader;
    uint64_t step;
    json_t *model, *state;
    const json_t *files;
    Retention retention;
    uint64_t exported; /* the step that the exporter may be reading, or NO_STEP */
    Snapshot *snapshot;

    /* The JSON files of each challenger that is being written. */
    const Snapshots *snapshots;
    struct {
        json_t *model, *state;
        bool has_diverged;
    } challengers[MOST_CHALLENGERS];
} Saving;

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
static const char *find_invalid_entry(const json_t *state, bool has_position)
{
    enum { SMALLEST_SPLIT = 1024 }; /* as for data.split_size; each piece of a file is an input */
    const json_t *position = json_object_get(state, "position");
    uint64_t split = json_get_count(position, "split_size");
    uint64_t step = json_get_count(state, "step"), first = json_get_count(state, "first_step");
    if (!is_count(state, "step"))
        return "step";
    if (first > step)
        return "first_step";
    if (!is_count(state, "examples"))
        return "examples";
    if (has_position && (!json_is_object(position) || (split && split < SMALLEST_SPLIT)))
        return "position";
    if (!optimizer_can_restore(json_object_get(state, "optimizer"), step - first))
        return "optimizer";
    return NULL;
}

static bool refuse_entry(const char *folder, const char *entry, Error *error)
{
    return error_set(error, "%s is damaged: \"%s\" is missing or out of range",
                     path_join(folder, STATE_JSON).text, entry);
}

static bool open_folder(ModelDir *dir, const char *folder, bool has_position, Partition summed,
                        Error *error)
{
    if (!model_dir_open_share(dir, folder, summed, error))
        return false;
    const char *invalid = find_invalid_entry(dir->state, has_position);
    return !invalid || refuse_entry(folder, invalid, error);
}

static bool open_challengers(Checkpoint *found, Partition summed, Error *error)
{
    const char *folder = found->folder.text, *name;
    json_t *entry;
    if (!config_is_challenger_name(checkpoint_champion(found)))
        return refuse_entry(folder, "champion", error);
    json_object_foreach (json_object_get(found->dir.state, "challengers"), name, entry) {
        if (json_get_count(entry, "diverged_at"))
            continue;
        if (found->challenger_count == MOST_CHALLENGERS || !config_is_challenger_name(name))
            return refuse_entry(folder, "challengers", error);
        SavedChallenger *saved = &found->challengers[found->challenger_count++];
        snprintf(saved->name, sizeof saved->name, "%s", name);
        Path own = output_challenger(folder, name);
        if (!open_folder(&saved->dir, own.text, false, summed, error))
            return false;
        if (json_get_count(saved->dir.state, "step") != json_get_count(found->dir.state, "step"))
            return refuse_entry(own.text, "step", error);
    }
    return true;
}

bool checkpoint_open(Checkpoint *found, Partition summed, Error *error)
{
    if (open_folder(&found->dir, found->folder.text, true, summed, error) &&
        open_challengers(found, summed, error))
        return true;
    checkpoint_close(found);
    return false;
}

void checkpoint_close(Checkpoint *found)
{
    model_dir_close(&found->dir);
    while (found->challenger_count)
        model_dir_close(&found->challengers[--found->challenger_count].dir);
}

const char *checkpoint_champion(const Checkpoint *found)
{
    const char *name = json_get_string(found->dir.state, "champion");
    return *name ? name : BASE_MODEL;
}

static size_t find_challenger(const Checkpoint *found, const char *name)
{
    size_t index = 0;
    while (index < found->challenger_count && strcmp(found->challengers[index].name, name) != 0)
        index++;
    return index;
}

const ModelDir *checkpoint_challenger(const Checkpoint *found, const char *name)
{
    size_t index = find_challenger(found, name);
    return index < found->challenger_count ? &found->challengers[index].dir : NULL;
}

/* Only the champion's state.json has these entries. */
void checkpoint_promote(Checkpoint *found, const char *name)
{
    static const char *const OF_JOB[] = {"position", "challengers", "guard", "examples"};
    SavedChallenger *saved = &found->challengers[find_challenger(found, name)];
    ModelDir promoted = saved->dir;
    for (size_t i = 0; i < COUNT_OF(OF_JOB); i++)
        json_object_set(promoted.state, OF_JOB[i], json_object_get(found->dir.state, OF_JOB[i]));
    snprintf(saved->name, sizeof saved->name, "%s", checkpoint_champion(found));
    saved->dir = found->dir;
    found->dir = promoted;
    found->demoted = &saved->dir;
}

static bool restore_accumulator(const Learner *learner, MetricAccumulator *totals,
                                const TensorFile *file, Error *error)
{
    ManifestEntry entries[MOST_METRIC_TENSORS];
    size_t count = metric_tensors_list(totals, learner->model->outputs, entries);
    if (!metric_tensors_read(file, entries, count, error))
        return false;
    Device *device = learner->devices.chosen;
    device->upload(device, learner->accumulator, totals, learner->model->outputs * sizeof *totals);
    return true;
}

bool checkpoint_read_pending(const Checkpoint *found, Bytes *pending, Error *error)
{
    const TensorFile *file = found->demoted ? &found->demoted->optimizer : &found->dir.optimizer;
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
    if (found->best == BEST_ONLY_IN_MODEL)
        state->best.damaged = state->best.retention.model;
    if (found->best == BEST_LOST) {
        state->best.retention.model = state->best.evaluated = 0;
        state->best.owes_evaluation = settings->keeps_best;
    }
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
    learner_set_first_step(learner, json_get_count(saved, "first_step"));
    optimizer_restore(&learner->optimizer, learner->devices.chosen,
                      json_object_get(saved, "optimizer"), learner_step(learner));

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

/* Runs on the writer thread, and reads of the challengers only what never changes. */
static bool finish_challengers(Saving *saving, Error *error)
{
    const Snapshots *snapshots = saving->snapshots;
    const Challengers *challengers = snapshots->learner->challengers;
    if (!challenger_writers_check(&snapshots->challengers, error))
        return false;
    for (size_t i = 0; i < challengers_count(challengers); i++) {
        const Challenger *challenger = challengers->items[i];
        __typeof__(*saving->challengers) *own = &saving->challengers[i];
        if (!own->model)
            continue;
        if (!challenger_files_finish(saving->output->draft.text, challengers, i,
                                     snapshots->holder_sums, own->model, own->state,
                                     &own->has_diverged, error))
            return false;
        if (own->has_diverged)
            json_object_set_new(
                json_object_get(json_object_get(saving->state, "challengers"), challenger->name),
                "diverged_at", json_count(saving->step));
    }
    return true;
}

static bool seal_draft(Saving *saving, Error *error)
{
    const Snapshots *snapshots = saving->snapshots;
    const char *draft = saving->output->draft.text;
    uint32_t shards = parts_count_shards(snapshots->processes, snapshots->learner->model);
    uint64_t checksum;
    return finish_challengers(saving, error) &&
           parts_write_manifest(draft, snapshots->holder_sums, shards, 0, saving->model, error) &&
           model_dir_finish(draft, saving->model, saving->state, saving->files, &checksum, error);
}

/* A job of several processes leaves this to its exporter. */
static bool set_model(const Output *output, uint64_t newest, const Retention *retention,
                      Error *error)
{
    Path folder = output_checkpoint(output, output_model_step(output, newest, retention));
    return output_set_model(output, folder.text, NULL, error);
}

bool checkpoint_adopt(CheckpointWriter *writer, const Checkpoint *found, Error *error)
{
    const Output *output = writer->snapshots->output;
    const TrainState *state = writer->snapshots->learner->state;
    if (!output_adopt(output, found->folder.text, state->step, error))
        return false;
    if (!writer->snapshots->processes)
        return set_model(output, state->step, &state->best.retention, error);
    model_exporter_request(&writer->exporter, output, state->step, &state->best.retention);
    return model_exporter_pump(&writer->exporter, error);
}

/* Runs on the writer thread. The sources commit their offsets only once the checkpoint is durable.
 */
static bool commit_checkpoint(void *context, Error *error)
{
    Saving *saving = context;
    const Output *output = saving->output;
    if (!seal_draft(saving, error) || !output_commit(output, saving->step, error))
        return false;
    if (!saving->snapshots->processes &&
        !set_model(output, saving->step, &saving->retention, error))
        return false;
    if (!output_prune(output, &saving->retention, saving->exported, error))
        return false;
    loader_commit(saving->loader, json_object_get(saving->state, "position"));
    return true;
}

/* `position` is NULL for a challenger. */
static json_t *describe_state(const Learner *learner, json_t *position)
{
    const JobSettings *settings = learner->settings;
    const TrainState *state = learner->state;
    json_t *saved =
        json_pack("{si so so so so sb so so so*}", "version", MODEL_DIR_VERSION, "step",
                  json_count(state->step), "examples", json_count(state_trained(state)), "seconds",
                  json_measure(state->seconds), "clock", json_count(state->clock), "ages_by_time",
                  settings->ages_by_time, "optimizer",
                  optimizer_save(&learner->optimizer, learner->devices.chosen), "settings",
                  config_to_json(settings->config), "position", position);
    json_object_set_new(saved, "guard", guard_events_describe(settings, &state->guard));
    if (learner->first_step)
        json_object_set_new(saved, "first_step", json_count(learner->first_step));
    if (position && learner->name)
        json_object_set_new(saved, "champion", json_string(learner->name));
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

static void describe_challengers(Saving *saving, const Challengers *challengers)
{
    json_t *entries = json_object();
    json_object_set_new(saving->state, "challengers", entries);
    for (size_t i = 0; i < challengers->count; i++) {
        const Challenger *challenger = challengers->items[i];
        json_t *entry = json_pack("{sO}", "compared", challenger->compared);
        json_object_set_new(entries, challenger->name, entry);
        if (challenger->is_stopped) {
            json_object_set_new(entry, "diverged_at", json_count(challenger->diverged_at));
            continue;
        }
        saving->challengers[i].model =
            snapshots_describe_other(saving->snapshots, &challenger->learner);
        saving->challengers[i].state = describe_state(&challenger->learner, NULL);
    }
}

bool checkpoint_begin(CheckpointWriter *writer, json_t *position, const Bytes *pending,
                      const Bytes *guard, Error *error)
{
    Snapshots *snapshots = writer->snapshots;
    const Learner *learner = snapshots->learner;
    const TrainState *state = learner->state;

    /* A checkpoint of the same step replaces the files that the exporter reads. */
    if (model_exporter_step(&writer->exporter) == state->step &&
        !model_exporter_finish(&writer->exporter, error)) {
        json_decref(position);
        return false;
    }
    Saving *saving = writer->saving = memory_allocate(1, sizeof *saving);
    *saving = (Saving){.output = snapshots->output,
                       .loader = snapshots->loader,
                       .step = state->step,
                       .model = snapshots_describe_model(snapshots),
                       .state = describe_state(learner, position),
                       .files = learner->model->files,
                       .retention = state->best.retention,
                       .exported = model_exporter_step(&writer->exporter),
                       .snapshots = snapshots};
    if (learner->challengers)
        describe_challengers(saving, learner->challengers);

    /* The snapshot copies these tensors, and does not write to them. */
    ManifestEntry extras[MOST_METRIC_TENSORS + 2];
    size_t count = metric_tensors_list(state->totals, learner->model->outputs, extras);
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
    if (!writer->saving)
        return model_exporter_pump(&writer->exporter, error);
    return !snapshot_pump(writer->saving->snapshot) || checkpoint_finish(writer, error);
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
    for (size_t i = 0; i < MOST_CHALLENGERS; i++) {
        if (saved && saving->challengers[i].has_diverged)
            challengers_stop(writer->snapshots->learner->challengers, i, saving->step);
        json_decref(saving->challengers[i].model);
        json_decref(saving->challengers[i].state);
    }
    if (saved && writer->snapshots->processes)
        model_exporter_request(&writer->exporter, saving->output, saving->step, &saving->retention);
    json_decref(saving->model);
    json_decref(saving->state);
    free(saving);
    writer->saving = NULL;
    return saved && model_exporter_pump(&writer->exporter, error);
}

bool checkpoint_flush(CheckpointWriter *writer, Error *error)
{
    if (checkpoint_finish(writer, error))
        return model_exporter_finish(&writer->exporter, error);
    model_exporter_finish(&writer->exporter, &(Error){0});
    return false;
}
