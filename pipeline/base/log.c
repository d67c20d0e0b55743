#include "pipeline/base/log.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { MAX_LINE = 4096, MAX_REMEMBERED = 256 };

static const char ERASE_LINE[] = "\r\033[K";

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char status[1024], process_name[128];
static bool quiet, hides_errors;
static _Thread_local bool is_thread_muted;

void log_mute_thread(bool is_muted)
{
    is_thread_muted = is_muted;
}

void log_hide_errors(void)
{
    hides_errors = true;
}

void log_set_process_name(const char *name, bool is_quiet)
{
    snprintf(process_name, sizeof process_name, "%s: ", name);
    quiet = is_quiet;
}

static void write_line(const char *prefix, const char *line)
{
    char shown[4 * MAX_LINE];
    size_t size = 0;
    for (const unsigned char *c = (const unsigned char *)line; *c; c++) {
        if ((*c < ' ' && *c != '\n' && *c != '\t') || *c == 0x7f)
            size += (size_t)snprintf(shown + size, 5, "\\x%02x", *c);
        else
            shown[size++] = (char)*c;
    }
    pthread_mutex_lock(&lock);
    fprintf(stderr, "%s%s%s%.*s\n%s", *status ? ERASE_LINE : "", process_name, prefix, (int)size,
            shown, status);
    pthread_mutex_unlock(&lock);
}

static bool is_first_time(const char *line)
{
    static unsigned long remembered[MAX_REMEMBERED];
    static size_t count;
    unsigned long hash = 1;
    for (const char *c = line; *c; c++)
        hash = hash * 1099511628211UL + (unsigned char)*c;

    pthread_mutex_lock(&lock);
    bool first = true;
    for (size_t i = 0; i < MAX_REMEMBERED && first; i++)
        first = remembered[i] != hash;
    if (first)
        remembered[count++ % MAX_REMEMBERED] = hash;
    pthread_mutex_unlock(&lock);
    return first;
}

static void write_formatted(const char *prefix, bool once, const char *format, va_list arguments)
{
    char line[MAX_LINE];
    vsnprintf(line, sizeof line, format, arguments);
    if (!is_thread_muted && (*prefix || !quiet) && (!once || is_first_time(line)))
        write_line(prefix, line);
}

void log_info(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_formatted("", false, format, arguments);
    va_end(arguments);
}

void log_warning(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_formatted("warning: ", false, format, arguments);
    va_end(arguments);
}

void log_once(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_formatted("", true, format, arguments);
    va_end(arguments);
}

void log_error(const Error *error)
{
    if (hides_errors)
        return;
    write_line("pipeline: ", error->message);
    if (error->hint[0])
        write_line("  ", error->hint);
}

int log_terminal_width(void)
{
    const char *terminal = getenv("TERM");
    struct winsize size;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || (terminal && !strcmp(terminal, "dumb")))
        return 0;
    return size.ws_col ? size.ws_col : 80;
}

void log_status(const char *line)
{
    pthread_mutex_lock(&lock);
    if (line || *status) {
        snprintf(status, sizeof status, "%s", line ? line : "");
        fprintf(stderr, "%s%s", ERASE_LINE, status);
    }
    pthread_mutex_unlock(&lock);
}

bool reminder_is_due(Reminder *reminder)
{
    double now = clock_seconds();
    if (now < reminder->due)
        return false;
    reminder->interval = MINIMUM(MAXIMUM(2 * reminder->interval, 10), 3600);
    reminder->due = now + reminder->interval;
    return true;
}
