/* What libpipeline does in place of ending the process or writing to its stderr. The linker sends
 * these calls here in the library alone (tools/rules.mk), including the calls that the library's
 * private copy of Jansson makes. */
#include "pipeline/base/log.h"
#include "pipeline/base/recovery.h"

#include <stdio.h>
#include <stdlib.h>

#define WRAPPED(name) __typeof__(name) __wrap_##name

/* <assert.h> does not declare it under NDEBUG. */
void __assert_fail(const char *condition, const char *file, unsigned line, const char *function);

WRAPPED(__assert_fail);
WRAPPED(abort);
WRAPPED(log_info);
WRAPPED(log_once);
WRAPPED(log_warning);

/* Debian compiles libjansson.a for programs, so it cannot refer to a variable of another shared
 * object. Only json_loadf refers to one, and the library does not call it. */
WRAPPED(stdin);

/* The exported functions run all code that can get here under a recovery point. */
void __wrap___assert_fail(const char *condition, const char *file, unsigned line,
                          const char *function)
{
    Error error;
    error_set(&error, "internal error: %s:%u: %s: `%s` is false", file, line, function, condition);
    recovery_interrupt(&error);
}

void __wrap_abort(void)
{
    Error error;
    error_set(&error, "internal error: abort was called");
    recovery_interrupt(&error);
}

void __wrap_log_info(const char *format, ...)
{
    (void)format;
}

void __wrap_log_once(const char *format, ...)
{
    (void)format;
}

void __wrap_log_warning(const char *format, ...)
{
    (void)format;
}
