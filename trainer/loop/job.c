#include "trainer/loop/job.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/sources/sources.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/checkpoint/publisher.h"
#include "trainer/distributed/process_group.h"
#include "trainer/model/ctr/warm_start.h"
#include "trainer/model/io/metadata.h"
#include "trainer/model/text/pretrained.h"
#include "trainer/model/text/text.h"
#include "trainer/tasks/text/data_scan.h"
#include "trainer/tasks/text/model_init.h"
#include "trainer/telemetry/history.h"
#include "trainer/telemetry/monitor.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A mistyped test file should not come to light after a night of training, nor after --fresh. */
static bool check_inputs(const Config *config, bool *endless, bool *once, Error *error)
{
    if (!config->data.train.count) {
        error_usage(error, "there is nothing to train on");
        return error_hint(error, "Set data.train, or see `pipeline --help`.");
    }
    if (config->data.dev.count && config->data.dev_share > 0)
        return error_usage(error, "data.dev and data.dev_share are both set");
    Inputs inputs = {0};
    bool valid = sources_expand(&config->data.train, config, true, &inputs, error);
    *endless = config->data.follow;
    for (size_t i = 0; i < inputs.count; i++) {
        *endless |= inputs.items[i].endless;
        *once |= inputs.items[i].once;
    }
    for (size_t i = 0; i < 2; i++) {
        inputs_free(&inputs);
        valid = valid && sources_expand(i ? &config->data.test : &config->data.dev, config, false,
                                        &inputs, error);
    }
    inputs_free(&inputs);
    return valid;
}

/* A history costs 8 bytes a row, half again on a linear model, so it is kept only where evicting is
 * to be expected. A GPU's weights are not on the host to be judged by, so it always has one. */
static bool create_model(Job *job, json_t *files, bool endless, Error *error)
{
    const Config *config = job->config;
    Interval life = config->table.evict_after;
    Training training = {.seed = config->job.seed};
    memcpy(training.rules, job->optimizer.rules, sizeof training.rules);
    training.policy =
        (TablePolicy){.max_memory = config->table.max_memory ? config->table.max_memory
                                                             : machine_memory() / 4 * 3,
                      .evict_after = life.steps ? life.steps : (uint64_t)ceil(life.seconds),
                      .admit_after = (uint32_t)config->table.admit_after,
                      .by_score = config->table.evict_by == EVICT_BY_SCORE};
    training.policy.history = endless || config->table.max_memory || training.policy.evict_after ||
                              training.policy.by_score || !job->devices.chosen->is_host;
    if (config->table.max_memory > machine_memory())
        log_warning("table.max_memory is more than the %" PRIu64 " MB that this process may use",
                    machine_memory() >> 20);

    process_group_adjust(job, &training);

    Device *device = job->devices.chosen;
    tape_init(&job->pass.tape, device);
    return (job->pass.model = job->model =
                model_create(config, files, &training, &job->devices, error)) &&
           (job->accumulator = device->allocate(
                device, model_label_count(job->model) * sizeof(MetricAccumulator), error));
}

static bool start_from_model(Job *job, const char *path, Error *error)
{
    Path inner = path_join(path, "model");
    ModelDir dir = {0};
    bool started =
        model_dir_open(&dir, file_exists(inner.text) ? inner.text : path, false, error) &&
        model_warm_start(job->model, &dir, &job->devices, error);
    model_dir_close(&dir);
    for (size_t i = 0; i < MOST_LABELS; i++)
        job->model->towers[i].output_bias = NULL; /* it has been learned already */
    if (started)
        log_info("starting from the weights of %s", path);
    return started || error_prefix(error, "model.init");
}

static bool start_from_pretrained(Job *job, Error *error)
{
    ModelDir dir = {0};
    Path folder;
    bool started = model_init_open(job->config, &dir, &folder, error) &&
                   (pretrained_import(job->model, &dir, folder.text, true, error) ||
                    error_prefix(error, "model.init"));
    model_dir_close(&dir);
    if (started)
        log_info("starting from the weights of %s", job->config->model.init);
    return started;
}

