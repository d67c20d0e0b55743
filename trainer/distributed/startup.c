#include "trainer/distributed/startup.h"

#include "dist/collectives.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/distributed/downpour.h"
#include "trainer/model/io/metadata.h"

#include <string.h>

void startup_send_files(ProcessGroup *processes, const json_t *files, uint64_t schedule_length)
{
    Bytes draft = wire_begin();
    wire_put_count(&draft, schedule_length);
    for (size_t i = 0; hf_file_name(i); i++) {
        const json_t *content = json_object_get(files, hf_file_name(i));
        wire_put_count(&draft, content ? json_string_length(content) + 1 : 0);
        wire_put(&draft, json_string_value(content), json_string_length(content), 1);
    }
    Message own;
    if (host_broadcast(&processes->host, processes->leader, &draft, &own))
        wire_close(&own);
}

json_t *startup_await_files(ProcessGroup *processes, uint64_t *schedule_length, Error *error)
{
    Message order;
    if (!host_broadcast(&processes->host, processes->leader, NULL, &order))
        return messenger_is_healthy(processes->messenger, error), NULL;
    json_t *files = json_object();
    *schedule_length = wire_get_count(&order);
    for (size_t i = 0; hf_file_name(i); i++) {
        size_t size = wire_get_count(&order);
        const char *content = wire_take(&order, size - (size > 0), 1);
        if (size && content)
            hf_files_set(files, hf_file_name(i), content, size - 1);
    }
    if (process_group_finish(processes, &order, error))
        return files;
    json_decref(files);
    return NULL;
}

void startup_divide_model(const ProcessGroup *processes, Optimizer *optimizer,
                          ModelOptions *options)
{
    bool is_server = process_group_is_server(processes), is_geo = processes->mode == MODE_GEO;
    options->lanes = is_server ? (Partition){0} : process_group_trainer(processes);
    options->policy.history |= is_server; /* a server has not seen whether the inputs end */
    options->rows_on_host = is_geo;
    if (process_group_holds_rows(processes) || !is_geo)
        options->rows = (Partition){MINIMUM(processes->launch.rank, processes->holders.end),
                                    processes->holders.end};
    if (is_server && is_geo) {
        options->policy.admit_after = 1;
        optimizer_subtract(optimizer);
    }
    if (processes->mode == MODE_DOWNPOUR)
        downpour_adjust(optimizer, options);
    memcpy(options->rules, optimizer->rules, sizeof options->rules);
}

bool startup_prepare_model(const ProcessGroup *processes, Model *model, Error *error)
{
    uint32_t servers = processes->launch.servers;
    if (processes->mode == MODE_DOWNPOUR && !model_has_sparse_features(model))
        return error_usage(error, "dist.mode = downpour is for click models");
    if (servers && model->keeps_state_in_trainers)
        return error_usage(
            error,
            "%s keeps its memory with the trainers, so it needs mpi, nccl or zmq, and no servers",
            model->config->model.type);
    if (servers > 1 && model->config->train.clip > 0 && processes->mode != MODE_GEO) {
        error_usage(error, "train.clip needs the whole gradient, and each server has only a part");
        return error_hint(error, "Set train.clip = 0, or use one server.");
    }
    Collator *collator = &model->collator;
    collator->counts |= processes->mode == MODE_DOWNPOUR;
    collator->owners = processes->mode == MODE_GEO ? 0 : processes->holders.end;
    collator->slice = process_group_trainer(processes);
    return true;
}

/* A followed folder may gain a file between two trainers' listings, so its files are not
 * compared. */
static uint64_t checksum_inputs(const Config *config, const DataLoader *loader)
{
    const Inputs *inputs = loader_inputs(loader);
    uint64_t sum = 0;
    for (const Input *at = inputs->items;
         !config->data.follow && at < inputs->items + inputs->count; at++)
        sum = random_at(cursor_checksum(sum, at->name, strlen(at->name)), at->size);
    return sum;
}

void startup_announce(ProcessGroup *processes, const Learner *learner, const Output *output,
                      const DataLoader *loader)
{
    const Launch *launch = &processes->launch;
    uint64_t step = learner->state->step;
    StartPoint start = {.resumes = file_exists(output_checkpoint(output, step).text),
                        .step = step,
                        .schedule_origin = learner->optimizer.origin,
                        .inputs = checksum_inputs(learner->settings->config, loader)};
    json_t *metadata = metadata_of(learner->model);
    for (uint32_t rank = 0; rank < processes->all.end; rank++) {
        if (rank == processes->leader)
            continue;
        Bytes draft = wire_begin();
        wire_put(&draft, &start, 1, sizeof start);
        wire_put_json(&draft, metadata);
        messenger_send(processes->messenger, rank, ORDER_START, &draft);
    }
    json_decref(metadata);

    const char *collectives = processes->collectives ? processes->collectives->name : NULL;
    log_info("%u trainer%s and %u server%s over %s%s%s, in %s mode, sharing the data by %s",
             launch->trainers, launch->trainers == 1 ? "" : "s", launch->servers,
             launch->servers == 1 ? "" : "s", launch->transport, collectives ? " and " : "",
             collectives ? collectives : "", CHOICE_NAME(MODE_CHOICES, processes->mode),
             processes->has_splits ? "splits" : "rows");
}

bool startup_await(ProcessGroup *processes, Model *model, StartPoint *start, Error *error)
{
    Message order;
    if (!process_group_take(processes, processes->leader, ORDER_START, &order, error))
        return false;
    wire_get(&order, start, 1, sizeof *start);
    json_t *metadata = wire_get_json(&order);
    bool is_read = process_group_finish(processes, &order, error) &&
                   (!model->task->recall || model->task->recall(model, metadata, error));
    json_decref(metadata);
    return is_read && process_group_is_healthy(processes, error);
}

bool startup_check_inputs(const StartPoint *start, const Config *config, const DataLoader *loader,
                          Error *error)
{
    if (start->inputs != checksum_inputs(config, loader))
        return error_usage(error, "it finds other files in data.train than the first trainer does");
    return true;
}
