/* Each allocation is a mapping of its own that ends at a guard page. The few bytes between its end
 * and that page hold poison, which reads as NaN and is checked for having been written. Freed
 * memory stays mapped and unreadable, so that late work on it faults. */
#include "tests/emulator/emulator.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

enum { PAGE = 4096, ALIGNMENT = 256, POISON = 0xff };

struct Allocation {
    char *pages; /* after the first guard page */
    size_t span, size;
};

static std::map<const char *, Allocation> on_device, pinned;
static size_t used;
static bool is_open;

const char *running_kernel;

uint64_t memory_total()
{
    static const char *text = getenv("EMULATOR_MEMORY");
    return text ? strtoull(text, nullptr, 10) : 8ULL << 30;
}

static bool holds(const std::map<const char *, Allocation> &allocations, const void *start,
                  size_t size)
{
    auto after = allocations.upper_bound((const char *)start);
    return after != allocations.begin() &&
           (size_t)((const char *)start - (--after)->first) + size <= after->second.size;
}

bool memory_holds(const void *start, size_t size)
{
    return holds(on_device, start, size);
}

static void report_access(int signal, siginfo_t *info, void *)
{
    if (running_kernel && signal == SIGILL)
        emulator_fault("%s used an address that is not aligned", running_kernel);
    if (running_kernel)
        emulator_fault("%s reached outside its memory, at %p", running_kernel, info->si_addr);
    if (is_open)
        emulator_fault("queued work reached memory that has been freed, at %p", info->si_addr);
    if (memory_holds(info->si_addr, 1))
        emulator_fault("the host touched device memory, at %p", info->si_addr);
    emulator_fault("the host crashed, at %p", info->si_addr);
}

void memory_open(bool open)
{
    if (open == is_open || emulator_is_idle())
        return;
    for (const auto &[start, allocation] : on_device) {
        for (const char *at = start + allocation.size;
             !open && at < allocation.pages + allocation.span; at++)
            if ((unsigned char)*at != POISON)
                emulator_fault("something was written past the end of an allocation of %zu bytes",
                               allocation.size);
        mprotect(allocation.pages, allocation.span, open ? PROT_READ | PROT_WRITE : PROT_NONE);
    }
    is_open = open;
}

static char *map_poisoned(std::map<const char *, Allocation> &allocations, size_t size,
                          int protection)
{
    refuse_during_capture("an allocation");
    struct sigaction action = {};
    action.sa_sigaction = report_access;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, nullptr);
    sigaction(SIGILL, &action, nullptr);

    size_t span = (size + PAGE - 1) / PAGE * PAGE;
    char *pages = (char *)mmap(nullptr, span + 2 * (size_t)PAGE, PROT_NONE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) +
                  PAGE;
    if (pages - PAGE == MAP_FAILED || mprotect(pages, span, PROT_READ | PROT_WRITE) != 0)
        emulator_fault("the host cannot map %zu bytes", size);
    if (!emulator_is_idle())
        memset(pages, POISON, span);
    mprotect(pages, span, protection);
    char *start = pages + (span - size) / ALIGNMENT * ALIGNMENT;
    allocations[start] = {pages, span, size};
    return start;
}

static cudaError_t unmap(std::map<const char *, Allocation> &allocations, void *memory)
{
    refuse_during_capture("a release");
    auto found = allocations.find((char *)memory);
    if (found == allocations.end())
        return memory ? emulator_refuse(cudaErrorInvalidValue) : cudaSuccess;
    if (mmap(found->second.pages, found->second.span, PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
        emulator_fault("the host cannot unmap memory");
    used -= &allocations == &on_device ? found->second.size : 0;
    allocations.erase(found);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    *total = memory_total();
    *available = *total - used;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t size)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    if (size > memory_total() - used)
        return emulator_refuse(cudaErrorMemoryAllocation);
    used += size;
    *memory = size ? map_poisoned(on_device, size, PROT_NONE) : nullptr;
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    return unmap(on_device, memory);
}

cudaError_t cudaMallocHost(void **memory, size_t size)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    *memory = size ? map_poisoned(pinned, size, PROT_READ | PROT_WRITE) : nullptr;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    return unmap(pinned, memory);
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t size, cudaStream_t stream)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    if (!memory_holds(memory, size))
        return emulator_refuse(cudaErrorInvalidValue);
    stream_submit(stream, [=] { memset(memory, value, size); });
    return cudaSuccess;
}

/* Pinned memory is read when the copy runs. Other host memory is read during the call. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    std::lock_guard<std::recursive_mutex> held(emulator_lock);
    bool is_upload = kind == cudaMemcpyHostToDevice;
    if ((!is_upload && kind != cudaMemcpyDeviceToHost) ||
        !memory_holds(is_upload ? to : from, size) || memory_holds(is_upload ? from : to, 1))
        return emulator_refuse(cudaErrorInvalidValue);
    bool is_pinned = holds(pinned, is_upload ? from : to, size);
    if (!is_pinned && stream_is_capturing(stream))
        emulator_fault("memory that is not pinned was copied during a capture");
    if (emulator_is_idle() && !is_pinned && !is_upload)
        memset(to, 0, size);
    if (is_upload && !is_pinned)
        stream_submit(
            stream,
            [=, copy = std::vector<char>((const char *)from, (const char *)from + size)] {
                memcpy(to, copy.data(), size);
            },
            false);
    else
        stream_submit(
            stream, [=] { memcpy(to, from, size); }, false);
    return cudaSuccess;
}