/* A click model has its first weights already. */
static bool set_first_weights(Job *job, Error *error)
{
    const Model *model = job->model;
    if (job->config->model.init)
        return model->text ? start_from_pretrained(job, error)
                           : start_from_model(job, job->config->model.init, error);
    for (size_t i = 0; model->text && i < model->parameter_count; i++)
        text_model_initialise(model, &model->parameters[i]);
    return true;
}

static bool start_reading(Job *job, JobFlags flags, const Found *found, Error *error)
{
    job->decoding = (Decoding){.config = job->config, .schema = &job->model->schema};
    if (job->model->text) {
        job->codec = job->model->text->codec;
        job->codec.counts = job->counts;
        job->decoding.codec = &job->codec.codec;
    }
    LoaderOptions loading = reading_for(job->model, &job->decoding, &job->config->data.train);
    reading_set_training(&loading);
    loading.schedule.may_continue = flags.may_continue;
    Bytes pending = {0};
    loading.saved = json_object_get(found->dir.state, "position");
    loading.pending = &pending;
    process_group_divide(job, &loading);
    job->loader =
        checkpoint_read_pending(found, &pending, error) ? loader_open(&loading, error) : NULL;
    bytes_free(&pending);
    if (!job->loader)
        return false;
    job->synthetic |= inputs_are_synthetic(loader_inputs(job->loader));
    return true;
}

static bool find_start(Job *job, JobFlags flags, Found *found, Error *error)
{
    return output_open(&job->output, job->config, error) &&
           (flags.fresh || checkpoint_find(&job->output, flags.from, found, error));
}

/* The folder is changed only once nothing stands in the way of training. A schedule that has run
 * its course starts again for new inputs. */
static bool resume_or_begin(Job *job, JobFlags flags, const Found *found, Error *error)
{
    Optimizer *optimizer = &job->optimizer;
    const json_t *state = found->dir.state;
    bool ready = (state ? checkpoint_restore(job, found, error) : set_first_weights(job, error)) &&
                 start_reading(job, flags, found, error) &&
                 (!flags.fresh || output_clear(&job->output, error)) &&
                 (!state || output_adopt(&job->output, found->folder.text, job->step,
                                         &job->best.retention, error));
    if (ready && state)
        checkpoint_announce(job, found);
    if (flags.may_continue && optimizer->length && !job->config->train.max_steps &&
        job->step >= optimizer->origin + optimizer->length)
        optimizer->origin = job->step;
    return ready;
}

/* The leader has made the folder ready, and says where in it to start. */
static bool follow_leader(Job *job, Error *error)
{
    Found found = {0};
    job->output = output_at(job->config);
    uint64_t step = 0, origin = 0;
    bool resumes = false, ready = process_group_await_start(job, &resumes, &step, &origin, error);
    found.folder = output_checkpoint(&job->output, step);
    if (ready && resumes)
        ready = model_dir_open(&found.dir, found.folder.text, true, error) &&
                checkpoint_restore(job, &found, error);
    else if (ready)
        ready = set_first_weights(job, error);
    job->optimizer.origin = origin;
    ready = ready && (process_group_is_server(job) ||
                      start_reading(job, (JobFlags){.may_continue = true}, &found, error));
    model_dir_close(&found.dir);
    return ready;
}

static bool lead(Job *job, JobFlags flags, Found *found, Error *error)
{
    const Config *config = job->config;
    if ((!job->model->text && !find_start(job, flags, found, error)) ||
        (config->job.metrics_listen && !(job->monitor = monitor_open(config, error))) ||
        !resume_or_begin(job, flags, found, error))
        return false;
    uint64_t bad = loader_position(job->loader)->totals[TRAINED].bad;
    return jsonl_log_open(&job->metrics, path_join(config->job.output, "metrics.jsonl").text,
                          job->step, error) &&
           jsonl_log_open(&job->rejects, path_join(config->job.output, "rejects.jsonl").text, bad,
                          error) &&
           publisher_open(job, error);
}

