#include "trainer/distributed/coordinator.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "pipeline/join/saved_join.h"
#include "trainer/loop/challengers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct Coordinator {
    ProcessGroup *processes;
    Worker *worker;
    Report *reports;     /* the latest, by rank */
    InputStatus *inputs; /* by rank, of the other trainers if they have inputs of their own */
    ProcessStats stats;
    JsonlLog *rejects;
    uint64_t rejects_written;
    CallCounts calls; /* of the steps and the reports; saves and evaluations are left out */
};

static void add_calls_since(Coordinator *self, CallCounts before)
{
    self->calls.buckets += self->processes->host.counts.buckets - before.buckets;
    self->calls.others += self->processes->host.counts.others - before.others;
}

Coordinator *coordinator_create(Worker *worker, JsonlLog *rejects)
{
    Coordinator *self = memory_allocate(1, sizeof *self);
    *self = (Coordinator){.processes = worker->processes,
                          .worker = worker,
                          .reports = memory_allocate(worker->processes->all.end, sizeof(Report)),
                          .rejects = rejects,
                          .rejects_written = step_counters(worker->stepper).bad};
    const Launch *launch = &worker->processes->launch;
    self->inputs = memory_allocate(worker->processes->all.end, sizeof(InputStatus));
    process_stats_init(&self->stats, &launch->names, launch->servers,
                       worker->processes->mode == MODE_SYNC);
    self->stats.calls = worker->processes->collectives ? &self->calls : NULL;
    return self;
}

void coordinator_destroy(Coordinator *self)
{
    if (!self)
        return;
    for (uint32_t rank = 0; rank < self->processes->all.end; rank++)
        input_status_free(&self->inputs[rank]);
    free(self->inputs);
    process_stats_free(&self->stats);
    free(self->reports);
    free(self);
}

/* Writes the bad records that the trainers reported. Each line starts with its number on its own
 * trainer, which is replaced with its number in the whole job. */
static bool write_rejects(Coordinator *self, Error *error)
{
    Bytes *received = &self->worker->rejects, lines = {0};
    for (size_t at = 0; at < received->size;) {
        const char *line = received->data + at, *end = memchr(line, '\n', received->size - at);
        const char *rest = end ? memchr(line, ',', (size_t)(end - line)) : NULL;
        if (!rest)
            break;
        bytes_print(&lines, "{\"number\": %" PRIu64, ++self->rejects_written);
        bytes_append(&lines, rest, (size_t)(end + 1 - rest));
        at += (size_t)(end + 1 - line);
    }
    received->size = 0;
    bool written = !lines.size || jsonl_log_append(self->rejects, lines.data, lines.size, error);
    bytes_free(&lines);
    return written;
}

static void read_input_error(Worker *worker, Message *reply)
{
    Error input_error;
    wire_get_error(reply, &input_error);
    if (input_error.kind && !worker->input_error.kind) {
        error_prefix(&input_error, "%s", worker->processes->launch.names.items[reply->from]);
        worker->input_error = input_error;
    }
    size_t size = wire_get_count(reply);
    const char *rejects = wire_take(reply, size, 1);
    if (rejects)
        bytes_append(&worker->rejects, rejects, size);
}

/* Adds one process's report to the job's metrics, without counting anything twice: trainers that
 * share each batch have all read the same records, and in sync mode the leader has counted every
 * step itself. */
static void read_report(void *context, Message *reply)
{
    Coordinator *self = context;
    const ProcessGroup *processes = self->processes;
    Report *report = &self->reports[reply->from], before = *report;
    wire_get(reply, report, 1, sizeof *report);
    read_input_error(self->worker, reply);

    PeerMetrics peer = {.counters = report->counters,
                        .skipped = report->skipped - before.skipped,
                        .has_news =
                            report->batches != before.batches || report->steps != before.steps};
    if (reply->from >= processes->leader)
        peer.accumulators =
            wire_take(reply, self->worker->learner->model->outputs, sizeof(MetricAccumulator));
    else if (reply->from == 0)
        peer.clock = &report->clock;
    if (!processes->has_splits) {
        peer.counters.bad = peer.counters.outliers = 0;
        memset(peer.counters.dropped, 0, sizeof peer.counters.dropped);
        memset(peer.counters.joined, 0, sizeof peer.counters.joined);
    }
    if (processes->mode != MODE_SYNC) {
        peer.steps = report->steps - before.steps;
        peer.examples = report->examples - before.examples;
        peer.tokens = report->tokens - before.tokens;
    }
    step_add_metrics(self->worker->stepper, &peer);
    challengers_add_metrics(self->worker->learner->challengers, reply);
    wire_get(reply, &self->stats.latest[reply->from], 1, sizeof(ProcessSample));
    if (processes->has_splits && reply->from >= processes->leader) {
        input_status_free(&self->inputs[reply->from]);
        self->inputs[reply->from] = input_status_get(reply);
    }
}

