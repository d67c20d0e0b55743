/* Every kernel, GEMM and memset of the compute stream goes through the launcher.
 *
 * Outside a recording, it launches each at once. During a recording, it only appends the launch's
 * function and arguments to a buffer. A flush then looks for an earlier recording with the same
 * bytes, and launches that one's CUDA graph. If there is none, it captures a new graph. So a graph
 * is never replayed with an argument that has changed since its capture, and values that change in
 * every step must lie in device memory for a graph to be used again. */
#pragma once

#include <cuda_runtime_api.h>
#include <pthread.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/device.h"

/* Queues one piece of work on the stream. It must not allocate or wait. */
typedef void Launch(const void *arguments, cudaStream_t stream);

typedef struct Recording {
    char *bytes;
    size_t size, capacity, launches;
} Recording;

typedef struct Graph {
    Recording recording;
    cudaGraphExec_t executable;
    uint64_t last_used; /* as Launcher.recordings */
} Graph;

enum { MOST_GRAPHS = 512 };

typedef struct Launcher {
    Device *device;
    cudaStream_t stream;
    Error failure; /* the device's first. Nothing is launched after it */

    /* Is held during a capture. Other threads hold it for calls that wait for the whole device,
     * since those would break the capture. */
    pthread_mutex_t capturing;

    bool is_recording;
    Recording recording;
    uint64_t recordings; /* flushed so far */
    Graph graphs[MOST_GRAPHS];
    size_t graph_count, graph_launches;
    cudaEvent_t started, ended; /* around a kernel that is timed */
} Launcher;

/* Records a failure. Returns true if the device has not failed. */
bool launcher_check(Launcher *launcher, cudaError_t result, const char *doing);

/* `name` is a string constant. The arguments are copied. */
void launcher_submit(Launcher *launcher, const char *name, Launch *launch, const void *arguments,
                     size_t size);

/* Recordings are compared byte by byte, so the padding of their structs is set to zero. A compiler
 * that cannot do that gives the same results, with more captures. Arguments must not hold an array
 * of structs that is over 64 bytes: GCC 12.2 then clears bytes that are not padding. */
#if __has_builtin(__builtin_clear_padding)
#define CLEAR_PADDING __builtin_clear_padding
#else
#define CLEAR_PADDING (void)
#endif
#define LAUNCHER_SUBMIT(launcher, name, launch, arguments) \
    (CLEAR_PADDING(&(arguments)),                          \
     launcher_submit(launcher, name, launch, &(arguments), sizeof(arguments)))

/* Launches all that has been recorded. It comes before any other use of the stream. */
void launcher_flush(Launcher *launcher);

/* Frees the graphs and events. The stream is the caller's. */
void launcher_free(Launcher *launcher);

#ifdef __cplusplus
}
#endif
