/* Log lines for the user, on stderr. Any thread may call. Control characters in a line are shown as
 * escapes, so text from the data cannot send commands to the terminal. */
#pragma once

#include "pipeline/base/error.h"

void log_info(const char *format, ...) PRINTF_LIKE(1, 2);
void log_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void log_error(const Error *error);

/* As log_info, but it skips a line that log_once has already logged. */
void log_once(const char *format, ...) PRINTF_LIKE(1, 2);

/* Paces the lines about a lasting problem. Start from a zeroed one. */
typedef struct Reminder {
    double due, interval;
} Reminder;

/* True at first, and then at intervals that double from ten seconds to an hour. */
bool reminder_is_due(Reminder *reminder);

/* For a job of several processes: later lines start with this name, and if `is_quiet` is set only
 * warnings and errors are shown. Call it before any other thread logs. */
void log_set_process_name(const char *name, bool is_quiet);

/* While it is set, the calling thread's lines are not shown, except for errors. */
void log_mute_thread(bool is_muted);

/* Stops log_error from printing, because another process of the job reports the errors. */
void log_hide_errors(void);

/* The width of stderr in columns, or 0 if it is not a terminal. */
int log_terminal_width(void);

/* Redraws the terminal's last line, which other lines then scroll above. NULL removes it. */
void log_status(const char *line);
