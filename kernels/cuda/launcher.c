#include "kernels/cuda/launcher.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

/* A graph takes device memory for each of its launches, so all graphs together may have this many.
 */
enum { MOST_GRAPH_LAUNCHES = 1 << 17 };

/* A capture costs more than the launches that it saves in one step. So if a job has more shapes
 * than there is room for graphs, it keeps those graphs that were used within so many recordings,
 * and launches its other shapes one by one. */
enum { RECENT_RECORDINGS = 1 << 10 };

/* In a recording, each of these is followed by the launch's arguments. */
typedef struct Entry {
    Launch *launch;
    size_t size;
} Entry;

bool launcher_check(Launcher *launcher, cudaError_t result, const char *doing)
{
    if (result != cudaSuccess && !launcher->failure.kind)
        error_set(&launcher->failure, "CUDA cannot %s: %s", doing, cudaGetErrorString(result));
    return !launcher->failure.kind;
}

static void record(Launcher *launcher, Launch *launch, const void *arguments, size_t size)
{
    Recording *recording = &launcher->recording;
    Entry entry = {launch, sizeof entry + round_up(size, sizeof entry)};
    if (recording->size + entry.size > recording->capacity) {
        size_t capacity = 2 * (recording->size + entry.size);
        char *bytes = realloc(recording->bytes, capacity);
        if (!bytes) {
            error_set(&launcher->failure, "out of memory");
            return;
        }
        recording->bytes = bytes;
        recording->capacity = capacity;
    }
    char *room = memset(recording->bytes + recording->size, 0, entry.size);
    memcpy(room, &entry, sizeof entry);
    memcpy(room + sizeof entry, arguments, size);
    recording->size += entry.size;
    recording->launches++;
}

static void launch_each(const Recording *recording, cudaStream_t stream)
{
    for (size_t at = 0; at < recording->size;) {
        const Entry *entry = (const Entry *)(recording->bytes + at);
        entry->launch(entry + 1, stream);
        at += entry->size;
    }
}

static void add_time(GpuCounts *counts, const char *name, double seconds)
{
    KernelTime *kernel = counts->kernels, *last = kernel + MOST_TIMED_KERNELS - 1;
    while (kernel < last && kernel->name && strcmp(kernel->name, name) != 0)
        kernel++;
    *kernel = (KernelTime){kernel < last ? name : "others", kernel->launches + 1,
                           kernel->seconds + seconds};
}

static void launch_timed(Launcher *launcher, const char *name, Launch *launch,
                         const void *arguments)
{
    static const char DOING[] = "time a kernel";
    if (!launcher->ended &&
        !(launcher_check(launcher, cudaEventCreateWithFlags(&launcher->started, 0), DOING) &&
          launcher_check(launcher, cudaEventCreateWithFlags(&launcher->ended, 0), DOING)))
        return;
    float milliseconds = 0;
    launcher_check(launcher, cudaEventRecord(launcher->started, launcher->stream), DOING);
    launch(arguments, launcher->stream);
    launcher_check(launcher, cudaEventRecord(launcher->ended, launcher->stream), DOING);
    launcher_check(launcher, cudaEventSynchronize(launcher->ended), DOING);
    launcher_check(launcher,
                   cudaEventElapsedTime(&milliseconds, launcher->started, launcher->ended), DOING);
    launcher->device->counts.waits++;
    add_time(&launcher->device->counts, name, milliseconds / 1e3);
}

void launcher_submit(Launcher *launcher, const char *name, Launch *launch, const void *arguments,
                     size_t size)
{
    if (launcher->failure.kind)
        return;
    if (launcher->is_recording) {
        record(launcher, launch, arguments, size);
        return;
    }
    launcher->device->counts.launches++;
    if (launcher->device->times_kernels)
        launch_timed(launcher, name, launch, arguments);
    else
        launch(arguments, launcher->stream);
}

