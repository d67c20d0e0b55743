/* The device, its errors, and streams and events. */
#include "tests/emulator/emulator.h"

#include "pipeline/base/random.h"

#include <algorithm>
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
    properties->major = 9;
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
struct CUevent_st {
    CUstream_st *stream;
    uint64_t count;
};

struct CUstream_st {
    struct Entry {
        std::function<void()> work;
        CUevent_st awaited;
        std::function<bool()> is_unblocked;
    };
    std::deque<Entry> entries;
    uint64_t done;
};

static std::vector<std::unique_ptr<CUstream_st>> streams;

/* Policies for running work that the host is not yet waiting for. The seed selects one. */
enum Pace {
    PACE_LATEST,
    PACE_LAST_STREAM_EARLY,
    PACE_FIRST_STREAM_EARLY,
    PACE_RANDOM,
    PACE_EARLIEST,
    PACES
};

static bool is_reached(CUevent_st point)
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
static bool run_towards(CUevent_st point)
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

static void run_until(CUevent_st point)
{
    while (!run_towards(point))
        usleep(50);
}

static CUevent_st end_of(CUstream_st *stream)
{
    return {stream, stream->done + stream->entries.size()};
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

void stream_submit(cudaStream_t stream, std::function<void()> work)
{
    submit(stream, {std::move(work), {}, nullptr});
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

/* Events and other streams may still refer to a stream, so streams are freed only when the last is
 * destroyed. */
cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    static size_t destroyed;
    run_until(end_of(stream));
    if (++destroyed == streams.size())
        streams.clear(), destroyed = 0;
    return cudaSuccess;
}

/* A wait is for the event's latest record at the time of the call, and for nothing if it has none.
 */
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    submit(stream, {nullptr, *event, nullptr});
    return flags ? emulator_refuse(cudaErrorInvalidValue) : cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned)
{
    *event = new CUevent_st{};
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
    *event = end_of(stream);
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    run_until(*event);
    return cudaSuccess;
}
