#include "trainer/loop/job.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "readers/sources/sources.h"
#include "trainer/checkpoint/checkpoint_search.h"
#include "trainer/distributed/startup.h"
#include "trainer/loop/best_metric.h"
#include "trainer/loop/challenger_setup.h"
#include "trainer/model/io/metadata.h"
#include "trainer/tasks/facts.h"
#include "trainer/tasks/loading.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { PREVIEW_POLL_MICROSECONDS = 1000 };

/* What is known only while the job opens. */
typedef struct Opening {
    bool is_endless;      /* an input may never end */
    bool is_unrepeatable; /* or one cannot be read a second time */
    Checkpoint found;
} Opening;

/* A mistyped test file should come to light before a night of training, and before --fresh. */
static bool check_inputs(const Config *config, Opening *opening, Error *error)
{
    if (!config->data.train.count) {
        error_usage(error, "there is nothing to train on");
        return error_hint(error, "Set data.train, or see `pipeline --help`.");
    }
    if (config->data.dev.count && config->data.dev_share > 0)
        return error_usage(error, "data.dev and data.dev_share are both set");

    Inputs inputs = {0};
    bool valid = sources_expand(&config->data.train, config, true, &inputs, error);
    opening->is_endless = config->data.follow || inputs_have_endless(&inputs);
    for (size_t i = 0; i < inputs.count; i++)
        opening->is_unrepeatable |= inputs.items[i].once;
    opening->is_unrepeatable |= opening->is_endless;
    inputs_free(&inputs);
    valid = valid && sources_expand(&config->data.dev, config, false, &inputs, error);
    inputs_free(&inputs);
    valid = valid && sources_expand(&config->data.test, config, false, &inputs, error);
    inputs_free(&inputs);
    return valid;
}

static bool find_checkpoint(Job *job, Checkpoint *found, Error *error)
{
    const JobSettings *settings = &job->settings;
    if (!output_open(&job->output, settings->config, error))
        return false;
    if (!checkpoint_search(&job->output, settings->flags, job->processes, found, error))
        return false;
    return settings->flags.fresh || challengers_promote(job->challengers, found, error);
}

static void add_process_facts(Facts *facts, const ProcessGroup *processes)
{
    facts_add(facts, FACET_JOB, processes ? "distributed" : "local");
    facts_add(facts, FACET_ROLE, "trainer");
    if (!processes) {
        facts_add(facts, FACET_LAUNCHER, "none");
        return;
    }
    const Launch *launch = &processes->launch;
    if (launch->children)
        facts_add(facts, FACET_LAUNCHER, "pipeline");
    else
        facts_add(facts, FACET_LAUNCHER, launch->endpoints.count ? "endpoints" : "mpi");
    if (launch->servers)
        facts_add(facts, FACET_ROLE, "server");
    facts_add(facts, FACET_SHARD, processes->has_splits ? "splits" : "rows");
}

static void warn_of_unused_settings(const Job *job)
{
    Facts facts = facts_of_config(job->settings.config);
    learner_add_facts(&job->learner, &facts);
    add_process_facts(&facts, job->processes);
    scope_warn(job->settings.config, &facts);
}

static bool build_model(Job *job, json_t *files, const Opening *opening, Error *error)
{
    Learner *learner = &job->learner;
    ModelOptions options = learner_model_options(learner, opening->is_endless);
    challengers_limit_memory(job->challengers, job->settings.config, &options);
    if (job->processes)
        startup_divide_model(job->processes, &learner->optimizer, &options);
    if (!learner_create_model(learner, files, &options, error))
        return false;
    job->settings.task = training_task_of_model(learner->model);
    return best_metric_check(&job->settings, learner->model, error);
}

/* Real data that do not suit what was learned from generated data call for a fresh start. */
static bool scan_data(Job *job, const Opening *opening, Error *error)
{
    const Checkpoint *found = &opening->found;
    Optimizer *optimizer = &job->learner.optimizer;
    Model *model = job->learner.model;
    if (found->dir.state && !(metadata_follow_value_rules(found->dir.model, model, error) &&
                              metadata_check(found->dir.model, model, error)))
        return checkpoint_refuse(found, error);

    bool counts_steps = optimizer_lacks_length(optimizer);
    if (counts_steps && opening->is_unrepeatable) {
        log_info("without train.max_steps there is no telling how long this input lasts, so the "
                 "rate will not fall to zero");
        counts_steps = false;
    }
    uint64_t steps = 0;
    if (!job->settings.task->scan_data(model, counts_steps ? &steps : NULL, error)) {
        if (json_is_true(json_object_get(found->dir.model, "synthetic")) && *error->message)
            checkpoint_refuse(found, error);
        return false;
    }
    if (counts_steps)
        optimizer->length = steps * job->settings.config->train.epochs;
    return true;
}

