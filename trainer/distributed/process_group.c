#include "trainer/distributed/process_group.h"

#include "dist/collectives.h"
#include "kernels/devices.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* Seconds between checks of health, while a process waits for a message. */
static const double HEALTH_SECONDS = 0.005;

/* The settings on which all processes must agree: all but those that concern one machine. */
static json_t *list_shared_settings(const Config *config)
{
    static const char *const LOCAL_KEYS[] = {
        "job.output",    "job.device",       "job.threads",     "job.metrics_listen",
        "data.readers",  "table.max_memory", "table.placement", "dist.backend",
        "dist.trainer",  "dist.role",        "dist.endpoints",  "dist.current",
        "dist.key_file", "dist.insecure",    "dist.ready_file", "dist.timeout",
        "dist.connect",  "dist.barrier"};
    json_t *settings = config_to_json(config), *fields = json_array(), *value;
    const char *key;
    void *next;
    json_object_foreach_safe (settings, next, key, value) {
        bool is_local = false;
        for (size_t i = 0; i < COUNT_OF(LOCAL_KEYS); i++)
            is_local |= !strncmp(key, LOCAL_KEYS[i], strlen(LOCAL_KEYS[i]));
        if (is_local)
            json_object_del(settings, key);
    }
    for (const Setting *at = config->settings; at < config->settings + config->setting_count; at++)
        if (!strcmp(at->section, "fields"))
            json_array_append_new(fields,
                                  json_pack("[oo]", json_text(at->key), json_text(at->value)));
    for (const Setting *at = config->settings; at < config->settings + config->setting_count; at++)
        if (setting_challenger(at)) /* its section may have no key */
            json_object_set_new(settings, at->section, json_true());
    json_object_set_new(settings, "[fields]", fields);
    return settings;
}

bool process_group_open(ProcessGroup **opened, const Config *config, Error *error)
{
    ProcessGroup *processes = memory_allocate(1, sizeof *processes);
    Launch *launch = &processes->launch;
    json_t *settings = list_shared_settings(config);
    bool launched = launch_open(launch, config, settings, error);
    json_decref(settings);
    if (launch->is_child && launch->messenger)
        log_hide_errors();
    if (!launched || !launch->messenger) {
        process_group_close(processes);
        *opened = NULL;
        return launched;
    }
    processes->messenger = launch->messenger;
    host_collectives_init(&processes->host, launch->messenger);
    processes->mode = config->dist.mode;
    processes->leader = launch->servers;
    processes->all = (Ranks){0, launch->servers + launch->trainers};
    processes->trainers = (Ranks){launch->servers, processes->all.end};
    processes->holders = launch->servers ? (Ranks){0, launch->servers} : processes->all;
    if (process_group_is_server(processes))
        processes->layers = (Partition){launch->rank, launch->servers};
    else if (launch->rank > 0)
        processes->layers = PARTITION_EMPTY;
    if (!process_group_is_leader(processes))
        log_set_process_name(launch->names.items[launch->rank],
                             !process_group_is_server(processes) || launch->is_child);
    *opened = processes;
    return true;
}

bool process_group_choose_shard(ProcessGroup *processes, const Config *config, bool is_unrepeatable,
                                Error *error)
{
    if (config->data.shard == SHARD_AUTO)
        processes->has_splits = is_unrepeatable || config->dist.global_shuffle;
    else
        processes->has_splits = config->data.shard == SHARD_SPLITS;
    processes->has_live_inputs = is_unrepeatable;
    if (is_unrepeatable && !processes->has_splits)
        return error_usage(error, "data.shard = rows needs inputs that every trainer can read "
                                  "identically; a live one, or stdin, needs splits");
    if (config->train.batch_size < processes->launch.trainers)
        return error_usage(error, "train.batch_size is over all trainers, and there are %u",
                           processes->launch.trainers);
    return true;
}

