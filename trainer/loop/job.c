#include "trainer/loop/job.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/sources/sources.h"
#include "trainer/tasks/text/model_init.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/model/io/metadata.h"
#include "trainer/model/ctr/warm_start.h"
#include "trainer/model/text/pretrained.h"
#include "trainer/model/text/text.h"
#include "trainer/telemetry/monitor.h"
#include "trainer/checkpoint/publisher.h"
#include "trainer/telemetry/history.h"
#include "trainer/tasks/text/data_scan.h"
#include "trainer/distributed/process_group.h"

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
                      .by_score = config_is(config->table.evict_by, "score")};
    training.policy.history = endless || config->table.max_memory || training.policy.evict_after ||
                              training.policy.by_score || !job->devices.chosen->is_host;
    if (config->table.max_memory > machine_memory())
        log_warning("table.max_memory is more than the %" PRIu64 " MB that this process may use",
                    machine_memory() >> 20);

    team_adjust(job, &training);

    Device *device = job->devices.chosen;
    tape_init(&job->pass.tape, device);
    return (job->pass.model = job->model =
                model_create(config, files, &training, &job->devices, error)) &&
           (job->tally =
                device->allocate(device, model_label_count(job->model) * sizeof(Tally), error));
}

static bool start_from_model(Job *job, const char *path, Error *error)
{
    Path inner = path_join(path, "model");
    Bundle bundle = {0};
    bool started =
        bundle_open(&bundle, file_exists(inner.text) ? inner.text : path, false, error) &&
        model_grow_from(job->model, &bundle, &job->devices, error);
    bundle_close(&bundle);
    for (size_t i = 0; i < MOST_LABELS; i++)
        job->model->towers[i].output_bias = NULL; /* it has been learned already */
    if (started)
        log_info("starting from the weights of %s", path);
    return started || error_prefix(error, "model.init");
}

static bool start_from_pretrained(Job *job, Error *error)
{
    Bundle bundle = {0};
    Path folder;
    bool started = blueprint_open_init(job->config, &bundle, &folder, error) &&
                   (pretrained_import(job->model, &bundle, folder.text, true, error) ||
                    error_prefix(error, "model.init"));
    bundle_close(&bundle);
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
    Reading reading = reading_for(job->model, &job->decoding, &job->config->data.train);
    reading_set_training(&reading);
    reading.dealing.may_continue = flags.may_continue;
    Bytes pending = {0};
    reading.saved = json_object_get(found->bundle.state, "position");
    reading.pending = &pending;
    team_divide(job, &reading);
    job->reader =
        checkpoint_read_pending(found, &pending, error) ? reader_open(&reading, error) : NULL;
    bytes_free(&pending);
    if (!job->reader)
        return false;
    job->synthetic |= inputs_are_synthetic(reader_inputs(job->reader));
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
    const json_t *state = found->bundle.state;
    bool ready = (state ? checkpoint_restore(job, found, error) : set_first_weights(job, error)) &&
                 start_reading(job, flags, found, error) &&
                 (!flags.fresh || output_clear(&job->output, error)) &&
                 (!state || output_adopt(&job->output, found->folder.text, job->step,
                                         &job->selection.keeping, error));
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
    bool resumes = false, ready = team_await_start(job, &resumes, &step, &origin, error);
    found.folder = output_checkpoint(&job->output, step);
    if (ready && resumes)
        ready = bundle_open(&found.bundle, found.folder.text, true, error) &&
                checkpoint_restore(job, &found, error);
    else if (ready)
        ready = set_first_weights(job, error);
    job->optimizer.origin = origin;
    ready = ready && (team_is_server(job) ||
                      start_reading(job, (JobFlags){.may_continue = true}, &found, error));
    bundle_close(&found.bundle);
    return ready;
}

