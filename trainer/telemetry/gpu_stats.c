#include "trainer/telemetry/gpu_stats.h"

#include "kernels/optimizations.h"

void gpu_stats_begin_step(GpuStats *stats, const Device *device)
{
    stats->at_start = (StepCounts){0, device->counts.launches, device->counts.waits};
}

void gpu_stats_end_step(GpuStats *stats, const Device *device)
{
    StepCounts *all = &stats->all;
    all->steps++;
    all->launches += device->counts.launches - stats->at_start.launches;
    all->waits += device->counts.waits - stats->at_start.waits;
    if (!(all->steps & (all->steps - 1))) {
        stats->marks[0] = stats->marks[1];
        stats->marks[1] = *all;
    }
}

static json_t *describe_kernels(const KernelTime *kernels)
{
    json_t *described = json_object();
    for (size_t i = 0; i < MOST_TIMED_KERNELS && kernels[i].name; i++)
        json_object_set_new(described, kernels[i].name,
                            json_pack("{so so}", "launches", json_count(kernels[i].launches),
                                      "seconds", json_measure(kernels[i].seconds)));
    return described;
}

json_t *gpu_stats_describe(const GpuStats *stats, const Device *device)
{
    StepCounts all = stats->all, early = stats->marks[0];
    double steps = (double)(all.steps - early.steps);
    json_t *optimizations = json_array();
    for (Optimization each = 0; each < OPTIMIZATIONS; each++)
        if (device->uses[each])
            json_array_append_new(optimizations, json_string(OPTIMIZATION_NAMES[each]));
    json_t *described =
        json_pack("{so so so so so so}", "launches_per_step",
                  json_measure((double)(all.launches - early.launches) / steps), "waits_per_step",
                  json_measure((double)(all.waits - early.waits) / steps), "launches",
                  json_count(device->counts.launches), "waits", json_count(device->counts.waits),
                  "graphs", json_count(device->counts.graphs), "optimizations", optimizations);
    if (device->times_kernels)
        json_object_set_new(described, "kernels", describe_kernels(device->counts.kernels));
    return described;
}
