/* Forming the team, and what any of its members may need. */
#include "trainer/distributed/protocol.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/distributed/downpour.h"
#include "trainer/distributed/global_shuffle.h"
#include "trainer/model/io/hf_files.h"
#include "trainer/model/text/text.h"

#include <stdlib.h>

static const double HEALTH_SECONDS = 0.005;

/* Everything must agree but what concerns one machine alone. */
static json_t *list_terms(const Config *config)
{
    static const char *const OWN[] = {"job.output",         "job.device",     "job.threads",
                                      "job.metrics_listen", "data.readers",   "table.max_memory",
                                      "table.placement",    "dist.backend",   "dist.trainer",
                                      "dist.role",          "dist.endpoints", "dist.current",
                                      "dist.key_file",      "dist.insecure",  "dist.ready_file",
                                      "dist.timeout",       "dist.connect",   "dist.barrier"};
    json_t *terms = config_to_json(config), *fields = json_array(), *value;
    const char *key;
    void *next;
    json_object_foreach_safe (terms, next, key, value) {
        bool is_own = false;
        for (size_t i = 0; i < COUNT_OF(OWN); i++)
            is_own |= !strncmp(key, OWN[i], strlen(OWN[i]));
        if (is_own)
            json_object_del(terms, key);
    }
    for (const Setting *at = config->settings; at < config->settings + config->setting_count; at++)
        if (!strcmp(at->section, "fields"))
            json_array_append_new(fields,
                                  json_pack("[oo]", json_text(at->key), json_text(at->value)));
    json_object_set_new(terms, "[fields]", fields);
    return terms;
}

bool process_group_open(Job *job, Error *error)
{
    ProcessGroup *processes = job->processes = memory_allocate(1, sizeof *processes);
    Launch *launch = &processes->launch;
    json_t *terms = list_terms(job->config);
    bool opened = launch_open(launch, job->config, terms, error);
    json_decref(terms);
    if (launch->is_child && launch->messenger)
        log_leave_errors();
    if (!opened || !(processes->messenger = launch->messenger)) {
        launch_close(launch);
        free(processes);
        job->processes = NULL;
        return opened;
    }
    processes->mode = job->config->dist.mode;
    processes->leader = launch->servers;
    processes->all = (Ranks){0, launch->servers + launch->trainers};
    processes->trainers = (Ranks){launch->servers, processes->all.end};
    processes->holders = launch->servers ? (Ranks){0, launch->servers} : processes->all;
    processes->layers = process_group_is_server(job) ? (Partition){launch->rank, launch->servers}
                        : launch->rank               ? PARTITION_EMPTY
                                                     : (Partition){0};
    processes->reports = memory_allocate(processes->all.end, sizeof(Report));
    processes->is_patient = true;
    if (!process_group_is_leader(job))
        log_speak_as(launch->names.items[launch->rank],
                     !process_group_is_server(job) || launch->is_child);
    return true;
}

bool process_group_is_leader(const Job *job)
{
    return !job->processes || job->processes->launch.rank == job->processes->leader;
}

bool process_group_is_server(const Job *job)
{
    return job->processes && job->processes->launch.rank < job->processes->launch.servers;
}

bool process_group_holds_rows(const Job *job)
{
    return !job->processes || job->processes->launch.rank < job->processes->holders.end;
}

static Partition trainer_share(const ProcessGroup *processes)
{
    return (Partition){processes->launch.rank - processes->leader, processes->launch.trainers};
}

Partition process_group_inputs(const Job *job)
{
    return job->processes && job->processes->has_splits ? trainer_share(job->processes)
                                                        : (Partition){0};
}

uint32_t process_group_gpu(const Job *job)
{
    return process_group_is_server(job) ? NO_GPU : job->processes ? job->processes->launch.gpu : 0;
}

bool process_group_choose_shard(Job *job, bool is_unrepeatable, Error *error)
{
    const Config *config = job->config;
    ProcessGroup *processes = job->processes;
    if (!processes)
        return true;
    processes->has_splits = config->data.shard ? config->data.shard == SHARD_SPLITS
                                               : is_unrepeatable || config->dist.global_shuffle;
    if (is_unrepeatable && !processes->has_splits)
        return error_usage(error, "data.shard = rows needs inputs that every trainer can read "
                                  "alike; a live one, or stdin, needs splits");
    return config->train.batch_size >= processes->launch.trainers ||
           error_usage(error, "train.batch_size is over all trainers, and there are %u",
                       processes->launch.trainers);
}

