#include "trainer/telemetry/process_stats.h"

#include "pipeline/base/json.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "trainer/serve/http.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* Recent rates cover between one and two times this many seconds. */
static const double RECENT_SECONDS = 10;

void process_stats_init(ProcessStats *stats, const Strings *names, uint32_t servers,
                        bool is_paced_by_slowest)
{
    *stats = (ProcessStats){.names = names,
                            .servers = servers,
                            .is_paced_by_slowest = is_paced_by_slowest,
                            .latest = memory_allocate(names->count, sizeof(ProcessSample)),
                            .older = memory_allocate(names->count, sizeof(ProcessSample)),
                            .newer = memory_allocate(names->count, sizeof(ProcessSample)),
                            .newer_at = clock_seconds()};
}

void process_stats_free(ProcessStats *stats)
{
    free(stats->latest);
    free(stats->older);
    free(stats->newer);
}

ProcessSample process_sample_take(Profile *profile, Phase phase, uint64_t examples, uint64_t ids)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    ProcessSample sample = {.examples = examples,
                            .ids = ids,
                            .bytes_sent = messenger_traffic(profile->messenger).bytes_sent,
                            .peak_memory = (uint64_t)usage.ru_maxrss * 1024};
    profile_add(profile, phase);
    memcpy(sample.seconds, profile->seconds, sizeof sample.seconds);
    return sample;
}

void process_stats_advance(ProcessStats *stats)
{
    double now = clock_seconds();
    if (now - stats->newer_at < RECENT_SECONDS)
        return;
    memcpy(stats->older, stats->newer, stats->names->count * sizeof *stats->older);
    memcpy(stats->newer, stats->latest, stats->names->count * sizeof *stats->newer);
    stats->newer_at = now;
}

/* The time in which the process did not wait for another one. */
static double busy_seconds(const ProcessSample *sample)
{
    double seconds = 0;
    for (Phase phase = 0; phase < PHASES; phase++)
        seconds += phase == PHASE_COMMUNICATING ? 0 : sample->seconds[phase];
    return seconds;
}

/* Orders the processes: the slowest has the highest value. */
static double slowness(const ProcessStats *stats, const ProcessSample *sample)
{
    return stats->is_paced_by_slowest ? busy_seconds(sample) : -(double)sample->examples;
}

/* `since` is NULL for the whole run. */
static size_t find_slowest(const ProcessStats *stats, const ProcessSample *since)
{
    size_t first = stats->is_paced_by_slowest ? 0 : stats->servers, slowest = first;
    double most = 0;
    for (size_t rank = first; rank < stats->names->count; rank++) {
        double value = slowness(stats, &stats->latest[rank]);
        value -= since ? slowness(stats, &since[rank]) : 0;
        if (rank == first || value > most) {
            slowest = rank;
            most = value;
        }
    }
    return slowest;
}

const char *process_stats_slowest(const ProcessStats *stats)
{
    return stats->names->items[find_slowest(stats, NULL)];
}

json_t *process_stats_describe(const ProcessStats *stats)
{
    json_t *processes = json_object();
    for (size_t rank = 0; rank < stats->names->count; rank++) {
        const ProcessSample *sample = &stats->latest[rank];
        json_object_set_new(
            processes, stats->names->items[rank],
            json_pack("{so so so so so so so}", "examples", json_count(sample->examples), "ids",
                      json_count(sample->ids), "busy_seconds", json_measure(busy_seconds(sample)),
                      "input_wait_seconds", json_measure(sample->seconds[PHASE_WAITING]),
                      "peer_wait_seconds", json_measure(sample->seconds[PHASE_COMMUNICATING]),
                      "sent_bytes", json_count(sample->bytes_sent), "peak_memory_bytes",
                      json_count(sample->peak_memory)));
    }
    return processes;
}

void process_stats_expose(const ProcessStats *stats, Bytes *page)
{
    static const struct {
        const char *member, *name, *help;
    } FAMILIES[] = {
        {"examples", "rank_examples_total", "Examples that a process has trained in this run."},
        {"ids", "rank_table_ids", "Rows in a process's part of the embedding table."},
        {"busy_seconds", "rank_busy_seconds_total", "Time not spent waiting for other processes."},
        {"input_wait_seconds", "rank_input_wait_seconds_total", "Time spent waiting for input."},
        {"peer_wait_seconds", "rank_peer_wait_seconds_total",
         "Time spent waiting for other processes."},
        {"sent_bytes", "rank_sent_bytes_total", "Bytes sent to other processes."},
        {"peak_memory_bytes", "rank_peak_memory_bytes", "A process's peak resident memory."}};
    json_t *processes = process_stats_describe(stats), *totals;
    const char *process;
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        prometheus_describe(page, FAMILIES[i].name, FAMILIES[i].help);
        json_object_foreach (processes, process, totals)
            prometheus_sample(page, FAMILIES[i].name, "rank", process,
                              json_number_value(json_object_get(totals, FAMILIES[i].member)));
    }
    json_decref(processes);
    if (stats->calls) {
        prometheus_single(page, "collective_calls_total",
                          "Collective calls in this run, with the leader's orders and the replies, "
                          "and without the dense buckets.",
                          (double)stats->calls->others);
        prometheus_single(page, "dense_buckets_total", "All-reduces in this run.",
                          (double)stats->calls->buckets);
    }

    size_t slowest = find_slowest(stats, stats->older);
    prometheus_describe(page, "rank_slowest", "1 for the slowest process of the last seconds.");
    for (size_t rank = 0; rank < stats->names->count; rank++)
        prometheus_sample(page, "rank_slowest", "rank", stats->names->items[rank], rank == slowest);
}