static bool measure_schedule(Job *job, const Decoding *decoding, bool is_unrepeatable, Error *error)
{
    if (!optimizer_lacks_length(&job->optimizer))
        return true;
    if (is_unrepeatable) {
        log_info("without train.max_steps there is no telling how long this input lasts, so the "
                 "rate will not fall to zero");
        return true;
    }
    bool counted = data_scan_count_steps(job->config, decoding, &job->optimizer.length, error);
    job->optimizer.length *= job->config->train.epochs;
    return counted;
}

/* Real data that do not suit what was learned from generated ones call for a fresh start. */
static bool read_ahead(Job *job, const Found *found, bool is_unrepeatable, Error *error)
{
    const json_t *saved = found->dir.state ? found->dir.model : NULL;
    if (saved && !metadata_check(saved, job->model, error))
        return checkpoint_refuse(found, error);
    Decoding decoding = {job->config, &job->model->schema, .codec = &job->model->text->codec.codec};
    return (measure_schedule(job, &decoding, is_unrepeatable, error) &&
            data_scan_check_held_out(&decoding, error)) ||
           (json_is_true(json_object_get(saved, "synthetic")) && *error->message &&
            checkpoint_refuse(found, error));
}

/* A text model's shape, labels and tokenizer are settled once, and from then on are its
 * checkpoints'. */
static bool create_text_model(Job *job, JobFlags flags, Found *found, bool is_unrepeatable,
                              Error *error)
{
    const Config *config = job->config;
    json_t *files = NULL;
    if (config->publish.every > 0)
        return error_usage(
            error,
            "publish.every is for click models; `serve` follows a text job's model/ by itself");
    if (!process_group_is_leader(job))
        files = process_group_await_blueprint(job, error);
    else if (!model_check_type(config, error) || !find_start(job, flags, found, error))
        return false;
    else if (found->dir.state && !metadata_check_task(found->dir.model, config, error))
        return checkpoint_refuse(found, error);
    else
        files = found->dir.state ? json_incref(found->dir.files) : model_init_files(config, error);
    bool created =
        files && create_model(job, files, false, error) &&
        (!process_group_is_leader(job) || read_ahead(job, found, is_unrepeatable, error));
    json_decref(files);
    if (created && process_group_is_leader(job))
        process_group_send_blueprint(job);
    return created;
}

static bool open_job(Job *job, JobFlags flags, Error *error)
{
    const Config *config = job->config;
    bool endless = false, once = false;
    Found found = {0};
    bool opened =
        process_group_open(job, error) &&
        (process_group_is_server(job) || check_inputs(config, &endless, &once, error)) &&
        process_group_choose_shard(job, endless || once, error) &&
        devices_open(&job->devices, model_device_options(config, process_group_gpu(job)), error) &&
        optimizer_init(&job->optimizer, config, job->devices.chosen, error) &&
        (config_is_text(config) ? create_text_model(job, flags, &found, endless || once, error)
                                : create_model(job, NULL, endless, error)) &&
        process_group_choose_strategy(job, error) &&
        (process_group_is_leader(job) ? lead(job, flags, &found, error)
                                      : follow_leader(job, error)) &&
        (config->publish.every == 0 || !process_group_holds_rows(job) ||
         dirty_rows_open(job->changes, job->model, error)) &&
        process_group_start(job, error);
    model_dir_close(&found.dir);
    return opened;
}

Job *job_open(const Config *config, JobFlags flags, Error *error)
{
    Job *job = memory_allocate(1, sizeof *job);
    *job = (Job){.config = config,
                 .totals = memory_allocate(MOST_LABELS, sizeof(MetricAccumulator)),
                 .epoch = 1,
                 .progress = NAN,
                 .saved_at = clock_seconds()};
    if (open_job(job, flags, error))
        return job;
    job_close(job, error);
    return NULL;
}

