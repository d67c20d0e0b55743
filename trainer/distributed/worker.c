/* The loop of every process but the leader. */
#include "trainer/distributed/protocol.h"

#include "pipeline/base/log.h"
#include "pipeline/base/signals.h"
#include "trainer/distributed/pserver.h"

static const double IDLE_PATIENCE = 0.005, BUSY_PATIENCE = 0.0005;

static bool put_report(Job *job, Bytes *reply, Error *error)
{
    Team *team = job->team;
    Device *device = job->devices.chosen;
    team->own.clock = job->clock;
    team->own.signal = (uint64_t)stop_signal();
    team->own.is_mid_window = turn_is_mid_window(job);
    team->own.census = job_count(job);
    wire_put(reply, &team->own, 1, sizeof team->own);
    wire_put_error(reply, &team->trouble);
    wire_put_count(reply, team->rejects.size);
    wire_put(reply, team->rejects.data, team->rejects.size, 1);
    team->rejects.size = 0;
    size_t bytes = model_label_count(job->model) * sizeof(Tally);
    if (!team_is_server(job))
        device->download(device, wire_add(reply, 1, bytes), job->tally, bytes);
    return device->is_healthy(device, error);
}

static bool answer(Job *job, TeamKind kind, const uint64_t *words, Bytes *reply, Error *error)
{
    Team *team = job->team;
    if (kind == ORDER_REPORT)
        return put_report(job, reply, error);
    if (kind == ORDER_SETTLE)
        return turn_settle(job, words[0], words[1], error);
    if (kind == ORDER_HALT) {
        team->is_halted = true;
        wire_put_count(reply, team->own.batches);
    } else if (kind == ORDER_POSITION) {
        Bytes pending = {0};
        json_t *position = reader_save(job->reader, &pending);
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
    return order->from == job->team->leader && order->kind != ORDER_START &&
           (team_is_server(job) ? KIND_BIT(order->kind) & FOR_SERVERS
                                : order->kind != ORDER_SCORE || job->method->assist);
}

static bool obey(Job *job, Message *order, Error *error)
{
    Team *team = job->team;
    TeamKind kind = order->kind;
    uint64_t words[2] = {0};
    order->is_malformed |= !is_in_place(job, order);
    if (kind != ORDER_PART)
        wire_get(order, words, kind == ORDER_SETTLE ? 2 : kind == ORDER_GO, sizeof *words);
    if (kind == ORDER_PART ? !snapshot_obey(job, order, error) : !team_finish(job, order, error))
        return false;
    switch (kind) {
    case ORDER_GO:
        team->is_halted = false;
        return team->mode != MODE_SYNC || turn_together(job, NULL, words[0], error);
    case ORDER_SCORE: return job->method->assist(job->method, error);
    case ORDER_FORGET: changes_forget(job->changes); return true;
    case ORDER_STOP: return team->is_stopped = true;
    default: break;
    }
    Bytes reply = wire_draft();
    bool answered = answer(job, kind, words, &reply, error);
    if (answered)
        mesh_send(team->mesh, team->leader, KIND_REPLY, &reply);
    bytes_free(&reply);
    return answered;
}

static bool take_next(Job *job, Pserver *server, Error *error)
{
    Team *team = job->team;
    bool is_busy, is_free = !server && team->mode != MODE_SYNC && !team->is_halted;
    if (!snapshot_pump_parts(job, &is_busy, error))
        return false;
    Message message;
    double deadline = is_free ? 0 : clock_seconds() + (is_busy ? BUSY_PATIENCE : IDLE_PATIENCE);
    if (!mesh_take(team->mesh, ANYONE,
                   ORDERS | (server ? KIND_BIT(KIND_PULL) | KIND_BIT(KIND_PUSH) : 0), deadline,
                   &message))
        return team_is_healthy(job, error) && (!is_free || turn_alone(job, error));
    return KIND_BIT(message.kind) & ORDERS ? obey(job, &message, error)
                                           : pserver_answer(server, &message, error);
}

bool team_follow(Job *job, Error *error)
{
    Pserver *server = team_is_server(job) ? pserver_create(job, error) : NULL;
    bool going = server || !team_is_server(job);
    job->spent_until = clock_seconds();
    while (going && !job->team->is_stopped)
        going = take_next(job, server, error);
    pserver_destroy(server);
    if (going)
        log_info("the first trainer has ended the job");
    return going;
}
