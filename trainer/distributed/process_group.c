/* Forming the team, and what any of its members may need. */
#include "trainer/distributed/protocol.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/model/io/hf_files.h"
#include "trainer/model/text/text.h"
#include "trainer/distributed/downpour.h"
#include "trainer/distributed/global_shuffle.h"

#include <stdlib.h>

static const char *const MODE_NAMES[] = {"sync", "half_async", "async", "geo", "downpour"};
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

bool team_open(Job *job, Error *error)
{
    Team *team = job->team = memory_allocate(1, sizeof *team);
    Launch *launch = &team->launch;
    json_t *terms = list_terms(job->config);
    bool opened = launch_open(launch, job->config, terms, error);
    json_decref(terms);
    if (launch->is_child && launch->mesh)
        log_leave_errors();
    if (!opened || !(team->mesh = launch->mesh)) {
        launch_close(launch);
        free(team);
        job->team = NULL;
        return opened;
    }
    while (!config_is(job->config->dist.mode, MODE_NAMES[team->mode]))
        team->mode++;
    team->leader = launch->servers;
    team->all = (Ranks){0, launch->servers + launch->trainers};
    team->trainers = (Ranks){launch->servers, team->all.end};
    team->holders = launch->servers ? (Ranks){0, launch->servers} : team->all;
    team->layers = team_is_server(job) ? (Share){launch->rank, launch->servers}
                   : launch->rank      ? SHARE_OF_NOTHING
                                       : (Share){0};
    team->reports = memory_allocate(team->all.end, sizeof(Report));
    team->is_patient = true;
    if (!team_is_leader(job))
        log_speak_as(launch->names.items[launch->rank], !team_is_server(job) || launch->is_child);
    return true;
}

bool team_is_leader(const Job *job)
{
    return !job->team || job->team->launch.rank == job->team->leader;
}

bool team_is_server(const Job *job)
{
    return job->team && job->team->launch.rank < job->team->launch.servers;
}

bool team_holds_rows(const Job *job)
{
    return !job->team || job->team->launch.rank < job->team->holders.end;
}

static Share trainer_share(const Team *team)
{
    return (Share){team->launch.rank - team->leader, team->launch.trainers};
}

Share team_inputs(const Job *job)
{
    return job->team && job->team->has_splits ? trainer_share(job->team) : (Share){0};
}

uint32_t team_gpu(const Job *job)
{
    return team_is_server(job) ? NO_GPU : job->team ? job->team->launch.gpu : 0;
}

bool team_choose_shard(Job *job, bool is_unrepeatable, Error *error)
{
    const Config *config = job->config;
    Team *team = job->team;
    if (!team)
        return true;
    team->has_splits = config->data.shard ? config_is(config->data.shard, "splits")
                                          : is_unrepeatable || config->dist.global_shuffle;
    if (is_unrepeatable && !team->has_splits)
        return error_usage(error, "data.shard = rows needs inputs that every trainer can read "
                                  "alike; a live one, or stdin, needs splits");
    return config->train.batch_size >= team->launch.trainers ||
           error_usage(error, "train.batch_size is over all trainers, and there are %u",
                       team->launch.trainers);
}

void team_adjust(Job *job, Training *training)
{
    const Team *team = job->team;
    training->lanes = !team                 ? (Share){0, 1}
                      : team_is_server(job) ? (Share){0}
                                            : trainer_share(team);
    if (!team)
        return;
    bool is_geo = team->mode == MODE_GEO;
    training->policy.history |= team_is_server(job); /* it has not seen whether the inputs end */
    training->rows_on_host = is_geo;
    if (team_holds_rows(job) || !is_geo)
        training->rows = (Share){MINIMUM(team->launch.rank, team->holders.end), team->holders.end};
    if (team_is_server(job) && is_geo) {
        training->policy.admit_after = 1;
        optimizer_subtract(&job->optimizer);
    }
    if (team->mode == MODE_DOWNPOUR)
        downpour_adjust(job, training);
    memcpy(training->rules, job->optimizer.rules, sizeof training->rules);
}

