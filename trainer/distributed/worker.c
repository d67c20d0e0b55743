#include "trainer/distributed/worker.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "trainer/checkpoint/held_weights.h"
#include "trainer/distributed/pserver.h"
#include "trainer/loop/challengers.h"
#include "trainer/telemetry/input_status.h"

/* Seconds to wait for a message: normally, and while a part of a snapshot is being written. */
static const double IDLE_WAIT = 0.005, BUSY_WAIT = 0.0005;

static void put_inputs(const Worker *worker, Bytes *reply)
{
    InputStatus status = input_status_of(worker->loader, process_group_inputs(worker->processes),
                                         worker->learner->settings->config->data.clicks.count);
    input_status_put(reply, &status);
    input_status_free(&status);
}

static bool put_report(Worker *worker, Bytes *reply, Error *error)
{
    Device *device = worker->learner->devices.chosen;
    worker->own.clock = worker->learner->clock;
    worker->own.signal = (uint64_t)signals_received();
    worker->own.is_mid_window = worker_is_mid_window(worker);
    worker->own.counters = step_counters(worker->stepper);
    wire_put(reply, &worker->own, 1, sizeof worker->own);
    wire_put_error(reply, &worker->input_error);
    wire_put_count(reply, worker->rejects.size);
    wire_put(reply, worker->rejects.data, worker->rejects.size, 1);
    worker->rejects.size = 0;
    size_t bytes = worker->learner->model->outputs * sizeof(MetricAccumulator);
    if (!process_group_is_server(worker->processes))
        device->download(device, wire_add(reply, 1, bytes), worker->learner->accumulator, bytes);
    challengers_put_metrics(worker->learner->challengers, reply);
    ProcessSample sample = worker_sample(worker);
    wire_put(reply, &sample, 1, sizeof sample);
    if (worker->processes->has_splits && worker->loader)
        put_inputs(worker, reply);
    return device->is_healthy(device, error);
}

static bool answer(Worker *worker, MessageKind kind, const uint64_t *arguments, Bytes *reply,
                   Error *error)
{
    if (kind == ORDER_REPORT)
        return put_report(worker, reply, error);
    if (kind == ORDER_SETTLE)
        return worker_settle(worker, arguments[0], arguments[1], error);
    if (kind == ORDER_HALT) {
        worker->is_halted = true;
        wire_put_count(reply, worker->own.batches);
    } else if (kind == ORDER_POSITION) {
        Bytes pending = {0};
        json_t *position = loader_save(worker->loader, &pending);
        wire_put_json(reply, position);
        wire_put_count(reply, pending.size);
        wire_put(reply, pending.data, pending.size, 1);
        bytes_free(&pending);
        json_decref(position);
    }
    return true;
}

static bool is_valid_order(const Worker *worker, const Message *order)
{
    enum {
        FOR_SERVERS = KIND_BIT(ORDER_REPORT) | KIND_BIT(ORDER_PART) | KIND_BIT(ORDER_FORGET) |
                      KIND_BIT(ORDER_GUARD) | KIND_BIT(ORDER_STOP_CHALLENGER) |
                      KIND_BIT(ORDER_LOAD) | KIND_BIT(ORDER_STOP)
    };
    if (order->from != worker->processes->leader || order->kind == ORDER_START)
        return false;
    if (process_group_is_server(worker->processes))
        return KIND_BIT(order->kind) & FOR_SERVERS;
    return order->kind != ORDER_SCORE || worker->strategy->assist;
}