/* The files of a model that resumes are its checkpoint's, so that has to be found first. */
static json_t *settle_files(Job *job, Checkpoint *found, Error *error)
{
    const Config *config = job->settings.config;
    if (!task_check_model_type(config, error) || !find_checkpoint(job, found, error))
        return NULL;
    const ModelDir *resumed = found->dir.state ? &found->dir : NULL;
    if (resumed && !metadata_check_task(resumed->model, config, error)) {
        checkpoint_refuse(found, error);
        return NULL;
    }
    return job->settings.task->model_files(config, resumed, found->folder.text, error);
}

/* A model that needs no files is built before the output folder is touched. */
static bool create_leader_model(Job *job, Opening *opening, Error *error)
{
    const TrainingTask *task = job->settings.task;
    bool created;
    if (task->model_files) {
        json_t *files = settle_files(job, &opening->found, error);
        created = files && build_model(job, files, opening, error);
        json_decref(files);
    } else {
        created =
            build_model(job, NULL, opening, error) && find_checkpoint(job, &opening->found, error);
    }
    if (!created)
        return false;
    warn_of_unused_settings(job);
    if (task->scan_data && !scan_data(job, opening, error))
        return false;
    if (job->processes)
        startup_send_files(job->processes, job->learner.model->files,
                           job->learner.optimizer.length);
    return true;
}

static bool create_follower_model(Job *job, const Opening *opening, Error *error)
{
    job->output = output_at(job->settings.config);
    if (!checkpoint_search_assist(&job->output, job->processes, error))
        return false;
    json_t *files = startup_await_files(job->processes, &job->learner.optimizer.length, error);
    bool created =
        files && build_model(job, job->settings.task->model_files ? files : NULL, opening, error);
    json_decref(files);
    return created;
}

static bool open_loader(Job *job, const Checkpoint *found, bool may_continue, Error *error)
{
    const TrainingTask *task = job->settings.task;
    Model *model = job->learner.model;
    if (model->store &&
        !(job->lookups = lookup_files_open(model->store, model->config, NULL, error)))
        return false;
    Decoding decoding = model_decoding(model);
    if (task->training_codec)
        decoding.codec = task->training_codec(model, job->processes && job->processes->has_splits);

    Bytes pending = {0};
    LoaderOptions loading = loading_for_training(&decoding);
    loading.preparer = loading_collate(&model->collator);
    if (job->lookups)
        loading.features = lookup_files_options(job->lookups);
    loading.schedule.may_continue = may_continue;
    loading.saved = json_object_get(found->dir.state, "position");
    loading.pending = &pending;
    loading.has_other_fields = found->has_other_fields;
    if (process_group_is_leader(job->processes) && task->preview && task->needs_preview(model))
        loading.viewer = (Viewer){task->preview, model};
    loading.feeds_gpu = !model->device->is_host;
    model->collator.uses_buckets = loading.feeds_gpu && !job->processes;
    if (job->processes)
        worker_divide_data(&job->worker, &loading);
    else
        loading.stage = resolve_stage_open(&job->resolving, &job->learner);
    challengers_share_loader(job->learner.challengers, &loading);
    if (checkpoint_read_pending(found, &pending, error))
        job->loader = loader_open(&loading, error);
    bytes_free(&pending);
    if (job->loader)
        job->state.synthetic |= inputs_are_synthetic(loader_inputs(job->loader));
    return job->loader;
}

/* Until the preview has ended, the batcher's thread may write to the model. */
static bool await_preview(const Job *job, Error *error)
{
    double quiet_until = clock_seconds() + 2;
    for (; loader_is_previewing(job->loader); usleep(PREVIEW_POLL_MICROSECONDS)) {
        if (signals_received()) {
            *error = (Error){.kind = ERROR_FAILED};
            return false;
        }
        if (clock_seconds() > quiet_until)
            log_once("waiting for the first examples, to learn the encoding of numbers from them");
    }
    return true;
}

static bool set_weights(Job *job, Checkpoint *found, Error *error)
{
    const TrainingTask *task = job->settings.task;
    Learner *learner = &job->learner;
    if (found->dir.state)
        return checkpoint_restore(found, learner, &job->state,
                                  process_group_is_leader(job->processes), error);
    return !task->initialise || task->initialise(learner->model, &learner->devices, error);
}

