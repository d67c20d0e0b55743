/* The loop of every process but the leader. */
#include "trainer/distributed/protocol.h"

#include "pipeline/base/log.h"
#include "pipeline/base/signals.h"
#include "trainer/distributed/pserver.h"

static const double IDLE_PATIENCE = 0.005, BUSY_PATIENCE = 0.0005;

static bool put_report(Job *job, Bytes *reply, Error *error)
{
    ProcessGroup *processes = job->processes;
    Device *device = job->devices.chosen;
    processes->own.clock = job->clock;
    processes->own.signal = (uint64_t)signals_received();
    processes->own.is_mid_window = worker_is_mid_window(job);
    processes->own.counters = job_count(job);
    wire_put(reply, &processes->own, 1, sizeof processes->own);
    wire_put_error(reply, &processes->trouble);
    wire_put_count(reply, processes->rejects.size);
    wire_put(reply, processes->rejects.data, processes->rejects.size, 1);
    processes->rejects.size = 0;
    size_t bytes = model_label_count(job->model) * sizeof(MetricAccumulator);
    if (!process_group_is_server(job))
        device->download(device, wire_add(reply, 1, bytes), job->accumulator, bytes);
    return device->is_healthy(device, error);
}

static bool answer(Job *job, MessageKind kind, const uint64_t *words, Bytes *reply, Error *error)
{
    ProcessGroup *processes = job->processes;
    if (kind == ORDER_REPORT)
        return put_report(job, reply, error);
    if (kind == ORDER_SETTLE)
        return worker_settle(job, words[0], words[1], error);
    if (kind == ORDER_HALT) {
        processes->is_halted = true;
        wire_put_count(reply, processes->own.batches);
    } else if (kind == ORDER_POSITION) {
        Bytes pending = {0};
        json_t *position = loader_save(job->loader, &pending);
        wire_put_json(reply, position);
        wire_put_count(reply, pending.size);
        wire_put(reply, pending.data, pending.size, 1);
        bytes_free(&pending);
        json_decref(position);
    }
    return true;
}

static bool is_in_place(const Job *job, const Message *order)
{
    enum {
        FOR_SERVERS = KIND_BIT(ORDER_REPORT) | KIND_BIT(ORDER_PART) | KIND_BIT(ORDER_FORGET) |
                      KIND_BIT(ORDER_STOP)
    };
    return order->from == job->processes->leader && order->kind != ORDER_START &&
           (process_group_is_server(job) ? KIND_BIT(order->kind) & FOR_SERVERS
                                         : order->kind != ORDER_SCORE || job->strategy->assist);
}

static bool obey(Job *job, Message *order, Error *error)
{
    ProcessGroup *processes = job->processes;
    MessageKind kind = order->kind;
    uint64_t words[2] = {0};
    order->is_malformed |= !is_in_place(job, order);
    if (kind != ORDER_PART)
        wire_get(order, words, kind == ORDER_SETTLE ? 2 : kind == ORDER_GO, sizeof *words);
    if (kind == ORDER_PART ? !snapshot_obey(job, order, error)
                           : !process_group_finish(job, order, error))
        return false;
    switch (kind) {
    case ORDER_GO:
        processes->is_halted = false;
        return processes->mode != MODE_SYNC || worker_step_sync(job, NULL, words[0], error);
    case ORDER_SCORE: return job->strategy->assist(job->strategy, error);
    case ORDER_FORGET: dirty_rows_forget(job->changes); return true;
    case ORDER_STOP: return processes->is_stopped = true;
    default: break;
    }
    Bytes reply = wire_draft();
    bool answered = answer(job, kind, words, &reply, error);
    if (answered)
        messenger_send(processes->messenger, processes->leader, KIND_REPLY, &reply);
    bytes_free(&reply);
    return answered;
}

static bool take_next(Job *job, Pserver *server, Error *error)
{
    ProcessGroup *processes = job->processes;
    bool is_busy, is_free = !server && processes->mode != MODE_SYNC && !processes->is_halted;
    if (!snapshot_pump_parts(job, &is_busy, error))
        return false;
    Message message;
    double deadline = is_free ? 0 : clock_seconds() + (is_busy ? BUSY_PATIENCE : IDLE_PATIENCE);
    if (!messenger_take(processes->messenger, ANYONE,
                        ORDERS | (server ? KIND_BIT(KIND_PULL) | KIND_BIT(KIND_PUSH) : 0), deadline,
                        &message))
        return process_group_is_healthy(job, error) && (!is_free || worker_step_async(job, error));
    return KIND_BIT(message.kind) & ORDERS ? obey(job, &message, error)
                                           : pserver_answer(server, &message, error);
}

bool process_group_follow(Job *job, Error *error)
{
    Pserver *server = process_group_is_server(job) ? pserver_create(job, error) : NULL;
    bool going = server || !process_group_is_server(job);
    job->spent_until = clock_seconds();
    while (going && !job->processes->is_stopped)
        going = take_next(job, server, error);
    pserver_destroy(server);
    if (going)
        log_info("the first trainer has ended the job");
    return going;
}