void job_close(Job *job, const Error *failure)
{
    if (!job)
        return;
    Error ignored;
    Device *device = job->devices.chosen;
    process_group_fail(job, failure);
    checkpoint_finish(job, &ignored);
    publisher_close(job->publisher);
    monitor_close(job->monitor);
    history_close(job->history);
    feature_stats_free(&job->stats);
    if (job->accumulator) /* the device may still be copying a batch out of the ring */
        device->download(device, job->totals, job->accumulator, sizeof(double));
    process_group_close(job);
    dirty_rows_close(job->changes);
    loader_close(job->loader);
    jsonl_log_close(&job->metrics);
    jsonl_log_close(&job->rejects);
    pass_free(&job->pass);
    model_destroy(job->model);
    if (job->accumulator)
        device->release(device, job->accumulator);
    optimizer_free(&job->optimizer, device);
    devices_close(&job->devices);
    output_close(&job->output);
    json_decref(job->best.last);
    free(job->totals);
    free(job);
}

const char *const PHASE_NAMES[PHASES] = {"reading",    "waiting",       "table",
                                         "arithmetic", "communicating", "upkeep"};

double job_spend(Job *job, Phase phase)
{
    double now = clock_seconds(), *spent = job->spent;
    double idle = spent[PHASE_WAITING] + spent[PHASE_COMMUNICATING];
    spent[PHASE_WAITING] = job->loader ? loader_slept(job->loader) : 0;
    spent[PHASE_COMMUNICATING] = process_group_seconds_waited(job);
    idle = spent[PHASE_WAITING] + spent[PHASE_COMMUNICATING] - idle;
    spent[phase] += MAXIMUM(now - job->spent_until - idle, 0);
    return job->spent_until = now;
}

Counters job_count(const Job *job)
{
    Counters counters = {.bad =
                             job->loader ? loader_position(job->loader)->totals[TRAINED].bad : 0};
    const uint64_t *joined = job->loader ? loader_join_counts(job->loader) : NULL;
    for (JoinCount what = 0; joined && what < JOIN_COUNTS; what++)
        counters.joined[what] = job->joined_before[what] + joined[what];
    for (Group group = 0; process_group_holds_rows(job) && group < GROUPS; group++) {
        const Table *table = job->model->embeddings[group].table;
        if (!table)
            continue;
        counters.ids += table->count;
        counters.bytes += table_bytes(table);
        counters.evicted_by_age += table->evicted_by_age;
        counters.evicted_at_limit += table->evicted_at_limit;
        counters.changed += job->changes[group].changed_count;
        counters.removed += job->changes[group].removed.size / sizeof(uint64_t);
    }
    return counters;
}

bool job_read_metrics(Job *job, Error *error)
{
    size_t labels = model_label_count(job->model);
    Device *device = job->devices.chosen;
    device->download(device, job->totals, job->accumulator, labels * sizeof(MetricAccumulator));
    job->counters = job_count(job);
    if (!process_group_gather(job, error) || !device->is_healthy(device, error))
        return false;
    double loss = 0;
    for (size_t i = 0; i < labels; i++)
        loss += job->totals[i].loss;
    if (isfinite(loss))
        return true;
    error_set(error, "the loss is no longer finite by step %" PRIu64 ", so nothing more was saved",
              job->step);
    return error_hint(error,
                      "Lower the learning rate and run again, to go on from the last checkpoint.");
}

json_t *job_describe_model(Job *job)
{
    Model *model = job->model;
    const char *format = model->format ? NULL : loader_layout(job->loader, &model->columns);
    if (format)
        model->format = string_copy(format);
    json_t *description = metadata_of(model);
    json_object_set_new(description, "step", json_count(job->step));
    if (job->synthetic)
        json_object_set_new(description, "synthetic", json_true());
    return description;
}
