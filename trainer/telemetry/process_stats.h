/* What each process of a distributed job has done in this run, and which one is the slowest. The
 * leader keeps it, for /metrics, summary.json and the report. */
#pragma once

#include "dist/host_collectives.h"
#include "trainer/telemetry/profile.h"

/* One process's totals in this run. */
typedef struct ProcessSample {
    uint64_t examples, ids, bytes_sent, peak_memory;
    double seconds[PHASES];
} ProcessSample;

typedef struct ProcessStats {
    const Strings *names; /* by rank, with the servers first */
    uint32_t servers;
    bool is_paced_by_slowest; /* the trainers take their steps together */
    ProcessSample *latest;    /* by rank */

    /* The leader's, in the steps and the readings of the metrics. NULL with parameter servers. */
    const CallCounts *calls;

    /* Earlier values of `latest`. Recent rates are measured from the older of the two. */
    ProcessSample *older, *newer;
    double newer_at;
} ProcessStats;

void process_stats_init(ProcessStats *stats, const Strings *names, uint32_t servers,
                        bool is_paced_by_slowest);
void process_stats_free(ProcessStats *stats);

/* This process's own sample. The time that the profile has not yet counted goes to `phase`. */
ProcessSample process_sample_take(Profile *profile, Phase phase, uint64_t examples, uint64_t ids);

/* Call once `latest` has a new sample of every process. */
void process_stats_advance(ProcessStats *stats);

/* The slowest process of the whole run. If the trainers take their steps together, it is the one
 * that waits least for the others. Otherwise it is the trainer with the fewest examples. */
const char *process_stats_slowest(const ProcessStats *stats);

/* An object with each process's totals, by name. */
json_t *process_stats_describe(const ProcessStats *stats);

/* Appends the totals to a Prometheus page, and the slowest process of the last seconds. */
void process_stats_expose(const ProcessStats *stats, Bytes *page);
