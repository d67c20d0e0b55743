#include "readers/containers/command.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TAIL_SIZE = 1000, PIPE_SIZE = 1 << 20, READ_END = 0, WRITE_END = 1 };

/* The watchdog leads the command's process group, and reads a pipe that only this process can write
 * to. When this process ends, the pipe closes and the watchdog kills the group. */
static const char WATCHDOG[] = "read -r _; kill -KILL 0";

typedef struct Command {
    Stream stream;
    CommandSetup setup;
    pid_t watchdog, shell;
    int watchdog_pipe, in, out, err; /* our ends, or -1 */
    int status;
    Bytes tail; /* of its stderr */
    bool is_mid_line;
} Command;

static void close_end(int *descriptor)
{
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

/* The path is passed as $1 and is never part of the script, so a file name cannot inject
 * commands. */
static char *with_path_parameter(const char *command)
{
    Bytes script = {0};
    char quote = 0;
    bytes_append(&script, "", 0);
    for (const char *at = command; *at; at++) {
        if (at[0] == '{' && at[1] == '}') {
            bytes_print(&script, "%s", !quote ? "\"$1\"" : quote == '"' ? "${1}" : "'\"$1\"'");
            at++;
            continue;
        }
        if (*at == '\\' && quote != '\'' && at[1])
            bytes_append(&script, at++, 1);
        else if ((*at == '"' || *at == '\'') && (!quote || quote == *at))
            quote = (char)(quote ? 0 : *at);
        bytes_append(&script, at, 1);
    }
    return script.data;
}

/* The environment without MPI's variables, which would make a command that uses MPI act as this
 * rank. */
static char **environment_without_mpi(void)
{
    size_t count = 0, kept = 0;
    while (environ[count])
        count++;
    char **variables = memory_allocate(count + 1, sizeof(char *));
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], "OMPI_", 5) != 0 && strncmp(environ[i], "PMI_", 4) != 0 &&
            strncmp(environ[i], "PMIX_", 5) != 0)
            variables[kept++] = environ[i];
    return variables;
}

/* A descriptor of -1 stands for /dev/null, and a group of 0 for a new one. */
static bool spawn_bash(const char *script, const char *path, const int descriptors[3], pid_t group,
                       pid_t *child, Error *error)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < 3; i++)
        if (descriptors[i] < 0)
            posix_spawn_file_actions_addopen(&actions, i, "/dev/null", O_RDWR, 0);
        else
            posix_spawn_file_actions_adddup2(&actions, descriptors[i], i);
    posix_spawn_file_actions_addclosefrom_np(&actions, 3);

    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setpgroup(&attributes, group);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);

    const char *words[] = {"bash", "-o", "pipefail", "-c", script, "bash", path, NULL};
    char **variables = environment_without_mpi();
    errno = posix_spawnp(child, "bash", &actions, &attributes, (char **)words, variables);
    bool spawned = !errno || error_system(error, "cannot start bash");
    free((void *)variables);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return spawned;
}

/* Our end does not block. */
static bool open_pipe(int *ours, int *theirs, int our_end, Error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return error_system(error, "cannot make a pipe");
    *ours = ends[our_end];
    *theirs = ends[!our_end];
    fcntl(*ours, F_SETFL, O_NONBLOCK);
    return true;
}

static bool start(Command *self, Error *error)
{
    const CommandSetup *setup = &self->setup;
    int watchdog_pipe[3] = {-1, -1, -1}, theirs[3] = {-1, -1, -1};
    char *script = setup->path ? with_path_parameter(setup->command) : string_copy(setup->command);
    bool started = open_pipe(&self->watchdog_pipe, &watchdog_pipe[0], WRITE_END, error) &&
                   (!setup->input || open_pipe(&self->in, &theirs[0], WRITE_END, error)) &&
                   open_pipe(&self->out, &theirs[1], READ_END, error) &&
                   open_pipe(&self->err, &theirs[2], READ_END, error) &&
                   spawn_bash(WATCHDOG, NULL, watchdog_pipe, 0, &self->watchdog, error) &&
                   spawn_bash(script, setup->path, theirs, self->watchdog, &self->shell, error);
    if (started)
        fcntl(self->out, F_SETPIPE_SZ, PIPE_SIZE);
    close_end(&watchdog_pipe[0]);
    for (int i = 0; i < 3; i++)
        close_end(&theirs[i]);
    free(script);
    return started;
}