void team_send_blueprint(Job *job)
{
    Team *team = job->team;
    for (uint32_t rank = 0; team && rank < team->all.end; rank++) {
        if (rank == team->leader)
            continue;
        Bytes draft = wire_draft();
        wire_put_count(&draft, job->optimizer.length);
        for (size_t i = 0; companion_name(i); i++) {
            const json_t *content = json_object_get(job->model->text->files, companion_name(i));
            wire_put_count(&draft, content ? json_string_length(content) + 1 : 0);
            wire_put(&draft, json_string_value(content), json_string_length(content), 1);
        }
        mesh_send(team->mesh, rank, ORDER_START, &draft);
    }
}

json_t *team_await_blueprint(Job *job, Error *error)
{
    Message order;
    if (!team_take(job, job->team->leader, ORDER_START, &order, error))
        return NULL;
    json_t *files = json_object();
    job->optimizer.length = wire_get_count(&order);
    for (size_t i = 0; companion_name(i); i++) {
        size_t size = wire_get_count(&order);
        const char *content = wire_take(&order, size - (size > 0), 1);
        if (size && content)
            companions_set(files, companion_name(i), content, size - 1);
    }
    if (team_finish(job, &order, error))
        return files;
    return json_decref(files), NULL;
}

static bool check_suits_texts(const Job *job, Error *error)
{
    const Team *team = job->team;
    if (team->mode == MODE_DOWNPOUR)
        return error_usage(error, "dist.mode = downpour is for click models");
    if (team->launch.servers && job->model->text->codec.memory)
        return error_usage(error, "ernie_doc keeps its memory with the trainers, so it needs mpi, "
                                  "nccl or zmq, and no servers");
    if (team->launch.servers < 2 || job->config->train.clip == 0 || team->mode == MODE_GEO)
        return true;
    error_usage(error, "train.clip needs the whole gradient, and each server has only a part");
    return error_hint(error, "Set train.clip = 0, or use one server.");
}

bool team_choose_method(Job *job, Error *error)
{
    Team *team = job->team;
    if (!team)
        return true;
    if (job->model->text && !check_suits_texts(job, error))
        return false;
    Featurer *featurer = &job->model->featurer;
    featurer->counts |= team->mode == MODE_DOWNPOUR;
    featurer->owners = team->mode == MODE_GEO ? 0 : team->holders.end;
    featurer->slice = trainer_share(team);
    if (team_is_server(job))
        return true;
    job->method = !team->launch.servers    ? collective_open(job, error)
                  : team->mode == MODE_GEO ? geo_open(job)
                                           : client_open_method(job);
    if (job->method && job->method->remote.fetch)
        job->pass.remote = &job->method->remote;
    if (job->config->dist.global_shuffle && team->has_splits && team->mode != MODE_SYNC)
        team->mixer = mixer_create(job);
    return job->method;
}

void team_divide(Job *job, Reading *reading)
{
    const Team *team = job->team;
    if (team && team->has_splits) {
        Share share = reading->dealing.share = trainer_share(team);
        reading->dealing.split_size = job->config->data.split_size;
        reading->batch_size = (reading->batch_size + share.size - 1 - share.rank) / share.size;
        reading->batch_tokens = (reading->batch_tokens + share.size - 1) / share.size;
        job->codec.lanes = job->model->text ? job->model->text->lanes : 0;
    } else if (team) {
        reading->preparer.prepare = reading_prepare_slice;
    }
    if (team && team->mixer)
        reading->preparer.prepare = NULL;
}

static uint64_t list_inputs(const Job *job)
{
    const Inputs *inputs = reader_inputs(job->reader);
    uint64_t sum = 0;
    for (const Input *at = inputs->items;
         !job->config->data.follow && at < inputs->items + inputs->count; at++)
        sum = random_at(cursor_checksum(sum, at->name, strlen(at->name)), at->size);
    return sum;
}

typedef struct Start {
    uint64_t resumes, step, owner, listing, origin;
} Start;

bool team_await_start(Job *job, bool *resumes, uint64_t *step, uint64_t *origin, Error *error)
{
    Message order;
    Start start;
    if (!team_take(job, job->team->leader, ORDER_START, &order, error))
        return false;
    wire_get(&order, &start, 1, sizeof start);
    *resumes = start.resumes;
    *step = start.step;
    *origin = start.origin;
    job->team->listing = start.listing;
    if (!team_finish(job, &order, error) || start.owner == output_owner(&job->output))
        return team_is_healthy(job, error);
    error_usage(error, "%s is not the folder that the first trainer writes to", job->output.folder);
    return error_hint(
        error, "All the processes need the same job.output, on a file system that they share.");
}

