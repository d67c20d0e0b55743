/* A kernel's threads, as fibers. Blocks run one at a time, and each warp as far ahead of the others
 * as the barriers allow. */
#pragma once

#include "tests/emulator/emulator.h"

struct Extent {
    unsigned x, y, z;
};

/* These describe the thread that is running. */
struct Whereabouts {
    Extent thread, block, block_size, grid_size;
};
extern Whereabouts whereabouts;

void threads_launch(const char *name, Extent grid, Extent block, cudaStream_t stream,
                    std::function<void()> body);
void threads_barrier(int line);

/* Returns the value passed by the lane whose number is this lane's XOR `distance`. */
uint64_t threads_shuffle(unsigned mask, uint64_t value, unsigned distance);

/* All 32 lanes call this together. Each gets the bytes that all of them passed, by lane. They last
 * until the thread next waits for others. */
enum { MOST_SHARED_BYTES = 24 };
const void *threads_share(const void *own, size_t size);
