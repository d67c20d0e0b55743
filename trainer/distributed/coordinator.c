/* What the leader asks of the others. */
#include "trainer/distributed/protocol.h"

#include "pipeline/base/memory.h"

#include <inttypes.h>

/* Each line starts with its number among its own trainer's, and gets its number among the job's. */
static bool write_rejects(Job *job, Error *error)
{
    ProcessGroup *processes = job->processes;
    Bytes lines = {0};
    for (size_t at = 0; at < processes->rejects.size;) {
        const char *line = processes->rejects.data + at,
                   *end = memchr(line, '\n', processes->rejects.size - at);
        const char *rest = end ? memchr(line, ',', (size_t)(end - line)) : NULL;
        if (!rest)
            break;
        bytes_print(&lines, "{\"number\": %" PRIu64, ++processes->rejects_written);
        bytes_append(&lines, rest, (size_t)(end + 1 - rest));
        at += (size_t)(end + 1 - line);
    }
    processes->rejects.size = 0;
    bool written = !lines.size || jsonl_log_append(&job->rejects, lines.data, lines.size, error);
    bytes_free(&lines);
    return written;
}

static void add_accumulator(MetricAccumulator *sum, const MetricAccumulator *more)
{
    sum->weight += more->weight;
    sum->loss += more->loss;
    sum->correct += more->correct;
    sum->predicted += more->predicted;
    sum->actual += more->actual;
    for (size_t side = 0; side < 2; side++)
        for (size_t bin = 0; bin < METRIC_BINS; bin++)
            sum->bins[side][bin] += more->bins[side][bin];
}

static void add_counters(Counters *sum, const Counters *more, bool has_splits)
{
    sum->ids += more->ids;
    sum->bytes += more->bytes;
    sum->evicted_by_age += more->evicted_by_age;
    sum->evicted_at_limit += more->evicted_at_limit;
    sum->changed += more->changed;
    sum->removed += more->removed;
    sum->bad += has_splits ? more->bad : 0;
    for (JoinCount what = 0; has_splits && what < JOIN_COUNTS; what++)
        sum->joined[what] += more->joined[what];
}

static void read_report(Job *job, Message *reply)
{
    ProcessGroup *processes = job->processes;
    Report *report = &processes->reports[reply->from], before = *report;
    Error trouble;
    wire_get(reply, report, 1, sizeof *report);
    wire_get_error(reply, &trouble);
    if (trouble.kind && !processes->trouble.kind)
        error_prefix(&trouble, "%s", processes->launch.names.items[reply->from]),
            processes->trouble = trouble;
    size_t size = wire_get_count(reply);
    const char *rejects = wire_take(reply, size, 1);
    if (rejects)
        bytes_append(&processes->rejects, rejects, size);
    size_t labels = model_label_count(job->model);
    const MetricAccumulator *accumulators =
        reply->from < processes->leader ? NULL : wire_take(reply, labels, sizeof *accumulators);
    for (size_t i = 0; accumulators && i < labels; i++)
        add_accumulator(job->totals + i, accumulators + i);

    add_counters(&job->counters, &report->counters, processes->has_splits);
    job->unsaved |= report->batches != before.batches || report->steps != before.steps;
    if (reply->from == 0 && processes->launch.servers)
        job->saved_clock = report->clock;
    if (processes->mode != MODE_SYNC) {
        job->step += report->steps - before.steps;
        job->examples += report->examples - before.examples;
        job->tokens += report->tokens - before.tokens;
    }
}

bool process_group_gather(Job *job, Error *error)
{
    job->saved_clock = job->clock;
    if (!job->processes)
        return true;
    process_group_order(job->processes, job->processes->all, ORDER_REPORT, NULL, 0);
    return process_group_collect(job, job->processes->all, read_report, error) &&
           write_rejects(job, error);
}

static bool step_together(Job *job, Batch *batch, uint64_t only_mid_window, Error *error)
{
    process_group_order(job->processes, job->processes->trainers, ORDER_GO, &only_mid_window,
                        sizeof only_mid_window);
    return worker_step_sync(job, batch, only_mid_window, error);
}

/* As of the latest reports. */
static Report sum_up(const Job *job)
{
    const ProcessGroup *processes = job->processes;
    Report sum = processes->own;
    sum.is_mid_window = worker_is_mid_window(job);
    for (uint32_t rank = 0; rank < processes->all.end; rank++) {
        const Report *report = &processes->reports[rank];
        sum.has_ended &= report->has_ended || rank <= processes->leader;
        sum.is_mid_window |= report->is_mid_window;
        sum.signal |= report->signal;
        sum.batches = MAXIMUM(sum.batches, report->batches);
    }
    return sum;
}

/* With slices all have the same batches, so the leader alone finds out whether there is one
 * more. */