void process_group_adjust(Job *job, Training *training)
{
    const ProcessGroup *processes = job->processes;
    training->lanes = !processes                     ? (Partition){0, 1}
                      : process_group_is_server(job) ? (Partition){0}
                                                     : trainer_share(processes);
    if (!processes)
        return;
    bool is_geo = processes->mode == MODE_GEO;
    training->policy.history |=
        process_group_is_server(job); /* it has not seen whether the inputs end */
    training->rows_on_host = is_geo;
    if (process_group_holds_rows(job) || !is_geo)
        training->rows = (Partition){MINIMUM(processes->launch.rank, processes->holders.end),
                                     processes->holders.end};
    if (process_group_is_server(job) && is_geo) {
        training->policy.admit_after = 1;
        optimizer_subtract(&job->optimizer);
    }
    if (processes->mode == MODE_DOWNPOUR)
        downpour_adjust(job, training);
    memcpy(training->rules, job->optimizer.rules, sizeof training->rules);
}

void process_group_send_blueprint(Job *job)
{
    ProcessGroup *processes = job->processes;
    for (uint32_t rank = 0; processes && rank < processes->all.end; rank++) {
        if (rank == processes->leader)
            continue;
        Bytes draft = wire_draft();
        wire_put_count(&draft, job->optimizer.length);
        for (size_t i = 0; hf_file_name(i); i++) {
            const json_t *content = json_object_get(job->model->text->files, hf_file_name(i));
            wire_put_count(&draft, content ? json_string_length(content) + 1 : 0);
            wire_put(&draft, json_string_value(content), json_string_length(content), 1);
        }
        messenger_send(processes->messenger, rank, ORDER_START, &draft);
    }
}

json_t *process_group_await_blueprint(Job *job, Error *error)
{
    Message order;
    if (!process_group_take(job, job->processes->leader, ORDER_START, &order, error))
        return NULL;
    json_t *files = json_object();
    job->optimizer.length = wire_get_count(&order);
    for (size_t i = 0; hf_file_name(i); i++) {
        size_t size = wire_get_count(&order);
        const char *content = wire_take(&order, size - (size > 0), 1);
        if (size && content)
            hf_files_set(files, hf_file_name(i), content, size - 1);
    }
    if (process_group_finish(job, &order, error))
        return files;
    return json_decref(files), NULL;
}

static bool check_suits_texts(const Job *job, Error *error)
{
    const ProcessGroup *processes = job->processes;
    if (processes->mode == MODE_DOWNPOUR)
        return error_usage(error, "dist.mode = downpour is for click models");
    if (processes->launch.servers && job->model->text->codec.memory)
        return error_usage(error, "ernie_doc keeps its memory with the trainers, so it needs mpi, "
                                  "nccl or zmq, and no servers");
    if (processes->launch.servers < 2 || job->config->train.clip == 0 ||
        processes->mode == MODE_GEO)
        return true;
    error_usage(error, "train.clip needs the whole gradient, and each server has only a part");
    return error_hint(error, "Set train.clip = 0, or use one server.");
}

bool process_group_choose_strategy(Job *job, Error *error)
{
    ProcessGroup *processes = job->processes;
    if (!processes)
        return true;
    if (job->model->text && !check_suits_texts(job, error))
        return false;
    Collator *collator = &job->model->collator;
    collator->counts |= processes->mode == MODE_DOWNPOUR;
    collator->owners = processes->mode == MODE_GEO ? 0 : processes->holders.end;
    collator->slice = trainer_share(processes);
    if (process_group_is_server(job))
        return true;
    job->strategy = !processes->launch.servers    ? collective_open(job, error)
                    : processes->mode == MODE_GEO ? geo_open(job)
                                                  : pserver_client_open(job);
    if (job->strategy && job->strategy->remote.fetch)
        job->pass.remote = &job->strategy->remote;
    if (job->config->dist.global_shuffle && processes->has_splits && processes->mode != MODE_SYNC)
        processes->shuffle = global_shuffle_create(job);
    return job->strategy;
}

void process_group_divide(Job *job, LoaderOptions *loading)
{
    const ProcessGroup *processes = job->processes;
    if (processes && processes->has_splits) {
        Partition share = loading->schedule.share = trainer_share(processes);
        loading->schedule.split_size = job->config->data.split_size;
        loading->batch_size = (loading->batch_size + share.size - 1 - share.rank) / share.size;
        loading->batch_tokens = (loading->batch_tokens + share.size - 1) / share.size;
        job->codec.lanes = job->model->text ? job->model->text->lanes : 0;
    } else if (processes) {
        loading->preparer.prepare = reading_prepare_slice;
    }
    if (processes && processes->shuffle)
        loading->preparer.prepare = NULL;
}

static uint64_t list_inputs(const Job *job)
{
    const Inputs *inputs = loader_inputs(job->loader);
    uint64_t sum = 0;
    for (const Input *at = inputs->items;
         !job->config->data.follow && at < inputs->items + inputs->count; at++)
        sum = random_at(cursor_checksum(sum, at->name, strlen(at->name)), at->size);
    return sum;
}

typedef struct Start {
    uint64_t resumes, step, owner, listing, origin;
} Start;

