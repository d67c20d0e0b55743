#include "pipeline/base/machine.h"

#include "pipeline/base/memory.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static Isa widest_isa(void)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
        return ISA_PORTABLE;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                __builtin_cpu_supports("avx512cd");
    return wide ? ISA_AVX512 : ISA_AVX2;
#else
    return ISA_PORTABLE;
#endif
}

Isa machine_isa(void)
{
    Isa widest = widest_isa();
    const char *wanted = getenv("PIPELINE_ISA");
    for (Isa isa = ISA_PORTABLE; wanted && isa < widest; isa++)
        if (!strcmp(wanted, machine_isa_name(isa)))
            return isa;
    return widest;
}

const char *machine_isa_name(Isa isa)
{
    static const char *const names[] = {"portable", "avx2", "avx512"};
    return names[isa];
}

/* The limit in a cgroup file. If the file has a quota and a period, it is their ratio. It is
 * infinite for "max", -1 or a missing file. */
static double read_limit(const char *folder, const char *name)
{
    char path[PATH_MAX + 64], line[64] = "";
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return INFINITY;
    char *end = line;
    double limit = fgets(line, sizeof line, file) ? strtod(line, &end) : 0;
    double period = strtod(end, NULL);
    fclose(file);
    return limit <= 0 ? INFINITY : period > 0 ? limit / period : limit;
}

/* The tightest limit on the way from this process's cgroup up to the root. `controller` is empty
 * for version 2, and for version 1 a name such as memory. */
static double cgroup_limit(const char *controller, const char *name)
{
    char line[PATH_MAX], marker[32], folder[PATH_MAX + 32];
    const char *own = NULL;
    snprintf(marker, sizeof marker, ":%s:", controller);
    FILE *file = fopen("/proc/self/cgroup", "re");
    while (file && !own && fgets(line, sizeof line, file))
        own = strstr(line, marker);
    if (file)
        fclose(file);

    double limit = INFINITY;
    snprintf(folder, sizeof folder, "/%s%s", controller, own ? own + strlen(marker) : "");
    for (char *end = folder + strcspn(folder, "\n"); end; end = strrchr(folder, '/')) {
        *end = '\0';
        limit = fmin(limit, read_limit(folder, name));
    }
    return limit;
}

static uint32_t local_processes = 1;

void machine_share_with(uint32_t processes)
{
    local_processes = processes;
}

int machine_cores(void)
{
    cpu_set_t mask;
    double cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                       ? CPU_COUNT(&mask)
                       : (double)sysconf(_SC_NPROCESSORS_ONLN);
    cores = fmin(cores, floor((double)sysconf(_SC_NPROCESSORS_ONLN) / local_processes));
    cores = fmin(cores, cgroup_limit("", "cpu.max") / local_processes);
    double version_1_quota = read_limit("/cpu", "cpu.cfs_quota_us");
    if (isfinite(version_1_quota))
        cores = fmin(cores,
                     version_1_quota / read_limit("/cpu", "cpu.cfs_period_us") / local_processes);
    return (int)fmax(1, ceil(cores));
}

uint64_t machine_memory(void)
{
    double bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    bytes = fmin(bytes, cgroup_limit("", "memory.max"));
    return (uint64_t)fmin(bytes, cgroup_limit("memory", "memory.limit_in_bytes")) / local_processes;
}

/* `label` starts the line of /proc/self/status that has what counts towards the limit. */
static double left_of_limit(unsigned resource, const char *label)
{
    struct rlimit limit;
    if (getrlimit((unsigned)resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return INFINITY;
    char line[256];
    double kilobytes = 0;
    FILE *file = fopen("/proc/self/status", "re");
    while (file && fgets(line, sizeof line, file))
        if (!strncmp(line, label, strlen(label)))
            kilobytes = strtod(line + strlen(label), NULL);
    if (file)
        fclose(file);
    return fmax((double)limit.rlim_cur - 1024 * kilobytes, 0);
}

double machine_memory_within_ulimit(void)
{
    return fmin(left_of_limit(RLIMIT_AS, "VmSize:"), left_of_limit(RLIMIT_DATA, "VmData:"));
}

double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                  Error *error)
{
    sigset_t blocked, before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int status = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (status != 0) {
        errno = status;
        return error_system(error, "cannot start the %s thread", name);
    }
    pthread_setname_np(*thread, name);
    return true;
}

bool await_readable(int descriptor, int milliseconds)
{
    return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, milliseconds) > 0;
}
