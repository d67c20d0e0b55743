/* A CUDA device on the CPU, for tests. It behaves as badly as a GPU is allowed to: work runs late
 * and in any legal order, fresh memory holds NaNs, and the host faults if it touches device memory.
 *
 *   EMULATOR_SEED     chooses the orders of streams, blocks, warps and lanes
 *   EMULATOR_MEMORY   the device's bytes; 0 means that there is no device
 *   EMULATOR_COUNTS   a file that gets the emulator's own counts of launches and waits, at the end
 *   EMULATOR_OUTAGE   the number of an NCCL operation at which rank 0's network fails
 *   EMULATOR_IDLE     if set, no work is run and results are zeros, so that the host can be timed
 *
 * It cannot show speed, the GPU's memory model, or what the real cuBLAS accepts. */
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <mutex>

/* Held by every call into the runtime. */
extern std::recursive_mutex emulator_lock;

uint64_t emulator_seed();
bool emulator_is_idle();
uint64_t emulator_draw(uint64_t below);

/* Records the error for cudaGetLastError, and returns it. */
cudaError_t emulator_refuse(cudaError_t error);

/* Reports a mistake that a real GPU might not have reported, and aborts. */
[[noreturn]] void emulator_fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Queues the work, or adds it to the graph that the stream is capturing. A copy is no launch. */
void stream_submit(cudaStream_t stream, std::function<void()> work, bool is_launch = true);

bool stream_is_capturing(cudaStream_t stream);

/* For the calls that CUDA does not allow on a thread that is capturing a graph. */
void refuse_during_capture(const char *call);

/* Blocks the stream's later work until `is_unblocked` returns true, which depends on another
 * process. */
void stream_await(cudaStream_t stream, std::function<bool()> is_unblocked);

/* Runs the stream's work as far as it goes without waiting for another process. */
void stream_advance(cudaStream_t stream);

cudaStream_t stream_newest();

/* Whether this thread is blocked in a call that waits for the device. */
bool emulator_is_waiting();

uint64_t memory_total();

/* Whether these bytes lie within one allocation on the device. */
bool memory_holds(const void *start, size_t size);

/* Device memory can be touched only while it is open. Closing checks it for overruns. */
void memory_open(bool open);

/* For the report of a bad access: the kernel that is running, or NULL. */
extern const char *running_kernel;
