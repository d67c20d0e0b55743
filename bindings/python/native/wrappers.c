/* Sends the program's calls that concern the whole process to the current runner instead. The
 * linker sends them here, in this library alone (bindings/python/rules.mk). */
#include "bindings/python/native/runner.h"

#include "pipeline/base/log.h"
#include "pipeline/base/plugin.h"
#include "pipeline/base/signals.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WRAPPED(name) __typeof__(name) __wrap_##name, __real_##name

/* <assert.h> does not declare it under NDEBUG. */
void __assert_fail(const char *condition, const char *file, unsigned line, const char *function);

WRAPPED(__assert_fail);
WRAPPED(abort);
WRAPPED(log_info);
WRAPPED(log_once);
WRAPPED(log_terminal_width);
WRAPPED(log_warning);
WRAPPED(plugin_load);
WRAPPED(plugin_path);
WRAPPED(pthread_create);
WRAPPED(scope_warn_format);
WRAPPED(signals_received);
WRAPPED(signals_take_acceptance);

/* As in libpipeline, the private copy of Jansson must not refer to this variable. */
WRAPPED(stdin);

enum { MAX_LINE = 4096 };

void __wrap___assert_fail(const char *condition, const char *file, unsigned line,
                          const char *function)
{
    Error error;
    error_set(&error, "internal error: %s:%u: `%s` is false in %s", file, line, condition,
              function);
    runner_abandon(RUNNER_BROKEN, &error);
}

void __wrap_abort(void)
{
    runner_abandon(RUNNER_BROKEN, &(Error){ERROR_FAILED, "internal error: abort was called", ""});
}

int __wrap_signals_received(void)
{
    const Runner *runner = runner_current();
    return runner && runner->is_stopping ? SIGINT : 0;
}

bool __wrap_signals_take_acceptance(void)
{
    Runner *runner = runner_current();
    return runner->is_accepting && atomic_exchange(&runner->is_accepting, false);
}

static void log_line(const char *prefix, bool only_once, const char *format, va_list arguments)
{
    char line[MAX_LINE];
    size_t size = (size_t)snprintf(line, sizeof line, "%s", prefix);
    vsnprintf(line + size, sizeof line - size, format, arguments);
    if (runner_current())
        runner_log(runner_current(), line, only_once);
    else if (only_once)
        __real_log_once("%s", line);
    else
        __real_log_info("%s", line);
}

#define DEFINE_LOG(name, prefix, only_once)             \
    void __wrap_##name(const char *format, ...)         \
    {                                                   \
        va_list arguments;                              \
        va_start(arguments, format);                    \
        log_line(prefix, only_once, format, arguments); \
        va_end(arguments);                              \
    }
DEFINE_LOG(log_info, "", false)
DEFINE_LOG(log_once, "", true)
DEFINE_LOG(log_warning, "warning: ", false)

/* Progress is logged as lines, and not drawn as a bar. */
int __wrap_log_terminal_width(void)
{
    return 0;
}

void __wrap_scope_warn_format(const Config *config, const char *format, bool only_overrides)
{
    (void)config, (void)only_overrides;
    Runner *runner = runner_current();
    if (!runner)
        return;
    pthread_mutex_lock(&runner->lock);
    facts_add(&runner->formats, FACET_FORMAT, format);
    pthread_mutex_unlock(&runner->lock);
}

Path __wrap_plugin_path(const char *name)
{
    return path_join(runner_current()->plugin_folder.text, name);
}

/* If the plugin's symbols were global, pyarrow could bind to another version of Arrow. */
void *__wrap_plugin_load(const char *path, const char *symbol, Error *error)
{
    Path file = path_join(".", path);
    void *library = dlopen(strchr(path, '/') ? path : file.text, RTLD_NOW | RTLD_LOCAL);
    void *function = library ? dlsym(library, symbol) : NULL;
    if (function)
        return function;
    error_set(error, "cannot load a plugin: %s", dlerror());
    return NULL;
}

typedef struct ThreadStart {
    Runner *runner;
    void *(*run)(void *);
    void *argument;
} ThreadStart;

static void *run_in_runner(void *argument)
{
    ThreadStart start = *(ThreadStart *)argument;
    free(argument);
    runner_adopt_thread(start.runner);
    return start.run(start.argument);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument)
{
    ThreadStart *start = malloc(sizeof *start);
    if (!start)
        return ENOMEM;
    *start = (ThreadStart){runner_current(), run, argument};
    int status = __real_pthread_create(thread, attributes, run_in_runner, start);
    if (status)
        free(start);
    return status;
}
