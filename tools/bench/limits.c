/* Measures the machine's peak arithmetic and memory bandwidth on a number of threads.
 *
 *   limits THREADS
 *
 * Prints the floating-point operations a second of FMAs in registers, in the instruction set that
 * the program would use, and the bytes a second that it reads from memory. */
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/thread_pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { REPEATS = 15, CHAINS = 12, ROUNDS = 1 << 22, TILE_BYTES = 4 << 20, TILES = 128 };

/* Enough independent chains to hide an FMA's latency. */
#define SPIN(lanes, ...)                                                          \
    (void)job, (void)tile, (void)thread;                                          \
    float __attribute__((vector_size(4 * (lanes)))) sums[CHAINS] = {0}, x = {0};  \
    for (size_t round = 0; round < ROUNDS; round++) {                             \
        _Pragma("GCC unroll 12") for (size_t i = 0; i < CHAINS; i++) __VA_ARGS__; \
    }

#ifdef __x86_64__
#define FMA __asm__ volatile("vfmadd231ps %1, %1, %0" : "+v"(sums[i]) : "v"(x))

/* A multiplication and an addition count as one FMA. */
static void spin_portable(void *job, size_t tile, int thread)
{
    SPIN(4, __asm__ volatile("mulps %1, %0\naddps %1, %0" : "+x"(sums[i]) : "x"(x)))
}

__attribute__((target("avx2,fma"))) static void spin_avx2(void *job, size_t tile, int thread)
{
    SPIN(8, FMA)
}

__attribute__((target("avx512f"))) static void spin_avx512(void *job, size_t tile, int thread)
{
    SPIN(16, FMA)
}

static PoolTile *const SPINS[] = {spin_portable, spin_avx2, spin_avx512};
#else
static void spin_neon(void *job, size_t tile, int thread)
{
    SPIN(4, __asm__ volatile("fmla %0.4s, %1.4s, %1.4s" : "+w"(sums[i]) : "w"(x)))
}

static PoolTile *const SPINS[] = {spin_neon};
#endif

static void scan(void *memory, size_t tile, int thread)
{
    (void)thread;
    if (memchr((char *)memory + tile * TILE_BYTES, 0, TILE_BYTES))
        abort();
}

static double best_seconds(ThreadPool *pool, size_t tiles, PoolTile *run, void *job)
{
    double best = 1e9;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        double start = clock_seconds();
        thread_pool_run(pool, tiles, run, job);
        double seconds = clock_seconds() - start;
        best = MINIMUM(best, seconds);
    }
    return best;
}

int main(int count, char **words)
{
    Error error;
    size_t threads = count == 2 ? strtoul(words[1], NULL, 10) : 0,
           bytes = (size_t)TILES * TILE_BYTES;
    ThreadPool *pool = threads ? thread_pool_create((int)threads, &error) : NULL;
    void *memory = pool ? pages_reserve(bytes) : NULL;
    if (!memory)
        return fputs("usage: limits THREADS\n", stderr), 2;
    Isa isa = machine_isa();
    double operations = 2.0 * (4 << isa) * CHAINS * ROUNDS * (double)threads;
    printf("%.4g ", operations / best_seconds(pool, threads, SPINS[isa], NULL));
    printf("%.4g\n", (double)bytes / best_seconds(pool, TILES, scan, memset(memory, 1, bytes)));
    return 0;
}
