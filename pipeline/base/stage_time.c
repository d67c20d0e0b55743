#include "pipeline/base/stage_time.h"

#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

static _Atomic uint64_t nanoseconds[PIPELINE_STAGES], restarted_at;

/* libpipeline links this file, so its thread-local storage is static, as in recovery.c. */
static _Thread_local PipelineStage current __attribute__((tls_model("initial-exec")));
static _Thread_local uint64_t entered_at __attribute__((tls_model("initial-exec")));

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

PipelineStage stage_enter(PipelineStage stage)
{
    PipelineStage left = current;
    uint64_t now = read_clock(CLOCK_THREAD_CPUTIME_ID);
    atomic_fetch_add_explicit(&nanoseconds[left], now - entered_at, memory_order_relaxed);
    current = stage;
    entered_at = now;
    return left;
}

void stage_flush(void)
{
    stage_enter(current);
}

void stage_restart(void)
{
    stage_flush();
    for (PipelineStage stage = 0; stage < PIPELINE_STAGES; stage++)
        nanoseconds[stage] = 0;
    restarted_at = read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

double stage_seconds(PipelineStage stage)
{
    return (double)nanoseconds[stage] / 1e9;
}

double stage_total_seconds(void)
{
    uint64_t start = restarted_at;
    return (double)(read_clock(CLOCK_PROCESS_CPUTIME_ID) - start) / 1e9;
}
