/* The device, its errors, and streams, events and graphs. */
#include "tests/emulator/emulator.h"

#include "pipeline/base/random.h"

#include <algorithm>
#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <unistd.h>
#include <vector>

std::recursive_mutex emulator_lock;

/* The emulated devices share all their state, so a process may use only one. */
enum { DEVICES = 8 };

static thread_local cudaError_t last_error;

uint64_t emulator_seed()
{
    static const char *text = getenv("EMULATOR_SEED");
    return text ? strtoull(text, nullptr, 10) : 0;
}

bool emulator_is_idle()
{
    static const bool is_idle = getenv("EMULATOR_IDLE");
    return is_idle;
}

uint64_t emulator_draw(uint64_t below)
{
    static uint64_t draws;
    return random_at(emulator_seed(), draws++) % below;
}

cudaError_t emulator_refuse(cudaError_t error)
{
    return last_error = error;
}

void emulator_fault(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("emulator: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    abort();
}

cudaError_t cudaGetLastError()
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    default: return "invalid argument";
    }
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = memory_total() ? DEVICES : 0;
    return *count ? cudaSuccess : emulator_refuse(cudaErrorNoDevice);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device)
{
    snprintf(properties->name, sizeof properties->name, "emulator");
    snprintf(properties->uuid.bytes, sizeof properties->uuid.bytes, "%15d", device);
    properties->major = 8;
    properties->minor = 0;
    return cudaSetDevice(device);
}

cudaError_t cudaSetDevice(int device)
{
    static const int first = device;
    return device == first && device >= 0 && device < DEVICES
               ? cudaSuccess
               : emulator_refuse(cudaErrorInvalidValue);
}

/* A point in a stream: it is reached once that many of the stream's entries are done. */
struct Point {
    CUstream_st *stream;
    uint64_t count;
    uint64_t computed; /* how many of the compute stream's pieces of work must come before it */
};

using Clock = std::chrono::steady_clock;

struct CUevent_st {
    Point point;
    std::shared_ptr<Clock::time_point> time; /* if the event is for timing */
};

/* A graph holds copies of its launches' arguments, so it replays the values that they had. */
struct CUgraph_st {
    std::vector<std::function<void()>> work;
};

struct CUgraphExec_st {
    std::shared_ptr<const CUgraph_st> graph;
};

struct CUstream_st {
    struct Entry {
        std::function<void()> work;
        Point awaited;
        std::function<bool()> is_unblocked;
    };
    std::deque<Entry> entries;
    uint64_t done, computed;
    CUgraph_st *capture;
};

/* The first is the compute stream. */
static std::vector<std::unique_ptr<CUstream_st>> streams;

static thread_local bool is_capturing;
static uint64_t launches, emptying_waits;

void refuse_during_capture(const char *call)
{
    if (is_capturing)
        emulator_fault("%s was called during a capture", call);
}

bool stream_is_capturing(cudaStream_t stream)
{
    return stream && stream->capture;
}

/* CUDA would add the other stream to the capture, or fail if the event lies outside it. */
static void refuse_event_in_capture(cudaStream_t stream)
{
    if (stream_is_capturing(stream))
        emulator_fault("an event was used on a stream during a capture");
}

/* Policies for running work that the host is not yet waiting for. The seed selects one. */
enum Pace {
    PACE_LATEST,
    PACE_LAST_STREAM_EARLY,
    PACE_FIRST_STREAM_EARLY,
    PACE_RANDOM,
    PACE_EARLIEST,
    PACES
};

static bool is_reached(Point point)
{
    return !point.stream || point.stream->done >= point.count;
}

static bool is_ready(const CUstream_st *stream)
{
    if (stream->entries.empty())
        return false;
    const CUstream_st::Entry &next = stream->entries.front();
    return is_reached(next.awaited) && (!next.is_unblocked || next.is_unblocked());
}

static void run_next(CUstream_st *stream)
{
    if (stream->entries.front().work) {
        memory_open(true);
        stream->entries.front().work();
    }
    stream->entries.pop_front();
    stream->done++;
}

static bool runs_early(uint64_t pace, const CUstream_st *stream)
{
    switch (pace) {
    case PACE_LAST_STREAM_EARLY: return stream == streams.back().get();
    case PACE_FIRST_STREAM_EARLY: return stream == streams.front().get();
    case PACE_RANDOM: return emulator_draw(4) == 0;
    default: return pace == PACE_EARLIEST;
    }
}

static void run_ahead()
{
    uint64_t pace = emulator_seed() % PACES;
    for (bool ran = pace != PACE_LATEST; ran;) {
        ran = false;
        for (const auto &stream : streams) {
            if (runs_early(pace, stream.get()) && is_ready(stream.get())) {
                run_next(stream.get());
                ran = true;
            }
        }
    }
}

