#include "bindings/python/native/runner.h"

#include "pipeline/base/json.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"

#include <errno.h>
#include <fenv.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

static _Thread_local Runner *current __attribute__((tls_model("initial-exec")));
static locale_t plain_locale;

Runner *runner_current(void)
{
    return current;
}

/* Python may have chosen a locale with a decimal comma, and another extension may have made the
 * processor flush small numbers to zero. */
void runner_adopt_thread(Runner *runner)
{
    current = runner;
    uselocale(plain_locale);
    fesetenv(FE_DFL_ENV);
}

static void run_out_of_memory(size_t bytes)
{
    Error error;
    error_out_of_memory(&error, bytes);
    runner_abandon(RUNNER_OUT_OF_MEMORY, &error);
}

/* If an allocation failed, Jansson would silently drop a value. This library has its own copy. */
static void *allocate_for_json(size_t bytes)
{
    return memory_resize(NULL, bytes, 1);
}

static void initialise(void)
{
    plain_locale = newlocale(LC_ALL_MASK, "C", NULL);
    memory_on_exhaustion(run_out_of_memory);
    json_set_alloc_funcs(allocate_for_json, free);
}

static void end_call(Runner *runner, RunnerState state, const Error *error)
{
    pthread_mutex_lock(&runner->lock);
    if (runner->state < RUNNER_OUT_OF_MEMORY) {
        runner->state = state;
        runner->error = *error;
    }
    pthread_cond_broadcast(&runner->changed);
    pthread_mutex_unlock(&runner->lock);
}

_Noreturn void runner_abandon(RunnerState state, const Error *error)
{
    if (current) {
        end_call(current, state, error);
        runner_stop(current);
    } else {
        log_error(error);
    }
    for (;;)
        pause();
}

/* NULL once the runner is closing. */
static RunnerCall *await_call(Runner *runner)
{
    pthread_mutex_lock(&runner->lock);
    while (!runner->call && !runner->is_closing)
        pthread_cond_wait(&runner->changed, &runner->lock);
    RunnerCall *call = runner->call;
    runner->call = NULL;
    pthread_mutex_unlock(&runner->lock);
    return call;
}

static void *run_calls(void *argument)
{
    Runner *runner = argument;
    runner_adopt_thread(runner);
    for (RunnerCall *call; (call = await_call(runner));) {
        Error error = {0};
        bool is_done = call(runner, runner->argument, &error);
        end_call(runner, is_done ? RUNNER_DONE : RUNNER_FAILED, &error);
    }
    return NULL;
}

/* Signals stay with Python's threads. With SIGPIPE and SIGXFSZ blocked, a write fails instead. */
static int start_thread(Runner *runner)
{
    static const int FAULTS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(FAULTS); i++)
        sigdelset(&blocked, FAULTS[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int status = pthread_create(&runner->thread, NULL, run_calls, runner);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

Runner *runner_open(const char *plugin_folder)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise);
    Runner *runner = calloc(1, sizeof *runner);
    if (!runner)
        return NULL;
    snprintf(runner->plugin_folder.text, sizeof runner->plugin_folder.text, "%s", plugin_folder);
    runner->state = RUNNER_DONE;
    pthread_mutex_init(&runner->lock, NULL);
    pthread_cond_init(&runner->changed, NULL);
    int status = start_thread(runner);
    if (!status)
        return runner;
    free(runner);
    errno = status;
    return NULL;
}

void runner_close(Runner *runner)
{
    pthread_mutex_lock(&runner->lock);
    runner->is_closing = true;
    pthread_cond_broadcast(&runner->changed);
    pthread_mutex_unlock(&runner->lock);
    pthread_join(runner->thread, NULL);
    bytes_free(&runner->log);
    bytes_free(&runner->taken_log);
    free(runner);
}

void runner_start(Runner *runner, RunnerCall *call, void *argument)
{
    pthread_mutex_lock(&runner->lock);
    if (runner->state < RUNNER_OUT_OF_MEMORY) {
        runner->state = RUNNER_BUSY;
        runner->is_stopping = false;
        runner->formats = (Facts){0};
        runner->call = call;
        runner->argument = argument;
        pthread_cond_broadcast(&runner->changed);
    }
    pthread_mutex_unlock(&runner->lock);
}

void runner_stop(Runner *runner)
{
    runner->is_stopping = true;
}

void runner_accept(Runner *runner)
{
    runner->is_accepting = true;
}

RunnerState runner_wait(Runner *runner, int milliseconds)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    long nanoseconds = until.tv_nsec + milliseconds * 1000000L;
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    pthread_mutex_lock(&runner->lock);
    for (int status = 0; runner->state == RUNNER_BUSY && status != ETIMEDOUT;)
        status = pthread_cond_clockwait(&runner->changed, &runner->lock, CLOCK_MONOTONIC, &until);
    RunnerState state = runner->state;
    pthread_mutex_unlock(&runner->lock);
    return state;
}

/* Call it under the lock. */
static bool is_first_time(Runner *runner, const char *line)
{
    uint64_t hash = XXH3_64bits(line, strlen(line));
    for (size_t i = 0; i < COUNT_OF(runner->logged); i++)
        if (runner->logged[i] == hash)
            return false;
    runner->logged[runner->logged_count++ % COUNT_OF(runner->logged)] = hash;
    return true;
}

/* A line for which there is no memory is dropped. */
void runner_log(Runner *runner, const char *line, bool only_once)
{
    pthread_mutex_lock(&runner->lock);
    if (!only_once || is_first_time(runner, line))
        bytes_try_append(&runner->log, line, strlen(line) + 1);
    pthread_mutex_unlock(&runner->lock);
}

const char *runner_take_log(Runner *runner, size_t *size)
{
    pthread_mutex_lock(&runner->lock);
    Bytes lines = runner->log;
    runner->log = runner->taken_log;
    runner->log.size = 0;
    runner->taken_log = lines;
    pthread_mutex_unlock(&runner->lock);
    *size = lines.size;
    return lines.data;
}

const Error *runner_error(const Runner *runner)
{
    return &runner->error;
}
