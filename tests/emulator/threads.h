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