static void end_command(Stream *stream)
{
    Command *self = (Command *)stream;
    if (self->watchdog > 0) {
        kill(-self->watchdog, SIGKILL);
        waitpid(self->watchdog, NULL, 0);
    }
    if (self->shell > 0) {
        kill(self->shell, SIGKILL);
        waitpid(self->shell, NULL, 0);
    }
    close_end(&self->watchdog_pipe);
    close_end(&self->in);
    close_end(&self->out);
    close_end(&self->err);
    bytes_free(&self->tail);
}

/* Reads some of the command's stderr and keeps the last bytes. False if nothing was ready. */
static bool keep_stderr(Command *self)
{
    enum { STEP = 64 << 10 };
    Bytes *tail = &self->tail;
    ssize_t got = self->err < 0 ? -1 : read(self->err, bytes_reserve(tail, STEP), STEP);
    if (got == 0)
        close_end(&self->err);
    tail->size += (size_t)MAXIMUM(got, 0);
    if (tail->size > TAIL_SIZE) {
        memmove(tail->data, tail->data + tail->size - TAIL_SIZE, TAIL_SIZE);
        tail->size = TAIL_SIZE;
    }
    return got > 0;
}

/* A command may stop reading early, as `head` does. */
static bool feed_stdin(Command *self, Error *error)
{
    Stream *input = self->setup.input;
    if (!stream_peek(input, 1, error))
        return false;
    size_t size = stream_ahead_size(input);
    ssize_t sent = size ? write(self->in, stream_ahead(input), size) : 0;
    if (sent > 0)
        stream_drop(input, (size_t)sent);
    else if (!size || errno != EAGAIN)
        close_end(&self->in);
    return true;
}

/* Sets the error, with the end of the command's stderr. Frees `what`. */
static ssize_t report(Command *self, char *what, Error *error)
{
    for (int i = 0; i < 16 && keep_stderr(self); i++)
        ;
    Bytes *tail = &self->tail;
    while (tail->size && tail->data[tail->size - 1] == '\n')
        tail->size--;
    error_set(error, "the command `%.400s` %s%s%.*s", self->setup.command, what,
              tail->size ? "; its stderr ends: " : "", (int)tail->size,
              tail->size ? tail->data : "");
    free(what);
    return -1;
}

/* Under pipefail, a successful `... | head` exits with 128 + SIGPIPE. That status is accepted if
 * the output ends with a whole line. */
static ssize_t check_exit_status(Command *self, Error *error)
{
    int code = WEXITSTATUS(self->status);
    if (WIFSIGNALED(self->status))
        return report(self,
                      string_format("was killed by signal %d (%s)", WTERMSIG(self->status),
                                    sigdescr_np(WTERMSIG(self->status))),
                      error);
    if (code && (code != 128 + SIGPIPE || self->is_mid_line))
        return report(self, string_format("exited with status %d", code), error);
    return 0;
}

static ssize_t read_output(Stream *stream, char *to, size_t size, Error *error)
{
    Command *self = (Command *)stream;
    double timeout = self->setup.timeout, since = clock_seconds();
    for (int pause = 1;; pause = MINIMUM(2 * pause, 200)) {
        if (self->out < 0 && waitpid(self->shell, &self->status, WNOHANG) != 0) {
            self->shell = 0;
            return check_exit_status(self, error);
        }
        struct pollfd polled[] = {{self->setup.stop, POLLIN, 0},
                                  {self->err, POLLIN, 0},
                                  {self->out, POLLIN, 0},
                                  {self->in, POLLOUT, 0}};
        poll(polled, COUNT_OF(polled), pause);
        if (polled[0].revents)
            return error_set(error, "stopped"), -1;
        if (polled[1].revents)
            keep_stderr(self);
        ssize_t got = polled[2].revents ? read(self->out, to, size) : -1;
        if (got > 0)
            return self->is_mid_line = to[got - 1] != '\n', got;
        if (got == 0)
            close_end(&self->out), pause = 1;
        if (polled[3].revents && !feed_stdin(self, error))
            return -1;
        since = polled[3].revents ? clock_seconds() : since;
        if (timeout > 0 && clock_seconds() - since > timeout) {
            report(self, string_format("hangs: it wrote nothing for %g s", timeout), error);
            return error_hint(error, "If it needs longer, raise data.pipe_timeout."), -1;
        }
    }
}

Stream *stream_of_command(const CommandSetup *setup, Error *error)
{
    Command *self = stream_create(sizeof *self, read_output, end_command);
    self->setup = *setup;
    self->watchdog_pipe = self->in = self->out = self->err = -1;
    if (start(self, error))
        return &self->stream;
    stream_close(&self->stream);
    return NULL;
}