bool team_start(Job *job, Error *error)
{
    Team *team = job->team;
    if (!team)
        return true;
    if (job->method && job->method->start)
        job->method->start(job->method);
    if (!team_is_leader(job))
        return !job->reader || team->listing == list_inputs(job) ||
               error_usage(error, "it finds other files in data.train than the first trainer does");
    const Launch *launch = &team->launch;
    Start start = {file_exists(output_checkpoint(&job->output, job->step).text), job->step,
                   output_owner(&job->output), list_inputs(job), job->optimizer.origin};
    team->rejects_written = job_count(job).bad;
    team_order(team, team->all, ORDER_START, &start, sizeof start);
    log_info("%u trainer%s and %u server%s over %s%s%s, in %s mode, sharing the data by %s",
             launch->trainers, launch->trainers == 1 ? "" : "s", launch->servers,
             launch->servers == 1 ? "" : "s", launch->transport, team->fabric ? " and " : "",
             team->fabric ? team->fabric : "", MODE_NAMES[team->mode],
             team->has_splits ? "splits" : "rows");
    /* A follower's mistake is to be known before any step. */
    bool is_well = job_read_tally(job, error);
    team->waited_to_start = mesh_traffic(team->mesh).seconds_waited;
    return is_well;
}

void team_fail(Job *job, const Error *failure)
{
    Error stopped;
    error_set(&stopped, "stopped");
    if (job->team && failure)
        mesh_fail(job->team->mesh, *failure->message ? failure : &stopped);
}

void team_close(Job *job)
{
    Team *team = job->team;
    if (!team)
        return;
    Error ignored;
    if (team_is_leader(job))
        team_order(team, team->all, ORDER_STOP, NULL, 0);
    for (Sort sort = 0; sort < SORTS; sort++)
        if (team->parts[sort])
            export_finish(team->parts[sort], &ignored);
    mixer_destroy(team->mixer);
    if (job->method)
        job->method->close(job->method);
    if (job->model)
        features_free(&job->model->featurer, &team->nothing);
    launch_close(&team->launch);
    bytes_free(&team->rejects);
    free(team->reports);
    free(team);
    job->team = NULL;
}

void team_tell(Team *team, uint32_t to, TeamKind kind, const void *bytes, size_t size)
{
    Bytes draft = wire_draft();
    wire_put(&draft, bytes, size, 1);
    mesh_send(team->mesh, to, kind, &draft);
}

uint32_t team_order(Team *team, Ranks ranks, TeamKind kind, const void *bytes, size_t size)
{
    uint32_t told = 0;
    for (uint32_t rank = ranks.first; rank < ranks.end; rank++)
        if (rank != team->launch.rank)
            team_tell(team, rank, kind, bytes, size), told++;
    return told;
}

bool team_is_healthy(Job *job, Error *error)
{
    return mesh_is_healthy(job->team->mesh, error) && (!job->method || !job->method->is_healthy ||
                                                       job->method->is_healthy(job->method, error));
}

bool team_take(Job *job, uint32_t from, TeamKind kind, Message *message, Error *error)
{
    while (!mesh_take(job->team->mesh, from, KIND_BIT(kind), clock_seconds() + HEALTH_SECONDS,
                      message))
        if (!team_is_healthy(job, error))
            return false;
    return true;
}

bool team_finish(Job *job, Message *message, Error *error)
{
    return mesh_finish(job->team->mesh, message) || mesh_is_healthy(job->team->mesh, error);
}

bool team_collect(Job *job, Ranks ranks, ReplyReader *read, Error *error)
{
    for (uint32_t rank = ranks.first; rank < ranks.end; rank++) {
        Message reply;
        if (rank == job->team->launch.rank)
            continue;
        if (!team_take(job, rank, KIND_REPLY, &reply, error))
            return false;
        if (read)
            read(job, &reply);
        if (!team_finish(job, &reply, error))
            return false;
    }
    return true;
}

double team_seconds_waited(const Job *job)
{
    return job->team ? mesh_traffic(job->team->mesh).seconds_waited - job->team->waited_to_start
                     : 0;
}