bool coordinator_read_metrics(Coordinator *self, Error *error)
{
    ProcessGroup *processes = self->processes;
    step_read_metrics(self->worker->stepper);
    CallCounts before = processes->host.counts;
    process_group_order(processes, processes->all, ORDER_REPORT, NULL, 0);
    if (!process_group_collect(processes, processes->all, read_report, self, error))
        return false;
    add_calls_since(self, before);
    self->stats.latest[processes->leader] = worker_sample(self->worker);
    process_stats_advance(&self->stats);
    return write_rejects(self, error) && step_check_metrics(self->worker->stepper, error);
}

const ProcessStats *coordinator_stats(const Coordinator *self)
{
    return self ? &self->stats : NULL;
}

void coordinator_add_inputs(const Coordinator *self, InputStatus *status)
{
    for (uint32_t rank = 0; rank < self->processes->all.end; rank++)
        if (self->inputs[rank].lags)
            input_status_merge(status, &self->inputs[rank],
                               self->processes->launch.names.items[rank]);
}

static void order_go(ProcessGroup *processes, uint64_t only_mid_window)
{
    process_group_order(processes, processes->trainers, ORDER_GO, &only_mid_window,
                        sizeof only_mid_window);
}

static bool step_together(Worker *worker, Batch *batch, bool only_mid_window, Error *error)
{
    if (!worker->processes->lookahead.runs_on)
        order_go(worker->processes, only_mid_window);
    return worker_step_sync(worker, batch, only_mid_window, error);
}

/* Combines the latest reports: whether all trainers have ended, whether any is in the middle of a
 * shuffle window, and whether any process has had a signal. */
static Report combine_reports(const Coordinator *self)
{
    Report all = self->worker->own;
    all.is_mid_window = worker_is_mid_window(self->worker);
    for (uint32_t rank = 0; rank < self->processes->all.end; rank++) {
        const Report *report = &self->reports[rank];
        all.has_ended &= report->has_ended || rank <= self->processes->leader;
        all.is_mid_window |= report->is_mid_window;
        all.signal = MAXIMUM(all.signal, report->signal);
    }
    return all;
}

/* The leader begins no step that would block on its own input, so its loop still sees signals. */
static bool is_awaiting_input(Worker *worker)
{
    const Batch *batch;
    return !worker->processes->has_live_inputs && !worker->own.has_ended &&
           step_peek(worker->stepper, true, &batch) == NEXT_IDLE;
}

/* Trainers that share each batch all have the same batches, so the leader alone finds out whether
 * there is another. */
static bool take_step(Worker *worker, Error *error)
{
    if (worker->processes->mode != MODE_SYNC) {
        if (worker->is_halted || worker->learner->state->guard.passes_over)
            order_go(worker->processes, false);
        worker->is_halted = false;
        return worker_step_async(worker, error);
    }
    if (worker->processes->has_splits)
        return is_awaiting_input(worker) || step_together(worker, NULL, false, error);

    Batch *batch;
    Error input_error;
    Next next = step_fetch(worker->stepper, true, &batch, &input_error);
    if (next == NEXT_FAILED)
        worker->input_error = input_error;
    worker->own.has_ended = next == NEXT_END;
    return next != NEXT_BATCH || step_together(worker, batch, false, error);
}

bool coordinator_is_behind(const Coordinator *self)
{
    return self && self->processes->lookahead.runs_on;
}

StopReason coordinator_step(Coordinator *self, bool may_run_on, Error *error)
{
    Worker *worker = self->worker;
    Lookahead *lookahead = &self->processes->lookahead;
    uint64_t steps = worker->own.steps;
    CallCounts before = self->processes->host.counts;
    lookahead->may_run_on = may_run_on && !combine_reports(self).signal;
    bool has_stepped = take_step(worker, error);
    lookahead->may_run_on = false;
    add_calls_since(self, before);
    if (!has_stepped)
        return STOP_REASON_BROKEN;
    if (lookahead->runs_on)
        return STOP_REASON_NONE;
    bool is_idle = worker->own.has_ended && worker->own.steps == steps;
    if (is_idle && !coordinator_read_metrics(self, error))
        return STOP_REASON_BROKEN;
    if (worker->input_error.kind) {
        *error = worker->input_error;
        return STOP_REASON_BAD_INPUT;
    }
    Report all = combine_reports(self);
    if (self->processes->has_splits ? all.has_ended : worker->own.has_ended)
        return STOP_REASON_DONE;
    signals_adopt((int)all.signal);
    return all.signal ? STOP_REASON_STOPPED : STOP_REASON_NONE;
}