static const TensorFile *saved_for_guard(const Checkpoint *found)
{
    if (!found->dir.state)
        return NULL;
    return found->demoted ? &found->demoted->optimizer : &found->dir.optimizer;
}

/* The guard's snapshots are of no use to a model with other fields. */
static bool open_rollback(Job *job, const Checkpoint *found, Error *error)
{
    if (!job->settings.has_guard)
        return true;
    const char *saved_name = found->demoted ? job->learner.name : checkpoint_champion(found);
    bool opened =
        rollback_open(&job->rollback, &job->learner, &job->state, job->processes,
                      saved_for_guard(found), !found->has_other_fields, saved_name, error);
    job->snapshots.rollback = job->rollback;
    return opened;
}

static void start_guard(Job *job, const Checkpoint *found)
{
    rollback_start(job->rollback, job->loader, job->processes ? NULL : &job->resolving);
    if (!process_group_is_leader(job->processes))
        return;
    GuardServices services = {&job->learner,  &job->state,    job->loader,      job->stepper,
                              job->rollback,  job->processes, job->coordinator, &job->checkpoints,
                              job->publisher, &job->metrics};
    job->guard = guard_open(&services, saved_for_guard(found), !found->has_other_fields);
}

/* The output folder is changed only once nothing stands in the way of training. */
static bool start_leader(Job *job, Checkpoint *found, Error *error)
{
    const Config *config = job->settings.config;
    JobFlags flags = job->settings.flags;
    const TrainState *state = &job->state;
    if (config->job.metrics_listen && !(job->monitor = monitor_open(config, error)))
        return false;
    if (!set_weights(job, found, error) ||
        !challengers_start(job->learner.challengers, found, error) ||
        !open_rollback(job, found, error) || !open_loader(job, found, flags.may_continue, error))
        return false;
    if (!await_preview(job, error))
        return false;
    if (flags.fresh && !output_clear(&job->output, error))
        return false;
    if (found->dir.state) {
        if (!checkpoint_adopt(&job->checkpoints, found, error))
            return false;
        checkpoint_announce(found, config);
        job->state.unsaved = job->state.must_save = found->demoted;
        job->state.best.owes_evaluation |= found->demoted && job->settings.keeps_best;
    }

    learner_renew_schedule(&job->learner);

    Path metrics = path_join(config->job.output, "metrics.jsonl"),
         rejects = path_join(config->job.output, "rejects.jsonl");
    uint64_t bad = loader_position(job->loader)->totals[TRAINED].bad;
    return jsonl_log_open(&job->metrics, metrics.text, state->step, error) &&
           jsonl_log_open(&job->rejects, rejects.text, bad, error) &&
           publisher_open(&job->publisher, &job->snapshots, error) &&
           uploader_open(&job->uploader, &job->output, error);
}

/* The leader has made the output folder ready, and says where in it to start. The shards of that
 * checkpoint have been verified. */
static bool start_follower(Job *job, Checkpoint *found, Error *error)
{
    const Config *config = job->settings.config;
    StartPoint start;
    if (!startup_await(job->processes, job->learner.model, &start, error))
        return false;
    found->folder = output_checkpoint(&job->output, start.step);
    if (start.resumes && !(checkpoint_open(found, PARTITION_EMPTY, error) &&
                           challengers_promote(job->challengers, found, error)))
        return false;
    if (!set_weights(job, found, error) ||
        !challengers_follow(job->learner.challengers, found, error) ||
        !open_rollback(job, found, error))
        return false;
    job->learner.optimizer.origin = start.schedule_origin;
    if (process_group_is_server(job->processes))
        return true;
    return open_loader(job, found, true, error) &&
           startup_check_inputs(&start, config, job->loader, error);
}

/* The leader asks for the others' metrics at once, so that their mistakes are known before a step.
 */
static bool start_stepping(Job *job, Error *error)
{
    Learner *learner = &job->learner;
    bool holds_rows = process_group_holds_rows(job->processes);
    if (job->settings.config->publish.every > 0 && holds_rows &&
        !dirty_rows_open(learner->dirty_rows, learner->model, error))
        return false;
    job->snapshots.loader = job->loader;
    job->stepper =
        stepper_create(learner, &job->state, job->loader, job->worker.strategy, holds_rows);
    if (!job->processes)
        return true;
    worker_start(&job->worker, job->loader, job->stepper);
    if (!process_group_is_leader(job->processes))
        return true;
    job->coordinator = coordinator_create(&job->worker, &job->rejects);
    startup_announce(job->processes, learner, &job->output, job->loader);
    challengers_announce(learner->challengers);
    return coordinator_read_metrics(job->coordinator, error);
}

