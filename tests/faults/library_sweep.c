/* Fails each allocation of libpipeline's calls in turn, including those inside the C library.
 *
 *   library-sweep once|lasting warm|cold STRIDE STEP...
 *
 * Before each step it forks a child for N = 1, 2, 3 ..., until the step makes fewer than N
 * allocations. In the child the Nth allocation fails; with `lasting`, so do all later ones of that
 * call. The call must report that memory ran out, or succeed. The child then repeats a failed call,
 * runs the remaining steps, closes everything, and checks for leaks. A STRIDE above 1 samples N.
 *
 * `warm` first runs all steps once. The C library has then filled its own caches, so heap blocks
 * can be counted exactly. `cold` also fails the allocations that fill those caches.
 *
 *   open=PATH         pipeline_model_open
 *   scorer            pipeline_scorer_open
 *   score=FILE        the scores must equal those in FILE.VERSION, which `pipeline predict` printed
 *   rank=FILE         the same for pipeline_rank, whose scores may differ by 1e-6
 *   refuse=FILE       the error must contain the text of FILE.error
 *   cd=FOLDER         stands for publishing, since the model's PATH is relative
 *   refresh=VERSION   another thread scores the last request meanwhile */
#include "trainer/model/inference/libpipeline.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* AddressSanitizer calls these functions before it is ready to check them. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined", "thread")))
#define INTERPOSED __attribute__((visibility("default"))) UNCHECKED

#ifdef __SANITIZE_ADDRESS__
#define REAL(name) __interceptor_##name
enum { COUNTS_BLOCKS = false }; /* LeakSanitizer checks at exit */
#else
#define REAL(name) __libc_##name
enum { COUNTS_BLOCKS = true };
#endif

enum { NOT_REACHED = 3, PATIENCE_SECONDS = 60, LARGEST_FILE = 1 << 20, ALWAYS_TRIED = 4 };

void *REAL(malloc)(size_t size);
void *REAL(calloc)(size_t count, size_t size);
void *REAL(realloc)(void *block, size_t size);
void *REAL(memalign)(size_t alignment, size_t size);
void REAL(free)(void *block);

static bool is_lasting;
static _Thread_local long fail_at, allocations; /* `fail_at` is 0 while nothing should fail */
static atomic_long live_blocks, mapped_bytes;

UNCHECKED static bool fails(void)
{
    if (!fail_at || ++allocations < fail_at || (allocations > fail_at && !is_lasting))
        return false;
    errno = ENOMEM;
    return true;
}

UNCHECKED static void *counted(void *block)
{
    live_blocks += block != NULL;
    return block;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)
INTERPOSED void *malloc(size_t size)
{
    return fails() ? NULL : counted(REAL(malloc)(size));
}

INTERPOSED void *calloc(size_t count, size_t size)
{
    return fails() ? NULL : counted(REAL(calloc)(count, size));
}

INTERPOSED void *realloc(void *block, size_t size)
{
    if (!block)
        return malloc(size);
    return fails() ? NULL : REAL(realloc)(block, size);
}

INTERPOSED void *aligned_alloc(size_t alignment, size_t size)
{
    return fails() ? NULL : counted(REAL(memalign)(alignment, size));
}

INTERPOSED int posix_memalign(void **block, size_t alignment, size_t size)
{
    *block = aligned_alloc(alignment, size);
    return *block ? 0 : ENOMEM;
}

INTERPOSED void free(void *block)
{
    live_blocks -= block != NULL;
    REAL(free)(block);
}

INTERPOSED void *mmap(void *at, size_t size, int access, int flags, int file, off_t offset)
{
    if (fails())
        return MAP_FAILED;
    void *mapped = (void *)syscall(SYS_mmap, at, size, access, flags, file, offset);
    if (mapped != MAP_FAILED)
        mapped_bytes += (long)size;
    return mapped;
}

INTERPOSED int munmap(void *at, size_t size)
{
    mapped_bytes -= (long)size;
    return (int)syscall(SYS_munmap, at, size);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)

static PipelineModel *model;
static PipelineScorer *scorer;
static const char *last_request;
static int home; /* the folder that FILE and FOLDER are relative to */