static bool lead(Job *job, JobFlags flags, Found *found, Error *error)
{
    const Config *config = job->config;
    if ((!job->model->text && !find_start(job, flags, found, error)) ||
        (config->job.metrics_listen && !(job->monitor = monitor_open(config, error))) ||
        !resume_or_begin(job, flags, found, error))
        return false;
    uint64_t bad = reader_position(job->reader)->totals[TRAINED].bad;
    return journal_open(&job->metrics, path_join(config->job.output, "metrics.jsonl").text,
                        job->step, error) &&
           journal_open(&job->rejects, path_join(config->job.output, "rejects.jsonl").text, bad,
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
    bool counted = survey_count_steps(job->config, decoding, &job->optimizer.length, error);
    job->optimizer.length *= job->config->train.epochs;
    return counted;
}

/* Real data that do not suit what was learned from generated ones call for a fresh start. */
static bool read_ahead(Job *job, const Found *found, bool is_unrepeatable, Error *error)
{
    const json_t *saved = found->bundle.state ? found->bundle.model : NULL;
    if (saved && !description_check(saved, job->model, error))
        return checkpoint_refuse(found, error);
    Decoding decoding = {job->config, &job->model->schema, .codec = &job->model->text->codec.codec};
    return (measure_schedule(job, &decoding, is_unrepeatable, error) &&
            survey_check_held_out(&decoding, error)) ||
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
    if (!team_is_leader(job))
        files = team_await_blueprint(job, error);
    else if (!model_check_type(config, error) || !find_start(job, flags, found, error))
        return false;
    else if (found->bundle.state && !description_check_task(found->bundle.model, config, error))
        return checkpoint_refuse(found, error);
    else
        files =
            found->bundle.state ? json_incref(found->bundle.files) : blueprint_draw(config, error);
    bool created = files && create_model(job, files, false, error) &&
                   (!team_is_leader(job) || read_ahead(job, found, is_unrepeatable, error));
    json_decref(files);
    if (created && team_is_leader(job))
        team_send_blueprint(job);
    return created;
}

static bool open_job(Job *job, JobFlags flags, Error *error)
{
    const Config *config = job->config;
    bool endless = false, once = false;
    Found found = {0};
    bool opened =
        team_open(job, error) &&
        (team_is_server(job) || check_inputs(config, &endless, &once, error)) &&
        team_choose_shard(job, endless || once, error) &&
        devices_open(&job->devices, config, team_gpu(job), error) &&
        optimizer_init(&job->optimizer, config, job->devices.chosen, error) &&
        (config_is_text(config) ? create_text_model(job, flags, &found, endless || once, error)
                                : create_model(job, NULL, endless, error)) &&
        team_choose_method(job, error) &&
        (team_is_leader(job) ? lead(job, flags, &found, error) : follow_leader(job, error)) &&
        (config->publish.every == 0 || !team_holds_rows(job) ||
         changes_open(job->changes, job->model, error)) &&
        team_start(job, error);
    bundle_close(&found.bundle);
    return opened;
}

Job *job_open(const Config *config, JobFlags flags, Error *error)
{
    Job *job = memory_allocate(1, sizeof *job);
    *job = (Job){.config = config,
                 .tallied = memory_allocate(MOST_LABELS, sizeof(Tally)),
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
    team_fail(job, failure);
    checkpoint_finish(job, &ignored);
    publisher_close(job->publisher);
    monitor_close(job->monitor);
    course_close(job->course);
    sightings_free(&job->sightings);
    if (job->tally) /* the device may still be copying a batch out of the ring */
        device->download(device, job->tallied, job->tally, sizeof(double));
    team_close(job);
    changes_close(job->changes);
    reader_close(job->reader);
    journal_close(&job->metrics);
    journal_close(&job->rejects);
    pass_free(&job->pass);
    model_destroy(job->model);
    if (job->tally)
        device->release(device, job->tally);
    optimizer_free(&job->optimizer, device);
    devices_close(&job->devices);
    output_close(&job->output);
    json_decref(job->selection.last);
    free(job->tallied);
    free(job);
}

const char *const PHASE_NAMES[PHASES] = {"reading",    "waiting",       "table",
                                         "arithmetic", "communicating", "upkeep"};

double job_spend(Job *job, Phase phase)
{
    double now = clock_seconds(), *spent = job->spent;
    double idle = spent[PHASE_WAITING] + spent[PHASE_COMMUNICATING];
    spent[PHASE_WAITING] = job->reader ? reader_slept(job->reader) : 0;
    spent[PHASE_COMMUNICATING] = team_seconds_waited(job);
    idle = spent[PHASE_WAITING] + spent[PHASE_COMMUNICATING] - idle;
    spent[phase] += MAXIMUM(now - job->spent_until - idle, 0);
    return job->spent_until = now;
}

Census job_count(const Job *job)
{
    Census census = {.bad = job->reader ? reader_position(job->reader)->totals[TRAINED].bad : 0};
    const uint64_t *joined = job->reader ? reader_join_counts(job->reader) : NULL;
    for (JoinCount what = 0; joined && what < JOIN_COUNTS; what++)
        census.joined[what] = job->joined_before[what] + joined[what];
    for (Group group = 0; team_holds_rows(job) && group < GROUPS; group++) {
        const Table *table = job->model->embeddings[group].table;
        if (!table)
            continue;
        census.ids += table->count;
        census.bytes += table_bytes(table);
        census.evicted_by_age += table->evicted_by_age;
        census.evicted_at_limit += table->evicted_at_limit;
        census.changed += job->changes[group].changed_count;
        census.removed += job->changes[group].removed.size / sizeof(uint64_t);
    }
    return census;
}

bool job_read_tally(Job *job, Error *error)
{
    size_t labels = model_label_count(job->model);
    Device *device = job->devices.chosen;
    device->download(device, job->tallied, job->tally, labels * sizeof(Tally));
    job->census = job_count(job);
    if (!team_gather(job, error) || !device->is_healthy(device, error))
        return false;
    double loss = 0;
    for (size_t i = 0; i < labels; i++)
        loss += job->tallied[i].loss;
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
    const char *format = model->format ? NULL : reader_layout(job->reader, &model->columns);
    if (format)
        model->format = string_copy(format);
    json_t *description = description_of(model);
    json_object_set_new(description, "step", json_count(job->step));
    if (job->synthetic)
        json_object_set_new(description, "synthetic", json_true());
    return description;
}