static bool open_job(Job *job, Opening *opening, Error *error)
{
    const Config *config = job->settings.config;
    const TrainingTask *task = job->settings.task;
    if (!process_group_open(&job->processes, config, error))
        return false;
    ProcessGroup *processes = job->snapshots.processes = job->processes;
    bool is_leader = process_group_is_leader(processes);

    if (!process_group_is_server(processes) && !check_inputs(config, opening, error))
        return false;
    if (!uploader_check_settings(config, error) || !guard_check_settings(&job->settings, error))
        return false;
    if (task->check_settings && !task->check_settings(config, error))
        return false;
    if (processes &&
        !process_group_choose_shard(processes, config, opening->is_unrepeatable, error))
        return false;

    challengers_attach(job->challengers, &job->learner, processes, opening->is_endless,
                       opening->is_unrepeatable);
    if (!learner_open(&job->learner, process_group_gpu(processes), error))
        return false;
    if (is_leader ? !create_leader_model(job, opening, error)
                  : !create_follower_model(job, opening, error))
        return false;
    const FeatureStore *store = job->learner.model->store;
    if (processes && processes->has_splits && store && store->plan->has_state) {
        error_usage(error, "count, rate and history need every record in one order, and with "
                           "data.shard = splits each trainer reads only its own");
        return error_hint(error, "Use data.shard = rows, or one process for a live input.");
    }
    if (processes && !(startup_prepare_model(processes, job->learner.model, error) &&
                       worker_open(&job->worker, processes, &job->learner, error)))
        return false;

    if (is_leader ? !start_leader(job, &opening->found, error)
                  : !start_follower(job, &opening->found, error))
        return false;
    if (is_leader && config->train.patience && job->settings.evaluates_by_epoch &&
        opening->is_endless)
        log_warning("train.patience has no effect without train.eval_every, since this input's "
                    "epoch never ends");
    if (!start_stepping(job, error))
        return false;
    if (job->rollback)
        start_guard(job, &opening->found);
    return true;
}

Job *job_open(const Config *config, JobFlags flags, Error *error)
{
    Job *job = memory_allocate(1, sizeof *job);
    if (!challengers_configure(&job->challengers, config, flags, error)) {
        challengers_free(job->challengers);
        free(job);
        return NULL;
    }
    job->settings =
        job_settings(job->challengers ? &job->challengers->champion_config : config, flags);
    job->state.epoch = 1;
    job->state.progress = NAN;
    job->learner.settings = &job->settings;
    job->learner.state = &job->state;
    job->snapshots.learner = &job->learner;
    job->snapshots.output = &job->output;
    job->checkpoints =
        (CheckpointWriter){.snapshots = &job->snapshots, .saved_at = clock_seconds()};

    Opening opening = {0};
    bool opened = open_job(job, &opening, error);
    checkpoint_close(&opening.found);
    if (opened)
        return job;
    job_close(job, error);
    return NULL;
}

void job_close(Job *job, const Error *failure)
{
    if (!job)
        return;
    Error ignored;

    /* A job that has lost a process is about to be restarted, which must not wait for model/. */
    if (job->processes && !messenger_is_healthy(job->processes->messenger, &ignored))
        model_exporter_abandon(&job->checkpoints.exporter);
    process_group_fail(job->processes, failure);
    checkpoint_flush(&job->checkpoints, &ignored);
    publisher_close(job->publisher);
    uploader_close(job->uploader);
    monitor_close(job->monitor);
    learner_wait(&job->learner); /* the device may still be copying a batch out of the ring */

    process_group_stop(job->processes);
    snapshots_close(&job->snapshots);
    coordinator_destroy(job->coordinator);
    challengers_close_strategies(job->challengers);
    worker_close(&job->worker);
    process_group_close(job->processes);

    guard_close(job->guard);
    stepper_destroy(job->stepper);
    loader_close(job->loader);
    rollback_close(job->rollback);
    json_decref(job->state.guard.trips);
    lookup_files_close(job->lookups);
    jsonl_log_close(&job->metrics);
    jsonl_log_close(&job->rejects);
    challengers_close(job->challengers);
    learner_close(&job->learner);
    output_close(&job->output);
    challengers_free(job->challengers);
    free(job);
}