/* Runs the work that the point depends on, and whatever the Pace adds. Returns false if that is
 * blocked by another process. */
static bool run_towards(Point point)
{
    while (!is_reached(point)) {
        CUstream_st *stream = point.stream;
        while (!is_reached(stream->entries.front().awaited))
            stream = stream->entries.front().awaited.stream;
        if (!is_ready(stream))
            break;
        run_next(stream);
        run_ahead();
    }
    memory_open(false);
    return is_reached(point);
}

static thread_local bool is_waiting;

bool emulator_is_waiting()
{
    return is_waiting;
}

static void run_until(Point point)
{
    refuse_during_capture("a wait");
    emptying_waits += point.stream && point.computed == streams.front()->computed;
    is_waiting = true;
    while (!run_towards(point))
        usleep(50);
    is_waiting = false;
}

static Point end_of(CUstream_st *stream)
{
    return {stream, stream->done + stream->entries.size(), stream->computed};
}

static void submit(cudaStream_t stream, CUstream_st::Entry entry)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    if (!stream)
        emulator_fault("work was queued on the default stream, which waits for none of the others");
    stream->entries.push_back(std::move(entry));
    run_ahead();
    memory_open(false);
}

void stream_submit(cudaStream_t stream, std::function<void()> work, bool is_launch)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    if (stream_is_capturing(stream)) {
        stream->capture->work.push_back(std::move(work));
        return;
    }
    submit(stream, {emulator_is_idle() ? nullptr : std::move(work), {}, nullptr});
    launches += is_launch;
    stream->computed += stream == streams.front().get();
}

void stream_await(cudaStream_t stream, std::function<bool()> is_unblocked)
{
    submit(stream, {nullptr, {}, std::move(is_unblocked)});
}

void stream_advance(cudaStream_t stream)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    run_towards(end_of(stream));
}

cudaStream_t stream_newest()
{
    return streams.back().get();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    streams.push_back(std::make_unique<CUstream_st>());
    *stream = streams.back().get();
    return flags == cudaStreamNonBlocking ? cudaSuccess : emulator_refuse(cudaErrorInvalidValue);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    run_until(end_of(stream));
    return cudaSuccess;
}

static void write_counts()
{
    const char *path = getenv("EMULATOR_COUNTS");
    if (FILE *file = path ? fopen(path, "w") : nullptr) {
        fprintf(file, "{\"launches\": %zu, \"waits\": %zu}\n", (size_t)launches,
                (size_t)emptying_waits);
        fclose(file);
    }
}

/* Events and other streams may still refer to a stream, so streams are freed only when the last is
 * destroyed. */
cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    static size_t destroyed;
    run_until(end_of(stream));
    if (++destroyed == streams.size()) {
        write_counts();
        streams.clear();
        destroyed = 0;
    }
    return cudaSuccess;
}

/* A wait is for the event's latest record at the time of the call, and for nothing if it has none.
 */
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    refuse_event_in_capture(stream);
    submit(stream, {nullptr, event->point, nullptr});
    stream->computed = std::max(stream->computed, event->point.computed);
    return flags ? emulator_refuse(cudaErrorInvalidValue) : cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    *event = new CUevent_st{};
    if (!(flags & cudaEventDisableTiming))
        (*event)->time = std::make_shared<Clock::time_point>();
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    refuse_event_in_capture(stream);
    if (event->time)
        submit(stream, {[time = event->time] { *time = Clock::now(); }, {}, nullptr});
    event->point = end_of(stream);
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    run_until(event->point);
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    if (!start->time || !end->time || !is_reached(start->point) || !is_reached(end->point))
        return emulator_refuse(cudaErrorInvalidValue);
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    return cudaSuccess;
}

/* The global mode would also forbid other threads' allocations, and readers make those. */
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    if (!stream || stream->capture || mode != cudaStreamCaptureModeThreadLocal)
        return emulator_refuse(cudaErrorInvalidValue);
    stream->capture = new CUgraph_st;
    is_capturing = true;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    if (!stream->capture || !is_capturing)
        return emulator_refuse(cudaErrorInvalidValue);
    *graph = stream->capture;
    stream->capture = nullptr;
    is_capturing = false;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long flags)
{
    if (!graph || flags)
        return emulator_refuse(cudaErrorInvalidValue);
    *executable = new CUgraphExec_st{std::make_shared<const CUgraph_st>(*graph)};
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable)
{
    delete executable;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream)
{
    refuse_during_capture("cudaGraphLaunch");
    stream_submit(stream, [graph = executable->graph] {
        for (const auto &work : graph->work)
            work();
    });
    return cudaSuccess; // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the stream owns it
}
