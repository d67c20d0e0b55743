/* A runner is a thread on which the program's code runs, inside a Python process.
 *
 * That code expects a process of its own: it logs to stderr, stops on a signal, and exits when
 * memory runs out. Here each of those belongs to one runner. Every thread that the runner starts
 * inherits it, and wrappers.c sends that thread's calls to it. So several runners work side by
 * side, and none changes the process's signal handlers, locale or stderr.
 *
 * Python starts a call, and then waits in short steps without the GIL. Between the steps it prints
 * the log and runs its own signal handlers. src/pipeline_ml/_native.py mirrors these declarations.
 */
#pragma once

#include "pipeline/base/bytes.h"
#include "pipeline/base/files.h"
#include "pipeline/config/scope.h"

#include <pthread.h>

#define EXPORTED __attribute__((visibility("default")))

typedef struct Runner Runner;
typedef bool RunnerCall(Runner *runner, void *argument, Error *error);

typedef enum RunnerState {
    RUNNER_BUSY,
    RUNNER_DONE,
    RUNNER_FAILED,

    /* A thread could not go on, and sleeps for ever. Others may wait for it, so all that the runner
     * and its call use must stay allocated. */
    RUNNER_OUT_OF_MEMORY,
    RUNNER_BROKEN,
} RunnerState;

struct Runner {
    pthread_t thread;
    Path plugin_folder;
    _Atomic bool is_stopping, is_accepting;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    RunnerState state;
    Error error;
    RunnerCall *call; /* until the thread takes it */
    void *argument;
    bool is_closing;
    Bytes log, taken_log; /* lines that end with a NUL */
    uint64_t logged[256]; /* hashes of the lines that are logged only once */
    size_t logged_count;
    Facts formats; /* of the inputs that this call has read */

    struct OpenModel *model; /* for the runner's thread alone */
};

/* One Python thread at a time calls these, except that any may call runner_stop and
 * runner_accept. */

/* NULL, with errno set, if it cannot start a thread. */
EXPORTED Runner *runner_open(const char *plugin_folder);

/* The runner must be RUNNER_DONE or RUNNER_FAILED, as it must for runner_start. */
EXPORTED void runner_close(Runner *runner);

EXPORTED void runner_start(Runner *runner, RunnerCall *call, void *argument);

/* Has the effect that a stop signal has on the program. */
EXPORTED void runner_stop(Runner *runner);

/* Has the effect that SIGUSR1 has on the program. */
EXPORTED void runner_accept(Runner *runner);

/* Waits until the call has ended, but no longer than this. */
EXPORTED RunnerState runner_wait(Runner *runner, int milliseconds);

/* The lines since the last time, each followed by a NUL. They are valid until the next time. */
EXPORTED const char *runner_take_log(Runner *runner, size_t *size);

/* Why the last call failed. A call that was stopped may have an error without a message. */
EXPORTED const Error *runner_error(const Runner *runner);

/* The rest is for the threads of runners. */

/* NULL on a thread that a library, such as librdkafka, has started. */
Runner *runner_current(void);

/* Makes the calling thread one of this runner's. */
void runner_adopt_thread(Runner *runner);

void runner_log(Runner *runner, const char *line, bool only_once);

/* Ends the current call with this state, and never wakes the calling thread again. */
_Noreturn void runner_abandon(RunnerState state, const Error *error);