static void read_most_batches(void *context, Message *reply)
{
    uint64_t *most = context, batches = wire_get_count(reply);
    *most = MAXIMUM(*most, batches);
}

/* Waits until every trainer's updates are applied. In geo mode the leader then exchanges once
 * more, to get what the others have sent. */
static bool settle_all(Worker *worker, bool whole_windows, Error *error)
{
    ProcessGroup *processes = worker->processes;
    uint64_t batches = worker->own.batches;
    worker->is_halted = true;
    process_group_order(processes, processes->trainers, ORDER_HALT, NULL, 0);
    if (!process_group_collect(processes, processes->trainers, read_most_batches, &batches, error))
        return false;
    uint64_t order[] = {batches, whole_windows};
    process_group_order(processes, processes->trainers, ORDER_SETTLE, order, sizeof order);
    if (!worker_settle(worker, batches, whole_windows, error) ||
        !process_group_collect(processes, processes->trainers, NULL, NULL, error))
        return false;
    if (processes->mode != MODE_GEO)
        return true;
    return worker->strategy->settle(worker->strategy, error) &&
           challengers_settle(worker->learner->challengers, error);
}

bool coordinator_pause(Coordinator *self, bool whole_windows, Error *error)
{
    if (self->processes->mode != MODE_SYNC)
        return settle_all(self->worker, whole_windows, error) &&
               coordinator_read_metrics(self, error);
    while (coordinator_read_metrics(self, error)) {
        if (!whole_windows || !self->processes->has_splits || !combine_reports(self).is_mid_window)
            return true;
        if (!step_together(self->worker, NULL, true, error))
            break;
    }
    return false;
}

/* A model with sparse features gets the servers' dense weights with each batch's rows. */
bool coordinator_prepare_scoring(Coordinator *self, Error *error)
{
    Strategy *strategy = self->worker->strategy;
    if (!coordinator_pause(self, false, error))
        return false;
    if (!strategy->settle || model_has_sparse_features(self->worker->learner->model))
        return true;
    return strategy->settle(strategy, error);
}

typedef struct PositionMerge {
    const Worker *worker;
    json_t *position;
    Bytes *pending;
} PositionMerge;

static void read_position(void *context, Message *reply)
{
    const PositionMerge *merge = context;
    const ProcessGroup *processes = merge->worker->processes;
    Partition sender = {reply->from - processes->leader, processes->launch.trainers};
    json_t *other = wire_get_json(reply);
    position_merge(merge->position, other, sender,
                   merge->worker->learner->settings->config->data.clicks.count);
    join_merge(json_object_get(merge->position, "join"), json_object_get(other, "join"));
    json_decref(other);
    size_t size = wire_get_count(reply);
    const char *pending = wire_take(reply, size, 1);
    if (pending && size)
        bytes_append(merge->pending, pending, size);
}

json_t *coordinator_position(Coordinator *self, Bytes *pending, Error *error)
{
    ProcessGroup *processes = self->processes;
    PositionMerge merge = {self->worker, loader_save(self->worker->loader, pending), pending};
    if (!processes->has_splits)
        return merge.position;
    process_group_order(processes, processes->trainers, ORDER_POSITION, NULL, 0);
    if (process_group_collect(processes, processes->trainers, read_position, &merge, error))
        return merge.position;
    json_decref(merge.position);
    return NULL;
}

json_t *coordinator_summary(const Coordinator *self)
{
    const ProcessGroup *processes = self->processes;
    const Report *own = &self->worker->own;
    Traffic traffic = messenger_traffic(processes->messenger);
    json_t *examples = json_pack("[o]", json_count(own->examples));
    for (uint32_t rank = processes->leader + 1; rank < processes->all.end; rank++)
        json_array_append_new(examples, json_count(self->reports[rank].examples));
    json_t *summary =
        json_pack("{si si so so so}", "trainers", (int)processes->launch.trainers, "servers",
                  (int)processes->launch.servers, "examples", examples, "bytes_sent_per_step",
                  json_count(traffic.bytes_sent / MAXIMUM(own->steps, 1)), "seconds_waited",
                  json_measure(traffic.seconds_waited));
    if (processes->collectives) {
        double steps = (double)MAXIMUM(own->steps, 1);
        json_object_set_new(summary, "collective_calls_per_step",
                            json_measure((double)self->calls.others / steps));
        json_object_set_new(summary, "dense_buckets_per_step",
                            json_measure((double)self->calls.buckets / steps));
    }
    json_object_set_new(summary, "ranks", process_stats_describe(&self->stats));
    json_object_set_new(summary, "slowest", json_text(process_stats_slowest(&self->stats)));
    return summary;
}
