#include "pipeline/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void start(Error *error, ErrorKind kind, const char *format, va_list arguments)
{
    error->kind = kind;
    vsnprintf(error->message, sizeof error->message, format, arguments);
    error->hint[0] = '\0';
}

static void append(Error *error, const char *text)
{
    size_t used = strlen(error->message);
    snprintf(error->message + used, sizeof error->message - used, ": %s", text);
}

bool error_set(Error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    start(error, ERROR_FAILED, format, arguments);
    va_end(arguments);
    return false;
}

bool error_usage(Error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    start(error, ERROR_USAGE, format, arguments);
    va_end(arguments);
    return false;
}

bool error_system(Error *error, const char *format, ...)
{
    char buffer[128];
    const char *cause = strerror_r(errno, buffer, sizeof buffer);
    va_list arguments;
    va_start(arguments, format);
    start(error, ERROR_FAILED, format, arguments);
    va_end(arguments);
    append(error, cause);
    return false;
}

bool error_out_of_memory(Error *error, size_t bytes)
{
    return error_set(error, "out of memory, asking for %zu bytes", bytes);
}

bool error_prefix(Error *error, const char *format, ...)
{
    Error inner = *error;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    append(error, inner.message);
    return false;
}

bool error_hint(Error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->hint, sizeof error->hint, format, arguments);
    va_end(arguments);
    return false;
}