static Graph *find_graph(Launcher *launcher)
{
    const Recording *wanted = &launcher->recording;
    for (Graph *graph = launcher->graphs; graph < launcher->graphs + launcher->graph_count; graph++)
        if (graph->recording.size == wanted->size &&
            !memcmp(graph->recording.bytes, wanted->bytes, wanted->size))
            return graph;
    return NULL;
}

/* CUDA keeps a graph that is still queued until it has run. */
static void drop_graph(Launcher *launcher, Graph *graph)
{
    cudaGraphExecDestroy(graph->executable);
    free(graph->recording.bytes);
    launcher->graph_launches -= graph->recording.launches;
    *graph = launcher->graphs[--launcher->graph_count];
}

static bool make_room(Launcher *launcher)
{
    while (launcher->graph_count == MOST_GRAPHS ||
           launcher->graph_launches + launcher->recording.launches > MOST_GRAPH_LAUNCHES) {
        Graph *oldest = launcher->graphs;
        for (Graph *graph = oldest; graph < launcher->graphs + launcher->graph_count; graph++)
            if (graph->last_used < oldest->last_used)
                oldest = graph;
        if (!launcher->graph_count || oldest->last_used + RECENT_RECORDINGS > launcher->recordings)
            return false;
        drop_graph(launcher, oldest);
    }
    return true;
}

/* A capture runs nothing, so after one that fails the device is as it was. */
static cudaGraphExec_t capture(Launcher *launcher)
{
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    pthread_mutex_lock(&launcher->capturing);
    cudaError_t result = cudaStreamBeginCapture(launcher->stream, cudaStreamCaptureModeThreadLocal);
    if (result == cudaSuccess) {
        launch_each(&launcher->recording, launcher->stream);
        result = cudaStreamEndCapture(launcher->stream, &graph);
    }
    pthread_mutex_unlock(&launcher->capturing);
    bool is_whole = cudaGetLastError() == cudaSuccess && !launcher->failure.kind;
    if (result == cudaSuccess && is_whole &&
        cudaGraphInstantiate(&executable, graph, 0) != cudaSuccess)
        executable = NULL;
    if (graph)
        cudaGraphDestroy(graph);
    cudaGetLastError();
    launcher->failure = (Error){0};
    return executable;
}

/* The new graph takes the recording's memory. If CUDA refuses a graph, no more are tried. */
static Graph *add_graph(Launcher *launcher)
{
    bool *uses_graphs = &launcher->device->uses[OPTIMIZATION_GRAPHS];
    if (!*uses_graphs || !make_room(launcher))
        return NULL;
    cudaGraphExec_t executable = capture(launcher);
    if (!executable) {
        *uses_graphs = false;
        return NULL;
    }
    Graph *graph = &launcher->graphs[launcher->graph_count++];
    *graph = (Graph){launcher->recording, executable, 0};
    launcher->recording = (Recording){0};
    launcher->graph_launches += graph->recording.launches;
    launcher->device->counts.graphs++;
    return graph;
}

static void launch_recording(Launcher *launcher)
{
    Device *device = launcher->device;
    Graph *graph = find_graph(launcher);
    launcher->recordings++;
    if (!graph)
        graph = add_graph(launcher);
    if (graph) {
        graph->last_used = launcher->recordings;
        device->counts.launches++;
        launcher_check(launcher, cudaGraphLaunch(graph->executable, launcher->stream),
                       "launch a graph");
        return;
    }
    device->counts.launches += launcher->recording.launches;
    launch_each(&launcher->recording, launcher->stream);
}

void launcher_flush(Launcher *launcher)
{
    if (launcher->recording.size && launcher_check(launcher, cudaGetLastError(), "run a kernel"))
        launch_recording(launcher);
    launcher->recording.size = launcher->recording.launches = 0;
}

void launcher_free(Launcher *launcher)
{
    while (launcher->graph_count)
        drop_graph(launcher, launcher->graphs);
    free(launcher->recording.bytes);
    if (launcher->started)
        cudaEventDestroy(launcher->started);
    if (launcher->ended)
        cudaEventDestroy(launcher->ended);
}
