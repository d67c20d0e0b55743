/* The CPU features, cores and memory available to this process, and its clock. */
#pragma once

#include "pipeline/base/error.h"

#include <pthread.h>
#include <stdint.h>

typedef enum Isa { ISA_PORTABLE, ISA_AVX2, ISA_AVX512 } Isa;

/* The widest instruction set that the CPU runs. The environment variable PIPELINE_ISA (portable,
 * avx2, avx512) lowers it. A file named *_avx2.c or *_avx512.c is compiled for that set. */
Isa machine_isa(void);
const char *machine_isa_name(Isa isa);

/* Both obey the cgroup's limits. machine_cores also obeys the affinity mask. */
int machine_cores(void);
uint64_t machine_memory(void);

/* The bytes that `ulimit -v` and `-d` still let this process allocate. Infinite without them. */
double machine_memory_within_ulimit(void);

/* Divides the cores and memory equally among this many processes, including this one. Call it
 * before any thread starts. */
void machine_share_with(uint32_t processes);

/* Monotonic time in seconds since an arbitrary moment. */
double clock_seconds(void);

/* Waits at most so long for the descriptor to turn readable. A descriptor of -1 never does. */
bool await_readable(int descriptor, int milliseconds);

/* Starts a named thread with the terminating signals blocked, so that they reach `main`. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                  Error *error);