static void require(bool condition, const char *problem)
{
    if (condition)
        return;
    fail_at = 0;
    fprintf(stderr, "%s (the last error is \"%s\")\n", problem, pipeline_error());
    _exit(EXIT_FAILURE);
}

/* The text lasts until the thread's next call. */
static char *read_file(const char *name, const char *ending)
{
    static _Thread_local char text[LARGEST_FILE];
    char path[256];
    snprintf(path, sizeof path, "%s%s", name, ending);
    int file = openat(home, path, O_RDONLY);
    ssize_t size = read(file, text, sizeof text - 1);
    require(size > 0, path);
    close(file);
    text[size] = '\0';
    return text;
}

static char *read_scores(const char *request, uint64_t version)
{
    char ending[32];
    snprintf(ending, sizeof ending, ".%zu", (size_t)version);
    return read_file(request, ending);
}

/* Returns the version that scored, or 0 if the call failed. */
static uint64_t score(PipelineScorer *used, const char *request)
{
    const char *text = read_file(request, "");
    const float *scores;
    uint64_t version;
    ptrdiff_t count = pipeline_score(used, text, strlen(text), &scores, &version);
    if (count < 0)
        return 0;
    char *expected = read_scores(request, version);
    for (size_t i = 0; i < (size_t)count * pipeline_scorer_labels(used); i++)
        require(scores[i] == strtof(expected, &expected), "a score is wrong");
    require(!strcmp(expected, "\n"), "scores are missing");
    return version;
}

static bool rank(const char *request)
{
    const char *text = read_file(request, "");
    const uint32_t *indices;
    const float *scores;
    uint64_t version;
    ptrdiff_t count = pipeline_rank(scorer, text, strlen(text), &indices, &scores, &version);
    if (count < 0)
        return false;
    size_t labels = pipeline_scorer_labels(scorer), listed = 0;
    static float expected[LARGEST_FILE / 2];
    for (char *at = read_scores(request, version); at[1];)
        expected[listed++] = strtof(at, &at);
    require(listed == (size_t)count * labels, "results are missing");
    for (size_t i = 0; i < listed; i++) {
        float difference = scores[i] - expected[indices[i / labels] * labels + i % labels];
        require(difference <= 1e-6F && difference >= -1e-6F, "a score is wrong");
        require(!i || i % labels || scores[i] <= scores[i - labels], "the order is wrong");
    }
    return true;
}

static const char *argument_of(const char *step, const char *prefix)
{
    return strncmp(step, prefix, strlen(prefix)) ? NULL : step + strlen(prefix);
}

/* Returns whether the step's call did what it should do when it has enough memory. */
static bool call(const char *step)
{
    const char *argument;
    if ((argument = argument_of(step, "open="))) {
        model = pipeline_model_open(argument);
        return model;
    }
    if (!strcmp(step, "scorer")) {
        scorer = pipeline_scorer_open(model);
        return scorer;
    }
    if ((argument = argument_of(step, "score="))) {
        last_request = argument;
        return score(scorer, argument);
    }
    if ((argument = argument_of(step, "rank=")))
        return rank(argument);
    if ((argument = argument_of(step, "refuse="))) {
        require(!score(scorer, argument), "the request was not refused");
        return strstr(pipeline_error(), read_file(argument, ".error"));
    }
    if (argument_of(step, "refresh="))
        return pipeline_model_refresh(model) == 0;
    argument = argument_of(step, "cd=");
    require(argument && fchdir(home) == 0 && chdir(argument) == 0, step);
    return true;
}

static void run_step(const char *step)
{
    require(call(step), step);
    const char *version = argument_of(step, "refresh=");
    if (version)
        require(score(scorer, last_request) == strtoull(version, NULL, 10), "the version is wrong");
}

static void close_all(void)
{
    fail_at = 1;
    allocations = 0;
    pipeline_scorer_close(scorer);
    pipeline_model_close(model);
    fail_at = 0;
    require(!allocations, "closing allocates");
    scorer = NULL;
    model = NULL;
}

static atomic_long background_scores;
static atomic_bool background_stops;