bool process_group_await_start(Job *job, bool *resumes, uint64_t *step, uint64_t *origin,
                               Error *error)
{
    Message order;
    Start start;
    if (!process_group_take(job, job->processes->leader, ORDER_START, &order, error))
        return false;
    wire_get(&order, &start, 1, sizeof start);
    *resumes = start.resumes;
    *step = start.step;
    *origin = start.origin;
    job->processes->listing = start.listing;
    if (!process_group_finish(job, &order, error) || start.owner == output_owner(&job->output))
        return process_group_is_healthy(job, error);
    error_usage(error, "%s is not the folder that the first trainer writes to", job->output.folder);
    return error_hint(
        error, "All the processes need the same job.output, on a file system that they share.");
}

bool process_group_start(Job *job, Error *error)
{
    ProcessGroup *processes = job->processes;
    if (!processes)
        return true;
    if (job->strategy && job->strategy->start)
        job->strategy->start(job->strategy);
    if (!process_group_is_leader(job))
        return !job->loader || processes->listing == list_inputs(job) ||
               error_usage(error, "it finds other files in data.train than the first trainer does");
    const Launch *launch = &processes->launch;
    Start start = {file_exists(output_checkpoint(&job->output, job->step).text), job->step,
                   output_owner(&job->output), list_inputs(job), job->optimizer.origin};
    processes->rejects_written = job_count(job).bad;
    process_group_order(processes, processes->all, ORDER_START, &start, sizeof start);
    log_info("%u trainer%s and %u server%s over %s%s%s, in %s mode, sharing the data by %s",
             launch->trainers, launch->trainers == 1 ? "" : "s", launch->servers,
             launch->servers == 1 ? "" : "s", launch->transport,
             processes->collectives ? " and " : "",
             processes->collectives ? processes->collectives : "",
             CHOICE_NAME(MODE_CHOICES, processes->mode), processes->has_splits ? "splits" : "rows");
    /* A follower's mistake is to be known before any step. */
    bool is_well = job_read_metrics(job, error);
    processes->waited_to_start = messenger_traffic(processes->messenger).seconds_waited;
    return is_well;
}

void process_group_fail(Job *job, const Error *failure)
{
    Error stopped;
    error_set(&stopped, "stopped");
    if (job->processes && failure)
        messenger_fail(job->processes->messenger, *failure->message ? failure : &stopped);
}

void process_group_close(Job *job)
{
    ProcessGroup *processes = job->processes;
    if (!processes)
        return;
    Error ignored;
    if (process_group_is_leader(job))
        process_group_order(processes, processes->all, ORDER_STOP, NULL, 0);
    for (Sort sort = 0; sort < SORTS; sort++)
        if (processes->parts[sort])
            async_writer_finish(processes->parts[sort], &ignored);
    global_shuffle_destroy(processes->shuffle);
    if (job->strategy)
        job->strategy->close(job->strategy);
    if (job->model)
        features_free(&job->model->collator, &processes->nothing);
    launch_close(&processes->launch);
    bytes_free(&processes->rejects);
    free(processes->reports);
    free(processes);
    job->processes = NULL;
}

void process_group_tell(ProcessGroup *processes, uint32_t to, MessageKind kind, const void *bytes,
                        size_t size)
{
    Bytes draft = wire_draft();
    wire_put(&draft, bytes, size, 1);
    messenger_send(processes->messenger, to, kind, &draft);
}

uint32_t process_group_order(ProcessGroup *processes, Ranks ranks, MessageKind kind,
                             const void *bytes, size_t size)
{
    uint32_t told = 0;
    for (uint32_t rank = ranks.first; rank < ranks.end; rank++)
        if (rank != processes->launch.rank)
            process_group_tell(processes, rank, kind, bytes, size), told++;
    return told;
}

bool process_group_is_healthy(Job *job, Error *error)
{
    return messenger_is_healthy(job->processes->messenger, error) &&
           (!job->strategy || !job->strategy->is_healthy ||
            job->strategy->is_healthy(job->strategy, error));
}

bool process_group_take(Job *job, uint32_t from, MessageKind kind, Message *message, Error *error)
{
    while (!messenger_take(job->processes->messenger, from, KIND_BIT(kind),
                           clock_seconds() + HEALTH_SECONDS, message))
        if (!process_group_is_healthy(job, error))
            return false;
    return true;
}

bool process_group_finish(Job *job, Message *message, Error *error)
{
    return messenger_finish(job->processes->messenger, message) ||
           messenger_is_healthy(job->processes->messenger, error);
}

bool process_group_collect(Job *job, Ranks ranks, ReplyReader *read, Error *error)
{
    for (uint32_t rank = ranks.first; rank < ranks.end; rank++) {
        Message reply;
        if (rank == job->processes->launch.rank)
            continue;
        if (!process_group_take(job, rank, KIND_REPLY, &reply, error))
            return false;
        if (read)
            read(job, &reply);
        if (!process_group_finish(job, &reply, error))
            return false;
    }
    return true;
}

double process_group_seconds_waited(const Job *job)
{
    return job->processes ? messenger_traffic(job->processes->messenger).seconds_waited -
                                job->processes->waited_to_start
                          : 0;
}