static bool take_turn(Job *job, Error *error)
{
    ProcessGroup *processes = job->processes;
    Batch *batch = NULL;
    if (processes->mode != MODE_SYNC) {
        if (processes->is_halted)
            process_group_order(processes, processes->trainers, ORDER_GO, &(uint64_t){0},
                                sizeof(uint64_t));
        processes->is_halted = false;
        return worker_step_async(job, error);
    }
    if (processes->has_splits)
        return step_together(job, NULL, false, error);
    Error trouble;
    Next next = step_fetch(job, true, &batch, &trouble);
    if (next == NEXT_FAILED)
        processes->trouble = trouble;
    processes->own.has_ended = next == NEXT_END;
    return next != NEXT_BATCH || step_together(job, batch, false, error);
}

StopReason process_group_lead(Job *job, Error *error)
{
    ProcessGroup *processes = job->processes;
    uint64_t steps = processes->own.steps;
    if (!take_turn(job, error) || (processes->own.has_ended && processes->own.steps == steps &&
                                   !job_read_metrics(job, error)))
        return STOP_REASON_BROKEN;
    Report sum = sum_up(job);
    if (processes->trouble.kind)
        return *error = processes->trouble, STOP_REASON_BAD_INPUT;
    if (processes->has_splits ? !sum.has_ended : !processes->own.has_ended)
        return sum.signal ? STOP_REASON_STOPPED : STOP_REASON_NONE;
    return STOP_REASON_DONE;
}

static void read_batches(Job *job, Message *reply)
{
    uint64_t batches = wire_get_count(reply);
    job->processes->most_batches = MAXIMUM(job->processes->most_batches, batches);
}

static bool settle_all(Job *job, bool whole_windows, Error *error)
{
    ProcessGroup *processes = job->processes;
    processes->is_halted = true;
    processes->most_batches = processes->own.batches;
    process_group_order(processes, processes->trainers, ORDER_HALT, NULL, 0);
    if (!process_group_collect(job, processes->trainers, read_batches, error))
        return false;
    uint64_t order[] = {processes->most_batches, whole_windows};
    process_group_order(processes, processes->trainers, ORDER_SETTLE, order, sizeof order);

    /* A trainer with a model of its own then catches up with what the others have sent. */
    return worker_settle(job, processes->most_batches, whole_windows, error) &&
           process_group_collect(job, processes->trainers, NULL, error) &&
           (processes->mode != MODE_GEO || job->strategy->settle(job->strategy, error));
}

bool process_group_cut(Job *job, bool whole_windows, Error *error)
{
    ProcessGroup *processes = job->processes;
    if (!processes)
        return true;
    if (processes->mode != MODE_SYNC)
        return settle_all(job, whole_windows, error) && job_read_metrics(job, error);
    while (job_read_metrics(job, error)) {
        if (!whole_windows || !processes->has_splits || !sum_up(job).is_mid_window)
            return true;
        if (!step_together(job, NULL, true, error))
            break;
    }
    return false;
}

static void read_position(Job *job, Message *reply)
{
    ProcessGroup *processes = job->processes;
    json_t *other = wire_get_json(reply);
    position_merge(processes->position, other,
                   (Partition){reply->from - processes->leader, processes->launch.trainers},
                   job->config->data.clicks.count);
    json_decref(other);
    size_t size = wire_get_count(reply);
    const char *pending = wire_take(reply, size, 1);
    if (pending && size)
        bytes_append(processes->pending, pending, size);
}

json_t *process_group_position(Job *job, Bytes *pending, Error *error)
{
    ProcessGroup *processes = job->processes;
    json_t *position = loader_save(job->loader, pending);
    if (!processes || !processes->has_splits)
        return position;
    processes->position = position;
    processes->pending = pending;
    process_group_order(processes, processes->trainers, ORDER_POSITION, NULL, 0);
    if (process_group_collect(job, processes->trainers, read_position, error))
        return position;
    json_decref(position);
    return NULL;
}

void process_group_summarise(Job *job, json_t *summary)
{
    const ProcessGroup *processes = job->processes;
    if (!processes)
        return;
    Traffic traffic = messenger_traffic(processes->messenger);
    json_t *examples = json_pack("[o]", json_count(processes->own.examples));
    for (uint32_t rank = processes->leader + 1; rank < processes->all.end; rank++)
        json_array_append_new(examples, json_count(processes->reports[rank].examples));
    json_object_set_new(summary, "dist",
                        json_pack("{si si so so so}", "trainers", (int)processes->launch.trainers,
                                  "servers", (int)processes->launch.servers, "examples", examples,
                                  "bytes_sent_per_step",
                                  json_count(traffic.bytes_sent / MAXIMUM(processes->own.steps, 1)),
                                  "seconds_waited", json_measure(traffic.seconds_waited)));
}