void process_group_fail(ProcessGroup *processes, const Error *failure)
{
    Error stopped;
    error_set(&stopped, "stopped");
    if (processes && failure)
        messenger_fail(processes->messenger, *failure->message ? failure : &stopped);
}

void process_group_stop(ProcessGroup *processes)
{
    uint64_t signal = (uint64_t)signals_received();
    if (processes && process_group_is_leader(processes))
        process_group_order(processes, processes->all, ORDER_STOP, &signal, sizeof signal);
}

void process_group_close(ProcessGroup *processes)
{
    if (!processes)
        return;
    launch_close(&processes->launch);
    host_collectives_free(&processes->host);
    free(processes);
}

bool process_group_is_leader(const ProcessGroup *processes)
{
    return !processes || processes->launch.rank == processes->leader;
}

bool process_group_is_server(const ProcessGroup *processes)
{
    return processes && processes->launch.rank < processes->launch.servers;
}

bool process_group_holds_rows(const ProcessGroup *processes)
{
    return !processes || processes->launch.rank < processes->holders.end;
}

Partition process_group_shards(const ProcessGroup *processes)
{
    if (!process_group_holds_rows(processes))
        return PARTITION_EMPTY;
    return (Partition){processes->launch.rank, processes->holders.end};
}

uint32_t process_group_gpu(const ProcessGroup *processes)
{
    if (process_group_is_server(processes))
        return NO_GPU;
    return processes ? processes->launch.gpu : 0;
}

Partition process_group_trainer(const ProcessGroup *processes)
{
    return processes
               ? (Partition){processes->launch.rank - processes->leader, processes->launch.trainers}
               : (Partition){0, 1};
}

Partition process_group_inputs(const ProcessGroup *processes)
{
    return processes && processes->has_splits ? process_group_trainer(processes) : (Partition){0};
}

void process_group_tell(ProcessGroup *processes, uint32_t to, MessageKind kind, const void *bytes,
                        size_t size)
{
    Bytes draft = wire_begin();
    wire_put(&draft, bytes, size, 1);
    messenger_send(processes->messenger, to, kind, &draft);
}

uint32_t process_group_order(ProcessGroup *processes, Ranks ranks, MessageKind kind,
                             const void *bytes, size_t size)
{
    assert(!processes->lookahead.runs_on || kind == ORDER_STOP);
    processes->host.counts.others++;
    uint32_t sent = 0;
    for (uint32_t rank = ranks.first; rank < ranks.end; rank++) {
        if (rank == processes->launch.rank)
            continue;
        process_group_tell(processes, rank, kind, bytes, size);
        sent++;
    }
    return sent;
}

bool process_group_is_healthy(ProcessGroup *processes, Error *error)
{
    if (!messenger_is_healthy(processes->messenger, error))
        return false;
    return !processes->collectives ||
           processes->collectives->is_healthy(processes->collectives, error);
}

bool process_group_take(ProcessGroup *processes, uint32_t from, MessageKind kind, Message *message,
                        Error *error)
{
    while (!messenger_take(processes->messenger, from, KIND_BIT(kind),
                           clock_seconds() + HEALTH_SECONDS, message))
        if (!process_group_is_healthy(processes, error))
            return false;
    return true;
}

bool process_group_finish(ProcessGroup *processes, Message *message, Error *error)
{
    return messenger_finish(processes->messenger, message) ||
           messenger_is_healthy(processes->messenger, error);
}

bool process_group_collect(ProcessGroup *processes, Ranks ranks, ReplyReader *read, void *context,
                           Error *error)
{
    processes->host.counts.others++;
    for (uint32_t rank = ranks.first; rank < ranks.end; rank++) {
        Message reply;
        if (rank == processes->launch.rank)
            continue;
        if (!process_group_take(processes, rank, KIND_REPLY, &reply, error))
            return false;
        if (read)
            read(context, &reply);
        if (!process_group_finish(processes, &reply, error))
            return false;
    }
    return true;
}
