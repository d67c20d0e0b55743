#include "tests/emulator/threads.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <sys/mman.h>
#include <ucontext.h>
#include <vector>

enum { WARP = 32, MOST_THREADS = 1024, STACK = 64 << 10, GUARD = 4096, POISON = 0xff };

extern char shared_start[] asm("__start_emulated_shared") __attribute__((weak));
extern char shared_end[] asm("__stop_emulated_shared") __attribute__((weak));

Whereabouts whereabouts;

#ifdef __x86_64__
/* Ten times as fast as swapcontext, which makes a system call for the signal mask on each switch.
 */
struct Context {
    void *stack;
};

extern "C" void context_switch(Context *from, const Context *to);
asm(R"(
    .text
    .hidden context_switch
    .globl context_switch
context_switch:
    push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
    pop %rax
    jmp *%rax
)");

static void context_start(Context *context, char *stack, size_t size, void (*entry)())
{
    void **top = (void **)(stack + size);
    top[-2] = (void *)entry;
    context->stack = top - 8;
}
#else
using Context = ucontext_t;

static void context_switch(Context *from, const Context *to)
{
    swapcontext(from, to);
}

static void context_start(Context *context, char *stack, size_t size, void (*entry)())
{
    getcontext(context);
    context->uc_stack = {stack, 0, size};
    makecontext(context, entry, 0);
}
#endif

enum State { READY, AT_SHUFFLE, AT_BARRIER, EXITED };

struct Fiber {
    Context context;
    Extent index;
    State state;
    int barrier_line;
    unsigned mask, distance;
    uint64_t brought, taken;
    const void *shared; /* or NULL */
    size_t shared_size;
    bool has_stack;
};

static Fiber fibers[MOST_THREADS], *current;
static Context scheduler;
static const std::function<void()> *kernel;

static void pause_at(State state)
{
    current->state = state;
    context_switch(&current->context, &scheduler);
}

/* A fiber is never destroyed. It runs one thread of each block in turn. */
static void run_threads()
{
    for (;;) {
        (*kernel)();
        pause_at(EXITED);
    }
}

void threads_barrier(int line)
{
    current->barrier_line = line;
    pause_at(AT_BARRIER);
}

uint64_t threads_shuffle(unsigned mask, uint64_t value, unsigned distance)
{
    current->mask = mask;
    current->brought = value;
    current->distance = distance;
    pause_at(AT_SHUFFLE);
    return current->taken;
}

alignas(8) static char shared_by_lanes[WARP * MOST_SHARED_BYTES];

const void *threads_share(const void *own, size_t size)
{
    current->shared = own;
    current->shared_size = size;
    threads_shuffle(UINT32_MAX, 0, 0);
    current->shared = nullptr;
    return shared_by_lanes;
}

/* The order is ascending, descending or shuffled. */
static std::vector<unsigned> draw_order(size_t count)
{
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    uint64_t kind = emulator_draw(3);
    if (kind == 1)
        std::reverse(order.begin(), order.end());
    for (size_t i = 1; kind == 2 && i < count; i++)
        std::swap(order[i], order[emulator_draw(i + 1)]);
    return order;
}

/* Completes each warp shuffle that all its lanes have reached. Returns false if no lane was at a
 * shuffle. */
static bool exchange(Fiber *warp, unsigned lanes)
{
    unsigned waiting = 0;
    for (unsigned lane = 0; lane < lanes; lane++)
        waiting |= (unsigned)(warp[lane].state == AT_SHUFFLE) << lane;
    bool moved = false;
    for (unsigned lane = 0; lane < lanes; lane++) {
        Fiber *fiber = &warp[lane];
        if (fiber->state != AT_SHUFFLE || (fiber->mask & ~waiting))
            continue;
        unsigned other = lane ^ fiber->distance;
        if (other >= lanes || !(fiber->mask >> other & 1) || !(fiber->mask >> lane & 1) ||
            warp[other].mask != fiber->mask)
            emulator_fault("%s: lane %u shuffles with a lane outside its mask", running_kernel,
                           lane);
        fiber->taken = warp[other].brought;
        if (fiber->shared)
            memcpy(shared_by_lanes + lane * fiber->shared_size, fiber->shared, fiber->shared_size);
        fiber->state = READY;
        moved = true;
    }
    if (waiting && !moved)
        emulator_fault("%s: block %u, warp %td: some lanes of a shuffle's mask never come to it",
                       running_kernel, whereabouts.block.x, (warp - fibers) / WARP);
    return moved;
}

static void run_warp(Fiber *warp, unsigned lanes, const std::vector<unsigned> &order)
{
    do {
        for (unsigned lane : order)
            if (lane < lanes && warp[lane].state == READY) {
                current = &warp[lane];
                whereabouts.thread = current->index;
                context_switch(&scheduler, &current->context);
            }
    } while (exchange(warp, lanes));
}

/* False once every thread has exited. */
static bool pass_barrier(unsigned threads)
{
    int line = 0;
    for (Fiber *fiber = fibers; fiber < fibers + threads; fiber++) {
        if (fiber->state != AT_BARRIER)
            continue;
        if (line && fiber->barrier_line != line)
            emulator_fault("%s: threads wait at different barriers, on lines %d and %d",
                           running_kernel, line, fiber->barrier_line);
        line = fiber->barrier_line;
        fiber->state = READY;
    }
    return line;
}

static Extent index_at(size_t number, Extent size)
{
    return {(unsigned)(number % size.x), (unsigned)(number / size.x % size.y),
            (unsigned)(number / size.x / size.y)};
}

/* The stacks' tops are staggered, or they would all compete for the same lines of the cache. */
static void prepare_fibers(Extent block, unsigned threads)
{
    for (unsigned i = 0; i < threads; i++) {
        fibers[i].index = index_at(i, block);
        if (fibers[i].has_stack)
            continue;
        char *stack = (char *)mmap(nullptr, GUARD + STACK, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (stack == MAP_FAILED || mprotect(stack, GUARD, PROT_NONE) != 0)
            emulator_fault("the host cannot map a stack");
        context_start(&fibers[i].context, stack + GUARD, STACK - i * 320 % GUARD, run_threads);
        fibers[i].has_stack = true;
    }
}

static void run_grid(Extent grid, Extent block)
{
    unsigned threads = block.x * block.y * block.z;
    std::vector<unsigned> warps = draw_order((threads + WARP - 1) / WARP), lanes = draw_order(WARP);
    prepare_fibers(block, threads);
    for (unsigned number : draw_order((size_t)grid.x * grid.y * grid.z)) {
        whereabouts = {{}, index_at(number, grid), block, grid};
        memset(shared_start, POISON, (uintptr_t)shared_end - (uintptr_t)shared_start);
        for (unsigned i = 0; i < threads; i++)
            fibers[i].state = READY;
        do {
            for (unsigned warp : warps)
                run_warp(fibers + (size_t)warp * WARP,
                         std::min<unsigned>(WARP, threads - warp * WARP), lanes);
        } while (pass_barrier(threads));
    }
}

void threads_launch(const char *name, Extent grid, Extent block, cudaStream_t stream,
                    std::function<void()> body)
{
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    if (!threads || threads > MOST_THREADS || block.z > 64 || !grid.x || grid.x > INT32_MAX ||
        !grid.y || grid.y > UINT16_MAX || !grid.z || grid.z > UINT16_MAX) {
        emulator_refuse(cudaErrorInvalidConfiguration);
        return;
    }
    stream_submit(stream, [=, body = std::move(body)] {
        running_kernel = name;
        kernel = &body;
        run_grid(grid, block);
        running_kernel = nullptr;
    });
}