static void *score_in_background(void *unused)
{
    PipelineScorer *own = pipeline_scorer_open(model);
    for (; !background_stops; background_scores++) {
        require(own && score(own, last_request), "the other thread cannot score");
        sched_yield();
    }
    pipeline_scorer_close(own);
    return unused;
}

static atomic_bool background_starts;

static void *wait_and_score(void *unused)
{
    while (!background_starts)
        sched_yield();
    return score_in_background(unused);
}

static pthread_t start_background(void)
{
    /* The C library keeps the blocks that it allocates for a thread. */
    long blocks = live_blocks;
    pthread_t thread;
    require(pthread_create(&thread, NULL, wait_and_score, NULL) == 0, "cannot start a thread");
    live_blocks = blocks;
    background_starts = true;
    while (!background_scores)
        sched_yield();
    return thread;
}

typedef struct Usage {
    long blocks, mapped_bytes, descriptors;
} Usage;

static Usage measure_usage(void)
{
    Usage usage = {live_blocks, mapped_bytes, 0};
    for (int descriptor = 0; descriptor < 64; descriptor++)
        usage.descriptors += fcntl(descriptor, F_GETFD) >= 0;
    return usage;
}

/* Runs in a child, and returns its exit status. A lock that stays held ends in the alarm. */
static int try_fault(char **steps, long number, Usage before, bool counts_blocks)
{
    alarm(PATIENCE_SECONDS);
    bool is_refresh = argument_of(*steps, "refresh=");
    pthread_t background = is_refresh ? start_background() : pthread_self();
    allocations = 0;
    fail_at = number;
    bool succeeded = call(*steps);
    fail_at = 0;
    bool was_reached = allocations >= number;
    if (!succeeded) {
        require(!strncmp(pipeline_error(), "out of memory", 13), "the error is not about memory");
        if (is_refresh)
            require(score(scorer, last_request), "no version is left");
    }
    if (!succeeded || is_refresh)
        run_step(*steps);
    if (is_refresh) {
        background_stops = true;
        pthread_join(background, NULL);
    }
    while (*++steps)
        run_step(*steps);
    close_all();
    Usage after = measure_usage();
    require(!counts_blocks || after.blocks == before.blocks, "memory has leaked");
    require(after.mapped_bytes == before.mapped_bytes, "a mapping has leaked");
    require(after.descriptors == before.descriptors, "a descriptor has leaked");
    return was_reached ? EXIT_SUCCESS : NOT_REACHED;
}

/* Prints the step, and how many faults it was given. */
static void sweep_step(char **steps, long stride, Usage before, bool counts_blocks)
{
    long faults = 0;
    for (long number = 1;; number += number < ALWAYS_TRIED ? 1 : stride, faults++) {
        pid_t child = fork();
        if (child == 0)
            exit(try_fault(steps, number, before, counts_blocks));
        int status = 0;
        require(child > 0 && waitpid(child, &status, 0) == child, "cannot fork");
        if (WIFEXITED(status) && WEXITSTATUS(status) == NOT_REACHED)
            break;
        if (status != 0) {
            fprintf(stderr, "%s: allocation %ld: wait status %#x\n", *steps, number,
                    (unsigned)status);
            _exit(EXIT_FAILURE);
        }
    }
    dprintf(STDOUT_FILENO, "%s %ld\n", *steps, faults);
}

int main(int count, char **words)
{
    require(count > 4, "usage: library-sweep once|lasting warm|cold STRIDE STEP...");
    is_lasting = !strcmp(words[1], "lasting");
    bool is_warm = !strcmp(words[2], "warm");
    long stride = strtol(words[3], NULL, 10);
    home = open(".", O_RDONLY | O_DIRECTORY);
    if (is_warm) {
        require(!pipeline_model_open("/dev/null"), "the thread has no buffer for its errors");
        for (char **step = words + 4; *step; step++)
            run_step(*step);
        close_all();
    }
    Usage before = measure_usage();
    for (char **step = words + 4; *step; step++) {
        if (!argument_of(*step, "cd="))
            sweep_step(step, stride, before, is_warm && COUNTS_BLOCKS);
        run_step(*step);
    }
    close_all();
    return EXIT_SUCCESS;
}