static bool handle_order(Worker *worker, Snapshots *snapshots, Message *order, bool *is_stopped,
                         Error *error)
{
    MessageKind kind = order->kind;
    uint64_t arguments[2] = {0};
    if (!is_valid_order(worker, order)) {
        order->is_malformed = true;
        return process_group_finish(worker->processes, order, error);
    }
    if (kind == ORDER_PART)
        return snapshot_begin_requested_part(snapshots, order, error);
    if (kind == ORDER_LOAD)
        return held_weights_load_requested(snapshots, order, error);
    if (kind == ORDER_GUARD) {
        uint64_t command = wire_get_count(order);
        order->is_malformed |= !snapshots->rollback || command >= GUARD_COMMANDS;
        if (!process_group_finish(worker->processes, order, error) ||
            !rollback_run(snapshots->rollback, (GuardCommand)command, error))
            return false;
    } else {
        bool has_two = kind == ORDER_SETTLE || kind == ORDER_STOP_CHALLENGER;
        wire_get(order, arguments, has_two ? 2 : kind == ORDER_GO || kind == ORDER_STOP,
                 sizeof *arguments);
        if (!process_group_finish(worker->processes, order, error))
            return false;
    }
    switch (kind) {
    case ORDER_GO:
        worker->is_halted = worker_is_paced(worker);
        if (worker->is_halted && worker->processes->mode != MODE_SYNC)
            return worker_step_async(worker, error);
        return worker->processes->mode != MODE_SYNC ||
               worker_step_sync(worker, NULL, arguments[0], error);
    case ORDER_SCORE: return worker->strategy->assist(worker->strategy, error);
    case ORDER_FORGET: dirty_rows_clear(worker->learner->dirty_rows); return true;
    case ORDER_STOP_CHALLENGER:
        challengers_stop(worker->learner->challengers, arguments[0], arguments[1]);
        return true;
    case ORDER_STOP: signals_adopt((int)arguments[0]); return *is_stopped = true;
    default: break;
    }
    Bytes reply = wire_begin();
    bool answered = answer(worker, kind, arguments, &reply, error);
    if (answered)
        messenger_send(worker->processes->messenger, worker->processes->leader, KIND_REPLY, &reply);
    bytes_free(&reply);
    return answered;
}

/* A parameter server's part of each model, by Learner.number. */
typedef struct Pservers {
    Pserver *items[1 + MOST_CHALLENGERS];
} Pservers;

static bool open_servers(const Worker *worker, Pservers *servers, Error *error)
{
    const Challengers *challengers = worker->learner->challengers;
    for (size_t i = 0; i <= challengers_count(challengers); i++) {
        Learner *learner = i ? &challengers->items[i - 1]->learner : worker->learner;
        if (learner->model &&
            !(servers->items[i] = pserver_create(learner, worker->processes, error)))
            return false;
    }
    return true;
}

static bool serve(Worker *worker, const Pservers *servers, Message *message, Error *error)
{
    uint64_t number = wire_get_count(message), updates;
    if (number >= COUNT_OF(servers->items) || !servers->items[number]) {
        message->is_malformed = true;
        return process_group_finish(worker->processes, message, error);
    }
    bool answered = pserver_answer(servers->items[number], message, &updates, error);
    if (number)
        challengers_count_updates(worker->learner->challengers, number - 1, updates);
    else
        step_count_updates(worker->stepper, updates);
    return answered;
}

/* Handles one message. If there is none, a trainer in an asynchronous mode takes a step. */
static bool take_next(Worker *worker, Snapshots *snapshots, const Pservers *servers,
                      bool *is_stopped, Error *error)
{
    bool is_writing, is_server = process_group_is_server(worker->processes);
    bool may_step = !is_server && worker->processes->mode != MODE_SYNC && !worker->is_halted;
    if (!snapshot_pump_parts(snapshots, &is_writing, error))
        return false;
    if (worker->processes->lookahead.runs_on)
        return worker_step_sync(worker, NULL, false, error);
    uint32_t kinds = ORDERS | (is_server ? KIND_BIT(KIND_PULL) | KIND_BIT(KIND_PUSH) : 0);
    double deadline = may_step ? 0 : clock_seconds() + (is_writing ? BUSY_WAIT : IDLE_WAIT);

    /* In sync mode a server begins a step with the leader's pull, which follows its orders. */
    bool follows_leader = is_server && worker->processes->mode == MODE_SYNC;
    uint32_t from = follows_leader ? worker->processes->leader : ANYONE;
    Message message;
    if (!messenger_take(worker->processes->messenger, from, kinds, deadline, &message)) {
        if (!process_group_is_healthy(worker->processes, error))
            return false;
        return !may_step || worker_step_async(worker, error);
    }
    if (KIND_BIT(message.kind) & ORDERS)
        return handle_order(worker, snapshots, &message, is_stopped, error);
    return serve(worker, servers, &message, error);
}

bool worker_run(Worker *worker, Snapshots *snapshots, Error *error)
{
    Pservers servers = {0};
    bool is_stopped = false;
    bool going =
        !process_group_is_server(worker->processes) || open_servers(worker, &servers, error);
    while (going && !is_stopped)
        going = take_next(worker, snapshots, &servers, &is_stopped, error);
    for (size_t i = 0; i < COUNT_OF(servers.items); i++)
        pserver_destroy(servers.items[i]);
    if (going)
        log_info("the first trainer has ended the job");
    return going;
}
